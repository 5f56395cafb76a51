"""TensorRT 8 casts uint8 only to and from floats, and int8 not at all."""

import numpy as np
import onnx
import pytest

import trtscatter
from tests.rules.example import scatter, unary
from tests.support.judges import run_onnxruntime, run_strictly

NUMBERS = {"uint8": 2, "int8": 3, "int32": 6, "int64": 7, "bool": 9}


def cast(source, result):
    return unary(f"out = Cast<to={NUMBERS[result]}>(x)", f"{source}[5]", f"{result}[5]", opset=17)


def casts_of(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {v.name: v.type.tensor_type.elem_type for v in [*graph.input, *graph.value_info, *graph.output]}
    return [{types[n.input[0]], types[n.output[0]]} for n in graph.node if n.op_type == "Cast"]


def assert_uint8_meets_only_floats(model):
    pairs = [pair for pair in casts_of(model) if onnx.TensorProto.UINT8 in pair]
    assert pairs and all(onnx.TensorProto.FLOAT in pair for pair in pairs)


@pytest.mark.parametrize(("reduction", "ufunc"), [("add", np.add), ("mul", np.multiply), ("max", np.maximum)])
@pytest.mark.parametrize("target", ["8.5", "8.6"])
def test_a_scatter_of_uint8_goes_through_floats_and_overflows(reduction, ufunc, target):
    report = trtscatter.fix(scatter("4", "9", dtype="uint8", reduction=reduction), target=target)
    assert report.ok and [done.node for done in report.rewrites] == ["node_out"]
    assert_uint8_meets_only_floats(report.fixed_model)
    random = np.random.default_rng(0)
    data, updates = (random.integers(0, 256, size, np.uint8) for size in (4, 9))
    inputs = {"data": data.copy(), "index": random.integers(0, 4, 9), "updates": updates}
    ufunc.at(data, inputs["index"], updates)
    np.testing.assert_array_equal(run_strictly(report.fixed_model, inputs)[0], data)


@pytest.mark.parametrize(
    ("source", "result"),
    [("uint8", "int64"), ("uint8", "bool"), ("int32", "uint8"), ("int64", "uint8"), ("bool", "uint8")],
)
def test_the_models_own_cast_is_repaired(source, result):
    model, x = cast(source, result), np.array([0, 255, 256, -1, 2**24 + 1]).astype(source)
    report = trtscatter.fix(model, target="8.6")
    assert report.ok and [f.repaired for f in report.findings if f.code == "TS119"] == [True]
    assert_uint8_meets_only_floats(report.fixed_model)
    np.testing.assert_array_equal(run_onnxruntime(report.fixed_model, {"x": x})[0], x.astype(result))
    assert trtscatter.fix(model, target="10.7").rewrites == []


@pytest.mark.parametrize(
    "model", [scatter("4", "9", dtype="int8", reduction="max"), cast("int8", "int32"), cast("int32", "int8")]
)
def test_int8_is_an_error_that_names_the_remedy(model):
    report = trtscatter.fix(model, target="8.6")
    assert not report.ok and any("as int32" in f.help for f in report.findings if f.severity == "error")
    assert trtscatter.fix(model, target="9.0").ok


def test_the_casts_of_a_quantised_model_are_left_alone():
    body = """scale = Constant<value_float=0.5>()  wide = Constant<value=int64{0}>()  zero = Cast<to=3>(wide)
        q = QuantizeLinear(x, scale, zero)  same = Cast<to=3>(q)  out = DequantizeLinear(same, scale, zero)"""
    assert trtscatter.check(unary(body, opset=17), target="8.6", build=False).findings == []
