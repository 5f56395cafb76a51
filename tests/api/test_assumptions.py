"""Whatever a rewrite assumes is proved, stored in the file, or checked when the file is used again."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import trtscatter
from tests.support.faults import ADD, LINE, model, scatter
from tests.support.graphs import parse
from tests.support.judges import run_onnxruntime, run_strictly

RANGES = "trtscatter.value_ranges"


def inputs_with(index):
    updates = np.arange(1, len(index) + 1, dtype="f")
    return {"data": np.zeros(12, "f"), "index": np.array(index), "updates": updates}


def fixed(proto, **options):
    report = trtscatter.fix(proto, target="rtx", **options)
    assert report.ok, report.findings
    return report.fixed_model


@pytest.fixture
def ranged():
    return fixed(model(LINE, ADD), val_range={"index": [0, 11]})


def test_the_value_range_is_stored(ranged):
    def stored(proto):
        return json.loads({each.key: each.value for each in proto.graph.metadata_props}[RANGES])

    assert stored(ranged) == {"version": 1, "inputs": {"index": [0, 11]}}
    assert fixed(ranged) == ranged
    assert trtscatter.check(ranged, val_range={"index": [2, 5]}, target="rtx", build=False).ok


@pytest.mark.parametrize(
    "breach",
    [{"val_range": {"index": [-12, 11]}}, {"val_range": {"": [0, 12]}}, {"inputs": inputs_with([3, -1])}],
)
def test_each_command_refuses_other_values(ranged, breach, tmp_path):
    for command in (
        lambda: trtscatter.check(ranged, **breach),
        lambda: trtscatter.fix(ranged, **breach),
        lambda: trtscatter.convert(ranged, tmp_path / "a.engine", **breach),
        lambda: trtscatter.validate(model(LINE, ADD), fixed=ranged, **breach),
    ):
        with pytest.raises(trtscatter.UsageError, match=r"fixed for values of input 'index' in \[0,11\]"):
            command()


def test_validate_generates_within_the_stored_range(ranged):
    assert trtscatter.validate(model(LINE, ADD), fixed=ranged, build=False).stage("fixed").status == "passed"


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "damaged"), ('{"version": 1, "inputs": {"index": [3]}}', "damaged"), ('{"version": 2}', "later")],
)
def test_a_stored_range_that_cannot_be_read(text, message):
    proto = model(LINE, ADD)
    proto.graph.metadata_props.add(key=RANGES, value=text)
    with pytest.raises(trtscatter.UsageError, match=message):
        trtscatter.check(proto, build=False)


def test_distinct_indices_stay_an_assumption_after_a_rewrite():
    once, inputs = fixed(model(LINE, scatter("none"))), inputs_with([4, -8, 4, 1])
    assert "TS204" in [finding.code for finding in trtscatter.check(once, build=False).findings]
    assert "TS202" in [
        finding.code for finding in trtscatter.check(once, inputs=inputs, build=False).findings
    ]
    for options in ({"inputs": inputs}, {"harden": True}):
        assert run_strictly(fixed(once, **options), inputs)[0][[1, 4]].tolist() == [4, 3]


def test_a_default_that_a_rewrite_relies_on_is_no_input_any_more():
    proto = model(LINE.replace("N", "3"), ADD)
    proto.graph.initializer.append(numpy_helper.from_array(np.array([5, 0, 5]), "index"))
    report = trtscatter.fix(proto, target="rtx")
    assert [value.name for value in report.fixed_model.graph.input] == ["data", "updates"]
    assert [each.node for each in report.rewrites if each.lowering == "default"] == ["index"]
    inputs = {"data": np.zeros(12, "f"), "updates": np.float32([1, 2, 4])}
    assert run_onnxruntime(report.fixed_model, inputs)[0][[0, 5]].tolist() == [2, 5]
    assert trtscatter.validate(proto, fixed=report.fixed_model, build=False).stage("fixed").status == "passed"


@pytest.mark.parametrize(
    "options",
    [{}, {"inputs": inputs_with([1, 2])}, {"inputs": inputs_with([1, 1])}, {"max_shapes": {"index": [13]}}],
)
def test_what_may_be_a_lost_sum_is_an_error(options):
    zeros = "shape = Shape(data) zeros = ConstantOfShape(shape) "
    proto = model(LINE, zeros + "written = ScatterElements(zeros, index, updates) out = Add(data, written)")
    report = trtscatter.fix(proto, target="rtx", **options)
    assert [(f.severity, f.repaired) for f in report.findings if f.code == "TS310"] == [("error", False)]
    assert not report.ok
    assert trtscatter.fix(proto, target="rtx", unsafe_fixes=True, **options).ok


@pytest.mark.parametrize("largest", [0, 1])
def test_a_masked_sort_keeps_nans_and_infinities(largest):
    proto = parse(f"""g (float[7] x, bool[7] mask) => (float[7] out) {{
        at = NonZero(mask)  points = Transpose(at)  rows = GatherND(x, points)  count = Shape(rows)
        values, order = TopK<largest={largest}>(rows, count)  out = ScatterND(x, points, values) }}""")
    x, mask = np.float32([np.nan, 9, np.inf, -np.inf, 2, 8, 7]), np.array([1, 0, 1, 1, 1, 0, 0], bool)
    expected = x.copy()
    expected[mask] = np.sort(x[mask])[:: -1 if largest else 1]
    np.testing.assert_array_equal(run_onnxruntime(fixed(proto), {"x": x, "mask": mask})[0], expected)


@pytest.mark.parametrize(
    ("element_type", "shape"),
    [(onnx.TensorProto.FLOAT, [3]), (onnx.TensorProto.FLOAT, [3, 1]), (onnx.TensorProto.FLOAT16, ["N"])],
)
def test_stale_value_info_is_no_reason_to_fail(element_type, shape):
    proto = model(LINE, "soft = Softplus(updates)" + scatter(updates="soft"))
    proto.graph.value_info.append(helper.make_tensor_value_info("soft", element_type, shape))
    report, inputs = trtscatter.fix(proto, target="rtx"), inputs_with([0, 3, 3, 7, -1])
    assert report.stage("fixed").status == "passed"
    expected = np.bincount(inputs["index"] % 12, np.logaddexp(0, inputs["updates"]))
    np.testing.assert_allclose(run_onnxruntime(report.fixed_model, inputs)[0], expected, 1e-5)


@pytest.mark.parametrize("key", ["shapes", "value_ranges", "sorted_inputs"])
def test_deeply_nested_limits_are_called_damaged(key):
    proto = model(LINE, ADD)
    proto.graph.metadata_props.add(key=f"trtscatter.{key}", value="[" * 100_000)
    with pytest.raises(trtscatter.UsageError, match="is damaged"):
        trtscatter.check(proto, build=False)
