"""`fix --target X` gives a model that `check --target X` passes, made only of what X has."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import trtscatter
from tests.rules.example import cache, calling_a_function, overloaded, scatter, scatter_nd
from tests.support.cases import cases
from tests.support.graphs import all_nodes, histogram, parse
from tests.support.grid import by_grid
from tests.support.judges import rtx_refusal, run_onnxruntime, run_strictly
from tests.support.legality import illegal_nodes
from tests.support.nvidia_plugin import run_with_nvidia_plugin
from tests.support.oracle import assert_close

# One for each release in which the rewrites or the rules change.
TARGETS = ["8.5", "9.0", "10.0", "10.8", "10.9", "10.15", "rtx"]
EXCLUDING_SELF = parse("""g (float[4] data, int64[9] index, float[9] updates) => (float[4] out) {
    zeros = Constant<value=float[9]{0,0,0,0,0,0,0,0,0}>()
    cleared = ScatterElements(data, index, zeros)
    out = ScatterElements<reduction="add">(cleared, index, updates) }""")
MODELS = {
    **{name: histogram(20, 300, name) for name in ("none", "add", "mul", "max", "min")},
    "many bins": histogram(5000, 3000),
    "dynamic": scatter("b,3", "n,m", reduction="max"),
    "narrow": scatter("4,3", "9,2", reduction="add"),
    "int32 index": scatter("4", "9", index_type="int32", reduction="add"),
    **{name: scatter("4", "9", dtype=name, reduction="max") for name in ("int8", "uint8", "int32", "int64")},
    "float16": scatter("4", "9", dtype="float16", reduction="add"),
    "bool": scatter(dtype="bool"),
    "nd add": scatter_nd(reduction="add"),
    "nd none": scatter_nd(reduction="none"),
    "cache": cache("circular"),
    "excluding self": EXCLUDING_SELF,
    "overloads": overloaded(),
    "function": calling_a_function(),
}


def version_of(target):
    return (99, 0) if target == "rtx" else tuple(map(int, target.split(".")))


def assert_uses_only_what_it_has(model, target):
    version = version_of(target)
    assert version >= (9, 0) or not model.functions
    assert not any(function.overload for function in model.functions)
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {v.name: v.type.tensor_type.elem_type for v in [*graph.input, *graph.value_info, *graph.output]}
    for node in all_nodes(graph):
        reduction = next(
            (helper.get_attribute_value(a) for a in node.attribute if a.name == "reduction"), None
        )
        dtype = types.get(node.input[0]) if node.input else None
        if node.op_type == "ScatterND":
            assert reduction is None or (reduction == b"none" and not (10, 0) <= version < (10, 9))
        if node.op_type == "ScatterElements":
            assert reduction in (None, b"none") or (version >= (10, 0) and target != "rtx")
        if node.op_type.startswith("Scatter"):
            assert dtype != TensorProto.UINT8 and (dtype != TensorProto.BOOL or target == "rtx")
        assert node.op_type != "TensorScatter" or version >= (10, 15)


def fixed_for(model, target, **options):
    report = trtscatter.fix(model, target=target, **options)
    assert report.ok, report.findings
    fixed = report.fixed_model
    assert_uses_only_what_it_has(fixed, target)
    assert not illegal_nodes(fixed, target, onnx.load(model) if isinstance(model, Path) else model)
    shared = {name: value for name, value in options.items() if name not in ("verify", "strategy")}
    again = trtscatter.check(fixed, target=target, build=False, **shared)
    assert again.ok, again.findings
    assert trtscatter.fix(fixed, target=target, **options).fixed_model == fixed
    return report


def judge_of(target):
    return run_with_nvidia_plugin if target != "rtx" and version_of(target) >= (10, 0) else run_strictly


def small_models():
    """Each model for every third target, in turn; in the full grid for all."""
    step = by_grid(3, 1)
    return [(name, target) for turn, name in enumerate(MODELS) for target in TARGETS[turn % step :: step]]


# TensorRT 8 cannot cast int8, which tests/operations/test_casts.py covers.
@pytest.mark.parametrize(("name", "target"), [p for p in small_models() if p != ("int8", "8.5")])
@pytest.mark.one_in(6)
def test_small_models(name, target):
    # A bound on the sizes keeps the sort short.
    shapes = {"data": [8, 3], "index": [8, 3], "updates": [8, 3]} if name == "dynamic" else None
    assert fixed_for(MODELS[name], target, max_shapes=shapes).stage("fixed").status == "passed"


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.one_in(3)
def test_small_models_with_builtin(name):
    assert fixed_for(MODELS[name], "10.7", strategy="builtin").stage("fixed").status == "passed"


def test_the_size_assertion_of_a_clearing_scatter_is_seen_behind_the_plugin():
    report = trtscatter.check(EXCLUDING_SELF, target="10.7", val_range={"index": [0, 3]})
    assert [f.code for f in report.findings if f.severity == "error"] == ["TS102"]


@pytest.mark.full_grid
def test_a_sort_without_integer_reductions_is_right_and_builds():
    model = histogram(5000, 3000)
    fixed = fixed_for(model, "8.6").fixed_model
    random = np.random.default_rng(0)
    inputs = {"data": random.random((1, 5000), "f"), "updates": random.random((1, 3000), "f")}
    inputs["index"] = random.integers(0, 5000, (1, 3000))
    assert_close(run_strictly(fixed, inputs)[0], run_onnxruntime(model, inputs)[0])
    assert rtx_refusal(fixed) is None


@pytest.mark.slow
@pytest.mark.parametrize("target", ["8.6", "10.7", "11.1"])
@pytest.mark.parametrize("case", cases("repairable", "builds", share=0))
@pytest.mark.in_turn("target")
@pytest.mark.one_in(7)
def test_corpus(case, target):
    # The corpus has opset 20, in which TensorRT 8 misreads the axes of the model's own reductions.
    report = fixed_for(case.model, target, verify=False, ignore="TS307", **case.shape_options)
    inputs, expected = next(case.runs())
    # A `builds` case may write one value twice, or leave a negative gather index to TensorRT.
    run = judge_of(target) if case.facts["kind"] == "repairable" else run_onnxruntime
    for actual, wanted in zip(run(report.fixed_model, inputs), expected.values(), strict=True):
        assert_close(actual, wanted)
