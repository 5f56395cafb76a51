"""A Squeeze without axes, and the If that TorchScript writes for one with axes."""

import numpy as np
import pytest

import trtscatter
from tests.support.graphs import count_nodes, parse
from tests.support.judges import run_onnxruntime
from tests.support.oracle import assert_marked


def fixed(model, target="8.6", **options):
    report = trtscatter.fix(model, target=target, **options)
    assert report.ok and "TS132" in [finding.code for finding in report.findings], report.findings
    return report.fixed_model


def errors(model, **options):
    report = trtscatter.fix(model, target="8.6", verify=False, **options)
    return [(f.code, f.node) for f in report.findings if f.severity == "error" and not f.repaired]


def selecting(steps):
    return parse(
        f"""g (float[6] score, float[6,2] box) => (float[2] out)
        <float half = {{0.5}}, int64[1] first = {{0}}, int64[1] flat = {{-1}}> {{
        kept = Greater(score, half)  at = NonZero(kept)  column = Transpose(at)  squeezed = Squeeze(column)
        {steps}  rows = Gather(box, index)  out = ReduceSum<keepdims=0>(rows, first) }}""",
        17,
    )


@pytest.mark.parametrize("target", ["8.6", "rtx"])
@pytest.mark.parametrize("steps", ["index = Identity(squeezed)", "index = Reshape(squeezed, flat)"])
def test_selected_rows_keep_their_axis(steps, target):
    model, box = fixed(selecting(steps), target), np.arange(12, dtype=np.float32).reshape(6, 2)
    for count in (0, 1, 4):
        found = run_onnxruntime(model, {"score": np.float32(np.arange(6) < count), "box": box})
        if count == 1 and "Identity" in steps:
            assert_marked(found)
        else:
            np.testing.assert_array_equal(found[0], box[:count].sum(0))


@pytest.mark.parametrize("opset", [11, 17])
def test_the_profile_decides_a_dynamic_axis(opset):
    model = parse(
        "g (float[n,1,3] x) => (float[3,n] out) { flat = Squeeze(x)  out = Transpose(flat) }", opset
    )
    assert errors(model, min_shapes={"x": [1, 1, 3]}, max_shapes={"x": [9, 1, 3]}) == [("TS130", "node_flat")]
    x = np.arange(6, dtype=np.float32).reshape(2, 1, 3)
    model = fixed(model, min_shapes={"x": [2, 1, 3]}, max_shapes={"x": [9, 1, 3]})
    np.testing.assert_array_equal(run_onnxruntime(model, {"x": x})[0], x[:, 0].T)


def squeezing(channels, steps):
    return parse(
        f"""g (float[n,{channels},w] x) => (float[n,v] out)
        <int64 one = {{1}}, int64[1] axis = {{1}}, float[3] scales = {{1, 1, 2}}> {{
        {steps}  shape = Shape(y)  size = Gather(shape, one)  is_one = Equal(size, one)
        out = If(is_one)<then_branch=a() => (float[n,v] less) {{ less = Squeeze(y, axis) }},
            else_branch=b() => (float[n,c,v] same) {{ same = Identity(y) }}> }}""",
        17,
    )


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("y = Resize(x, , scales)", lambda x: x.repeat(2, 1)),
        (
            "w = Size(x)  z = Min(w, one)  mask = Constant<value="
            "int64[6]{0,0,0,0,0,1}>()  pads = Mul(mask, z)  y = Pad(x, pads)",
            lambda x: np.pad(x, [(0, 0), (0, 1)]),
        ),
    ],
    ids=["inferred", "unknown"],
)
def test_the_if_around_a_squeeze_becomes_its_branch(steps, expected):
    model, x = fixed(squeezing(1, steps), verify=False), np.arange(6, dtype=np.float32).reshape(2, 3)
    assert not count_nodes(model, "If")
    np.testing.assert_array_equal(run_onnxruntime(model, {"x": x[:, None]})[0], expected(x))


def test_an_if_on_a_dynamic_size_stays_an_error():
    assert errors(squeezing("c", "y = Relu(x)")) == [("TS130", "node_out")]
