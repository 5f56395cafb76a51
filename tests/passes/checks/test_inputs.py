"""--val-range and --sorted-inputs: values that keep the statement are right, and one that breaks it marks."""

import json

import numpy as np
import onnx_ir as ir
import pytest
from onnx import helper

import trtscatter
from tests.support import oracle
from tests.support.graphs import parse
from tests.support.judges import rtx_refusal, run_onnxruntime, run_strictly
from tests.support.legality import illegal_nodes


def sums(given="int64", bins=3000, writes=2000):
    """Sums by an index that is cast from an input of any type."""
    return parse(f"""g ({given}[{writes}] given, float[{writes}] new) => (float[{bins}] out)
        <int64[1] bins = {{{bins}}}> {{
        zeros = ConstantOfShape(bins)  index = Cast<to=7>(given)
        out = ScatterElements<reduction="add">(zeros, index, new) }}""")


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("target", ["rtx", "8.6"])
@pytest.mark.parametrize("given", ["int64", "int32", "uint8", "float", "float16"])
@pytest.mark.in_turn("target", "seed")
def test_a_value_outside_its_range(given, target, seed):
    """The strict evaluator raises at a write past the end, so it also shows that none happens."""
    random, model = np.random.default_rng(seed), sums(given, bins=100, writes=30)
    dtype = helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type)
    fixed = trtscatter.fix(model, target=target, val_range={"given": [2, 99]}).fixed_model
    inputs = {"given": np.r_[2, 99, random.integers(2, 100, 28)].astype(dtype), "new": random.random(30, "f")}
    expected = np.bincount(inputs["given"].astype(int), inputs["new"], 100).astype("f")
    oracle.assert_close(run_strictly(fixed, inputs)[0], expected)
    assert not illegal_nodes(fixed, target, model)
    assert target != "rtx" or rtx_refusal(fixed, inputs=inputs) is None
    for stray in [1, 100, 255, *[np.nan, -np.inf] * (dtype.kind == "f"), *[2**32 + 5] * (given == "int64")]:
        broken = inputs["given"].copy()
        broken[random.integers(30)] = stray
        oracle.assert_marked(run_strictly(fixed, {**inputs, "given": broken}), stray)


def test_a_value_outside_its_range_marks_the_plugins_result():
    options = {"target": "10.7", "strategy": "plugin", "val_range": {"given": [0, 9]}}
    fixed = trtscatter.fix(sums("int32", 10, 3), **options).fixed_model
    oracle.assert_marked(run_onnxruntime(fixed, {"given": np.int32([0, 10, 9]), "new": np.ones(3, "f")}))


def test_the_ends_of_a_float_range_round_as_the_input_does():
    fixed = trtscatter.fix(sums(bins=2, writes=2), target="rtx", val_range={"new": [0.1, 0.3]}).fixed_model
    inputs = {"given": np.arange(2), "new": np.float32([0.1, 0.3])}
    assert run_strictly(fixed, inputs)[0].tolist() == inputs["new"].tolist()
    oracle.assert_marked(run_strictly(fixed, {**inputs, "new": np.nextafter(inputs["new"], 1)}))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("options", [{"target": "rtx"}, {"target": "10.7", "strategy": "plugin"}], ids=str)
def test_an_input_that_falls(options, seed):
    random = np.random.default_rng(seed)
    fixed = trtscatter.fix(sums(), sorted_inputs="given", verify=False, **options).fixed_model
    inputs = {"given": np.sort(random.integers(1, 3000, 2000)), "new": random.random(2000, "f")}
    oracle.assert_close(run_onnxruntime(fixed, inputs)[0], np.bincount(*inputs.values(), 3000).astype("f"))
    at = [1, 1999, random.integers(1, 2000)][seed]
    inputs["given"][at] = inputs["given"][at - 1] - 1
    oracle.assert_marked(run_onnxruntime(fixed, inputs))


def test_a_long_search_reads_a_stored_index():
    """Fused with the clamp, the 31 steps of this search keep TensorRT-RTX's builder busy for many minutes."""
    model = parse("""g (float[n] data, int64[e] index, float[e] new) => (float[n] out) {
        out = ScatterElements<reduction="add">(data, index, new) }""")
    stated = {"sorted_inputs": "index", "val_range": {"index": [0, 1000]}}
    fixed = trtscatter.fix(model, target="rtx", verify=False, **stated).fixed_model
    first = next(node for node in ir.from_proto(fixed).graph if node.op_type == "ScatterElements")
    assert first.inputs[0].dtype == ir.DataType.INT64  # the index; the search's results are int32
    inputs = {"data": np.zeros(3, "f"), "index": np.array([0, 2, 2]), "new": np.float32([1, 2, 3])}
    assert run_strictly(fixed, inputs)[0].tolist() == [1, 0, 5]
    assert rtx_refusal(fixed, inputs=inputs) is None


def test_a_model_that_is_left_alone_stores_what_was_stated():
    model = parse("g (float[9] table, int64[n] words) => (float[n] out) { out = Gather(table, words) }")
    stated = {"val_range": {"words": [0, 8]}, "sorted_inputs": "words", "max_shapes": {"words": [50]}}
    report = trtscatter.fix(model, target="rtx", **stated)
    assert not report.rewrites and [node.op_type for node in report.fixed_model.graph.node] == ["Gather"]
    stored = {entry.key: json.loads(entry.value) for entry in report.fixed_model.graph.metadata_props}
    assert stored["trtscatter.value_ranges"]["inputs"] == {"words": [0, 8]}
    assert stored["trtscatter.sorted_inputs"]["inputs"][0]["name"] == "words"
    assert stored["trtscatter.shapes"]["words"][2] == [50]
    with pytest.raises(trtscatter.UsageError, match=r"\[0,8\]"):
        trtscatter.check(report.fixed_model, val_range={"words": [0, 20]})


def test_counts_leave_the_other_checks_in_force():
    options = {"val_range": {"given": [0, 9]}, "report_bad_indices": True}
    fixed = trtscatter.fix(sums(bins=10, writes=3), target="rtx", **options).fixed_model
    oracle.assert_marked(run_strictly(fixed, {"given": np.array([0, 10, 9]), "new": np.ones(3, "f")})[:1])


def test_a_clamp_before_a_tensor_that_is_proved_constant_can_be_judged():
    model = parse("""g (float[4] data, int64[9] index, float[9] new, int64[1] n)
        => (float[4] out, float[k] zeros) {
        out = ScatterElements<reduction="add">(data, index, new)  zeros = ConstantOfShape(n) }""")
    assert trtscatter.fix(model, target="rtx", val_range={"n": [1, 5]}).stage("fixed").status == "passed"
