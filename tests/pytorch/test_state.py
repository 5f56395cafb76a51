"""What `forward` changes becomes an input and an output, or an error."""

import collections
import types

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch

import trtscatter
from tests.pytorch.journey import codes, outputs_of
from trtscatter.ir import carried_state
from trtscatter.ir.carried_state import Carried
from trtscatter.pytorch.eager import run_eagerly
from trtscatter.pytorch.example import bind
from trtscatter.pytorch.state.survey import Survey


class Tracker(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.memory = torch.nn.Module()
        self.memory.register_buffer("bank", torch.randn(4, 2))
        self.register_buffer("steps", torch.tensor(0), persistent=False)
        self.register_buffer("average", torch.zeros(2))
        self.register_buffer("seen", torch.zeros(0, 2))
        self.register_buffer("scale", torch.full([2], 3.0))
        self.frames = (torch.zeros(2), torch.ones(2))
        self.cache = self.last = None
        self.calls = 0

    def forward(self, x, index):
        if self.cache is None:
            self.cache = self.scale.sqrt()
        self.calls += 1
        self.steps += 1
        self.last = x.sum(0)
        self.memory.bank.index_add_(0, index, x)
        self.average.data = 0.5 * self.average + self.last
        self.seen = torch.cat([self.seen, x])
        oldest, self.frames = self.frames[0], (self.frames[1], self.last)
        return self.memory.bank * self.cache / self.steps + self.average + self.seen.amax(0) + oldest


def test_calls_in_a_row_equal_the_modules(path):
    def draw():
        return {"x": torch.randn(3, 2), "index": torch.randint(4, [3])}

    module = Tracker().eval()
    trtscatter.export(module, draw(), path, target="rtx", inputs=[draw()])
    state, links = trtscatter.initial_state(path), carried_state.recorded(ir.load(path))
    assert state.keys() == {"memory.bank", "steps", "average", "seen", "frames.0", "frames.1"}
    names = [value.name for value in onnx.load(path).graph.output]
    assert names == ["output", *(each.output for each in links)]
    for _ in range(4):
        inputs = draw()
        found = dict(zip(names, outputs_of(path, **inputs, **state), strict=True))
        np.testing.assert_allclose(found["output"], module(**inputs), rtol=1e-5, atol=1e-5)
        state = {each.input: found[each.output] for each in links}
    np.testing.assert_allclose(state["memory.bank"], module.memory.bank, rtol=1e-5, atol=1e-5)


class Helper:
    def __init__(self):
        self.total = torch.zeros(2)


def net(forward, **attributes):
    module = torch.nn.Module().eval()
    module.forward = types.MethodType(forward, module)
    for name, value in attributes.items():
        setattr(module, name, value)
    return module


def test_an_argument_a_parameter_and_a_helpers_tensor_get_outputs(path):
    def forward(self, x, cache):
        cache[0] = x
        self.weight.data += x
        self.helper.total += x
        return x * self.weight

    module = net(forward, weight=torch.nn.Parameter(torch.ones(2)), helper=Helper())
    report = trtscatter.export(module, (torch.randn(2), torch.zeros(2, 2)), path)
    assert codes(report).count("TS609") == 3
    assert not module.helper.total.any()
    x = np.array([2, 3], np.float32)
    found = outputs_of(path, x=x, cache=np.ones((2, 2), np.float32), **trtscatter.initial_state(path))
    assert [y.tolist() for y in found] == [[6, 12], [3, 4], [2, 3], [[2, 3], [1, 1]]]


def after_many_calls(self, x):
    self.kept += 1
    return x * 2 if self.kept > 1000 else x + 1


def starting_as_none(self, x):
    self.kept = x if self.kept is None else torch.maximum(self.kept, x)
    return self.kept + 1


def in_a_list(self, x):
    self.kept.append(x)
    return torch.stack(self.kept).mean(0)


def only_the_first_time(self, x):
    was_first, self.kept = self.kept, False
    return x + 1 if was_first else x


def once_it_is_long(self, x):
    self.kept += type(self.kept)("a")
    return x * 2 if len(self.kept) > 9 else x + 1


def in_an_inner_set(self, x):
    self.kept["seen"].add(len(self.kept["seen"]))
    return x * 2 if 9 in self.kept["seen"] else x + 1


@pytest.mark.parametrize(
    ("forward", "start"),
    [
        *((after_many_calls, start) for start in (0, np.float32(0), np.zeros(1))),
        *((once_it_is_long, start) for start in ([], (), "", collections.deque(maxlen=20))),
        (in_an_inner_set, {"seen": set()}),
        (starting_as_none, None),
        (in_a_list, []),
        (only_the_first_time, True),
    ],
)
def test_state_that_is_no_tensor_is_refused(forward, start, path):
    before = repr(start)
    with pytest.raises(trtscatter.ExportError, match=r"TS609.*'kept"):
        trtscatter.export(net(forward, kept=start), torch.randn(2), path)
    assert not path.exists()
    assert repr(start) == before


class Slotted:
    __slots__ = ("total", "unset")


def test_state_that_hides_is_carried_and_a_log_or_a_cache_is_not(path):
    def forward(self, x):
        n = x.shape[0]
        self.log.append(x.sum())
        if n > self.length:
            self.length, self.ramp = n, torch.arange(n) + 1.0
        self.clock += 1e-6
        self.longest.clamp_(min=n)
        self.space.total = self.space.total + x.sum()
        self.slotted.total = self.slotted.total + x.max()
        return x * self.ramp[:n] / self.longest + self.clock * 1e6 + self.space.total * self.slotted.total

    space, slotted = types.SimpleNamespace(total=torch.zeros(())), Slotted()
    slotted.total = torch.ones(())
    module = net(forward, log=[], length=0, ramp=None, clock=torch.zeros(()), space=space, slotted=slotted)
    module.register_buffer("longest", torch.tensor(5.0))
    trtscatter.export(module, torch.zeros(5), path, min_shapes={"x": [2]}, max_shapes={"x": [20]})
    state = trtscatter.initial_state(path)
    assert state.keys() == {"longest", "clock", "space.total", "slotted.total"}
    for x in map(torch.randn, (5, 9, 3)):
        found, *new = outputs_of(path, x=x, **state)
        np.testing.assert_allclose(found, module(x), rtol=1e-5, atol=1e-5)
        state = dict(zip(state, new, strict=True))


def the_longest(self, x):
    self.kept = max(self.kept, x.shape[0])
    return x / self.kept


def the_previous_length(self, x):
    previous, self.kept = self.kept, x.shape[0]
    return x * previous


def the_longest_in_place(self, x):
    return x / self.kept.clamp_(min=x.shape[0])


@pytest.mark.parametrize(
    ("forward", "start"),
    [
        (the_longest, 12),
        (the_previous_length, 5),
        (the_longest_in_place, torch.nn.Parameter(torch.tensor(5.0), requires_grad=False)),
    ],
)
def test_a_remembered_size_is_refused_though_the_example_does_not_change_it(forward, start, path):
    with pytest.raises(trtscatter.ExportError, match=r"TS609.*'kept'"):
        trtscatter.export(net(forward, kept=start), torch.randn(5), path, dynamic_shapes=[{0: "n"}])


def test_running_statistics_are_put_back():
    def forward(self, x):
        return torch.nn.functional.batch_norm(x, self.mean, self.variance, training=True) + self.mean

    module = net(forward, mean=torch.zeros(2), variance=torch.ones(2))
    survey = Survey()
    run_eagerly(module, bind(module, torch.randn(4, 2), None, ()), [], survey)
    assert [tensor.name for tensor in survey.state] == ["mean", "variance"]
    assert not module.mean.any()


@pytest.mark.parametrize(
    "array", [np.zeros((2000, 300), np.float16), np.arange(6).reshape(2, 3), np.array(True), np.ones((0, 2))]
)
def test_first_values_come_back_from_a_few_bytes(array):
    model = ir.Model(ir.Graph([], [], nodes=[]), ir_version=9)
    carried_state.record(model, [Carried("a", "b", array)])
    assert len(model.metadata_props[carried_state.METADATA_KEY]) < 200
    np.testing.assert_array_equal(carried_state.recorded(model)[0].initial, array, strict=True)
