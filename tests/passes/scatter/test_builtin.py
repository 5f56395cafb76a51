"""The builtin strategy, judged by a model of NVIDIA's plugin."""

import numpy as np
import onnx
import pytest
from onnx import helper

import trtscatter
from tests.passes.scatter.test_properties import lowered, random_problem
from tests.rules.example import scatter, scatter_nd
from tests.support import oracle
from tests.support.graphs import all_nodes, histogram
from tests.support.grid import by_grid
from tests.support.judges import run_strictly
from tests.support.nvidia_plugin import run_with_nvidia_plugin
from trtscatter.passes.scatter.builtin import BUILTIN

NAN = float("nan")
# Data, index, updates, axis and reduction that the plugin gets wrong or refuses.
FAULTS = {
    "narrow index": (np.zeros((3, 3), "f"), [[1, 2]], [[10, 20]], 0, "add"),
    "negative index": (np.zeros((2, 3), "f"), [[0, 0], [-1, 1]], [[1, 2], [3, 4]], 1, "add"),
    "bad index": (np.zeros((2, 3), "f"), [[3, 0], [1, 1]], [[1, 2], [3, 4]], 1, "add"),
    "half sum": (np.zeros(2, "e"), [0] * 4096, [1] * 4096, 0, "add"),
    "lost NaN": (np.zeros(2, "f"), [0, 0], [NAN, 1], 0, "max"),
    "NaN in the data": (np.array([NAN, 0], "f"), [0, 0], [2, 1], 0, "min"),
    "int32 index": (np.zeros(2, "f"), np.array([0, 0], np.int32), [1, 2], 0, "add"),
    "int8 data": (np.zeros(2, np.int8), [0, 0], [100, 100], 0, "add"),
    "bool data": (np.zeros(2, bool), [0, 0], [True, True], 0, "add"),
}
TYPES = {"float32": "float", "float16": "float16", "int8": "int8", "bool": "bool"}
LARGE = histogram(bins=100_000, values=1_000_000)
IN_RANGE = {"val_range": {"index": [0, 3]}}


def reductions(model):
    found = (a for node in all_nodes(model.graph) for a in node.attribute if a.name == "reduction")
    return [name for a in found if (name := helper.get_attribute_value(a).decode()) != "none"]


def notes(report):
    return [f for f in report.findings if f.code == "TS305" and f.severity == "note"]


@pytest.mark.parametrize("fault", FAULTS)
def test_repairs_each_fault_that_the_model_of_the_plugin_shows(fault):
    data, index, updates, axis, reduction = FAULTS[fault]
    inputs = {"data": data, "index": np.asarray(index), "updates": np.array(updates, data.dtype)}
    sizes = [",".join(map(str, inputs[name].shape)) for name in ("data", "index")]
    types = {"dtype": TYPES[data.dtype.name], "index_type": inputs["index"].dtype.name}
    model = scatter(*sizes, **types, axis=axis, reduction=reduction)
    expected = oracle.scatter_elements(*inputs.values(), axis, reduction)
    with pytest.raises((AssertionError, TypeError)):
        oracle.assert_close(run_with_nvidia_plugin(model, inputs)[0], expected)
    report = trtscatter.fix(model, target="10.7", strategy="builtin", unchecked=fault == "bad index")
    assert report.ok and [done.lowering for done in report.rewrites] == ["builtin"]
    oracle.assert_close(run_with_nvidia_plugin(report.fixed_model, inputs)[0], expected)


# Every sixth seed is an overwrite.
@pytest.mark.parametrize("seed", [seed for seed in range(by_grid(120, 240)) if seed % 6])
def test_equals_numpy(seed):
    problem = random_problem(seed, BUILTIN)
    problem.model.opset_import[0].version = 18
    model = lowered(problem, BUILTIN, "10.7", bounded=seed % 5 > 0)
    onnx.checker.check_model(model, full_check=True)
    oracle.assert_close(run_with_nvidia_plugin(model, problem.inputs)[0], problem.expected)


@pytest.mark.parametrize("seed", range(60))
def test_check_reports_a_narrow_index_exactly_where_the_plugin_is_wrong(seed):
    random = np.random.default_rng(seed)
    shape, axis = random.integers(2, 4, 3), int(random.integers(3))
    spans = np.where(random.random(3) < 0.5, shape, random.integers(1, shape))
    spans[axis] = 40
    inputs = {"data": np.zeros(shape, "f"), "index": random.integers(0, shape[axis], spans)}
    inputs["updates"] = random.random(spans, "f")
    model = scatter(*(",".join(map(str, sizes)) for sizes in (shape, spans)), axis=axis, reduction="add")
    expected = oracle.scatter_elements(*inputs.values(), axis, "add")
    is_right = np.allclose(run_with_nvidia_plugin(model, inputs)[0], expected)
    assert trtscatter.check(model, target="10.7").ok == is_right


@pytest.mark.parametrize(
    ("model", "lowering"), [(LARGE, "builtin"), (histogram(), "compare")], ids=["many bins", "few bins"]
)
def test_auto_chooses_by_cost_and_notes_the_plugin(model, lowering):
    report = trtscatter.fix(model, target="10.7", verify=False)
    assert [done.lowering for done in report.rewrites] == [lowering]
    assert len(notes(report)) == len(reductions(report.fixed_model)) == (lowering == "builtin")
    for note in notes(report):
        assert note.node == "node_out"
        assert "init_libnvinfer_plugins" in note.details[0] and "no fixed order" in note.details[0]


@pytest.mark.parametrize("options", [{"target": "rtx"}, {"target": "9.3"}, {"deterministic": True}], ids=str)
def test_auto_stays_native(options):
    report = trtscatter.fix(LARGE, verify=False, **{"target": "10.7", **options})
    assert report.ok and not reductions(report.fixed_model) and not notes(report)


@pytest.mark.parametrize("strategy", ["auto", "builtin"])
def test_a_reduction_that_the_plugin_gets_right_is_left_alone(strategy):
    report = trtscatter.fix(scatter(reduction="add"), target="10.7", strategy=strategy, **IN_RANGE)
    assert [rewrite.lowering for rewrite in report.rewrites] == ["check"] and len(notes(report)) == 1


@pytest.mark.parametrize("options", [{"strategy": "native"}, {"deterministic": True}], ids=str)
@pytest.mark.parametrize("ignore", [None, "TS305"])
def test_an_explicit_wish_replaces_it(options, ignore):
    report = trtscatter.fix(scatter(reduction="add"), target="10.7", ignore=ignore, **options, **IN_RANGE)
    inputs = {"data": np.ones(4, "f"), "index": np.array([3, 3, 0]), "updates": np.array([1, 2, 4], "f")}
    assert report.ok and not notes(report)
    assert run_strictly(report.fixed_model, inputs)[0].tolist() == [5, 1, 1, 4]


def test_an_earlier_builtin_rewrite_can_be_made_native():
    first = trtscatter.fix(scatter_nd(reduction="add"), target="10.7", strategy="builtin").fixed_model
    second = trtscatter.fix(first, target="10.7", strategy="native")
    assert reductions(first) == ["add"] and second.ok and not reductions(second.fixed_model)


def test_offsets_past_32_bits_go_native():
    model = scatter("3000000,1000", "8,1000", reduction="add")
    assert "TS302" in [f.code for f in trtscatter.check(model, target="10.7").findings]
    assert not reductions(trtscatter.fix(model, target="10.7", strategy="builtin", verify=False).fixed_model)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": "rtx"}, "the target is TensorRT-RTX"),
        ({"target": "8.6"}, "the target is TensorRT 8.6"),
        ({"target": "10.7", "deterministic": True}, "not deterministic"),
    ],
)
def test_builtin_is_refused_where_it_cannot_hold(options, cause):
    with pytest.raises(trtscatter.UsageError, match=cause):
        trtscatter.fix(histogram(), strategy="builtin", **options)
