"""State outside the module's attributes: in globals, classes, closures, iterators and random generators."""

import collections
import contextvars
import functools
import itertools
import logging
import random
import time

import numpy as np
import pytest
import torch

import trtscatter
from tests.pytorch.journey import assert_equals_eager, module_of, outputs_of
from tests.pytorch.test_state import net
from trtscatter.pytorch.example import bind
from trtscatter.pytorch.failures import ExportStopped
from trtscatter.pytorch.state.stateful import pure_call

TOTAL = torch.zeros(2)
CALLS, HAS_WARNED, LONGEST, IS_REGISTERED = 0, False, 5, False
TABLES, LOG, COUNTS = {}, [], collections.Counter()
TICKETS = itertools.count()
UNSEEN = contextvars.ContextVar("unseen", default=0)


def surveyed(module):
    return pure_call(module, bind(module, torch.zeros(2), None, ()), (), [])


def running_sum():
    kept = torch.zeros(2)

    def add(x):
        nonlocal kept
        kept = kept + x
        return kept

    return add


def remember(x, last=[torch.ones(2)]):  # noqa: B006, B008
    previous, last[0] = last[0], x * 2
    return previous


class Scattered(torch.nn.Module):
    peak = torch.zeros(2)

    def __init__(self):
        super().__init__()
        self.first, self.second = running_sum(), running_sum()
        self.shared = self.alias = {"sum": torch.zeros(2)}

    def forward(self, x):
        global TOTAL
        TOTAL = TOTAL + x
        type(self).peak = torch.maximum(self.peak, x)
        self.alias["sum"] = self.shared["sum"] - x
        return TOTAL * self.peak + self.first(x) * self.second(-x) + remember(x) + self.shared["sum"] / 2


def test_tensors_outside_the_module_are_carried_and_put_back(path):
    module, before = Scattered().eval(), (TOTAL, Scattered.peak)
    trtscatter.export(module, torch.randn(2), path)
    assert before[0] is TOTAL
    assert before[1] is Scattered.peak
    state = trtscatter.initial_state(path)
    assert {"test_outside_state.TOTAL", "Scattered.peak", "add.kept", "remember.last.0"} < state.keys()
    for x in torch.randn(3, 2):
        found, *new = outputs_of(path, x=x, **state)
        np.testing.assert_allclose(found, module(x), rtol=1e-5, atol=1e-5)
        state = dict(zip(state, new, strict=True))


def late(x, count):
    return x + 1 if count > 1000 else x


def in_a_global(self, x):
    global CALLS
    CALLS += 1
    return late(x, CALLS)


def in_a_counter(self, x):
    COUNTS["calls"] += 1
    return late(x, COUNTS["calls"])


class Base:
    made = 0


class Token(Base):
    def __init__(self):
        type(self).made += 1


def in_a_default(self, x, seen=[]):  # noqa: B006
    seen.append(1)
    return late(x, len(seen))


def beside_a_tensor(self, x):
    self.kept["sum"] = self.kept["sum"] + x
    self.kept["calls"] += 1
    return late(self.kept["sum"], self.kept["calls"])


def out_of_sight(self, x):
    UNSEEN.set(UNSEEN.get() + 1)
    return x * UNSEEN.get()


@functools.cache
def cached_ones():
    return torch.ones(2)


REFUSED = {
    "test_outside_state.CALLS": (in_a_global, None),
    "COUNTS.calls": (in_a_counter, None),
    "Token.made": (lambda self, x: late(x, Token().made), None),
    "in_a_default.seen": (in_a_default, None),
    "kept.calls": (beside_a_tensor, {"sum": torch.zeros(2), "calls": 0}),
    "iterator 'kept'": (lambda self, x: late(x, next(self.kept)), (n for n in range(9))),
    "iterator 'test_outside_state.TICKETS'": (lambda self, x: x * next(TICKETS), None),
    "Python's `random`": (lambda self, x: x + 1 if random.random() < 1e-6 else x, None),
    "`numpy.random`": (lambda self, x: x * torch.from_numpy(np.random.rand(2)), None),
    "random numbers from 'kept'": (lambda self, x: late(x, self.kept.random()), np.random.default_rng(0)),
    "differ at the operator mul": (out_of_sight, None),
    "differ at the operator add": (lambda self, x: x * cached_ones().add_(1), None),
    "a clock": (lambda self, x: x * time.perf_counter_ns(), None),
    "unseeded": (lambda self, x: x * np.random.default_rng().random(), None),
}


@pytest.mark.parametrize("words", REFUSED)
def test_state_that_cannot_be_carried_is_named_and_put_back(words):
    def visible():
        numpy_state = np.random.get_state()
        kept = CALLS, dict(COUNTS), Token.made, repr(TICKETS), repr(in_a_default.__defaults__)
        return kept, random.getstate(), numpy_state[1].tolist(), numpy_state[2]

    (forward, start), before = REFUSED[words], visible()
    with pytest.raises(ExportStopped) as raised:
        surveyed(net(forward, kept=start))
    finding = raised.value.finding
    assert finding.code == "TS609"
    assert words in " ".join([finding.message, *finding.details])
    assert visible() == before
    if words == "iterator 'kept'":
        assert next(start) == 0


@functools.lru_cache
def ramp(n):
    return torch.arange(n) + 1.0


def test_caches_logs_and_ignored_draws_are_no_state(path):
    def forward(x):
        global HAS_WARNED, CALLS
        if not HAS_WARNED:
            HAS_WARNED = True
            logging.getLogger(__name__).info("call %s", next(TICKETS))
        CALLS += 1
        LOG.append(x.sum())
        if "squares" not in TABLES:
            TABLES["squares"] = torch.arange(2.0) ** 2
        if random.uniform(0, 1) < 0.0:
            return x
        return x * ramp(2) + TABLES["squares"] + random.Random(3).random()

    module, tickets = module_of(forward), repr(TICKETS)
    trtscatter.export(module, torch.randn(2), path)
    assert (HAS_WARNED, CALLS, LOG, TABLES, repr(TICKETS)) == (False, 0, [], {}, tickets)
    assert not trtscatter.initial_state(path)
    assert_equals_eager(path, module, {"x": torch.randn(2)})


def test_a_generator_that_forward_seeds_is_no_state():
    def forward(self, x):
        random.seed(1)
        return x + random.gauss(0, 1)

    assert surveyed(net(forward)).result[0] == pytest.approx(random.Random(1).gauss(0, 1))


def test_a_step_that_works_only_once_keeps_its_flag():
    library = torch.library.Library("trtscatter_test_once", "FRAGMENT")

    def forward(self, x):
        global IS_REGISTERED
        if not IS_REGISTERED:
            library.define("once(Tensor x) -> Tensor")
            IS_REGISTERED = True
        return x + 1

    assert surveyed(net(forward)).result.tolist() == [1, 1]


def test_a_size_that_a_global_remembers_is_refused(path):
    def forward(x):
        global LONGEST
        LONGEST = max(LONGEST, x.shape[0])
        return x / LONGEST

    with pytest.raises(trtscatter.ExportError, match=r"TS609.*LONGEST"):
        trtscatter.export(module_of(forward), torch.zeros(5), path, dynamic_shapes=[{0: "n"}])
    assert type(LONGEST) is int
