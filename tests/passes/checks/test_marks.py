"""How outputs of each type show a failed check, and what a second `fix` makes of the marks."""

import json

import numpy as np
import onnx
import pytest

import trtscatter
from tests.support import oracle
from tests.support.graphs import count_nodes, histogram, parse
from tests.support.judges import rtx_refusal, run_onnxruntime, run_strictly

SUM = 'sums = ScatterElements<reduction="add">(data, index, new)'
GOOD = {"data": np.float32([0, 1, 2]), "index": np.array([0, 0]), "new": np.float32([3, 4])}
BAD = {**GOOD, "index": np.array([0, 3])}


def returning(outputs, body, constants=""):
    return parse(
        f"g (float[3] data, int64[2] index, float[2] new) => ({outputs}) {constants} {{ {SUM} {body} }}"
    )


def test_each_type_has_its_mark():
    model = returning(
        "float[3] sums, float16[3] half, int32[3] narrow, int64[1] size, float[1] fixed, bool[3] flags",
        "half = Cast<to=10>(sums)  narrow = Cast<to=6>(sums)  size = Shape(sums)  flags = Cast<to=9>(sums)",
        "<float[1] fixed = {5}>",
    )
    report = trtscatter.fix(model, target="rtx")
    fixed = report.fixed_model
    assert report.ok and fixed.graph.output == model.graph.output
    onnx.checker.check_model(fixed, full_check=True)
    assert [y.tolist() for y in run_strictly(fixed, GOOD)] == [[7, 1, 2]] * 3 + [[3], [5], [True] * 3]
    oracle.assert_marked(run_onnxruntime(fixed, BAD)[:-1])
    (note,) = (finding for finding in report.findings if finding.code == "TS210")
    assert "'flags' cannot show it" in note.details[-1]
    assert rtx_refusal(fixed, inputs=GOOD) is None


def test_a_returned_weight_keeps_its_name_in_the_users_model():
    model = returning("float[3] scaled, float[1] w", "scaled = Mul(sums, w)", "<float[1] w = {2}>")
    report = trtscatter.fix(model, target="rtx")
    assert report.ok and [tensor.name for tensor in model.graph.initializer] == ["w"]
    fixed = report.fixed_model
    stripped = trtscatter.fix(fixed, target="rtx", unchecked=True, verify=False).fixed_model
    for each in (model, fixed, stripped):
        assert [y.tolist() for y in run_onnxruntime(each, GOOD)] == [[14, 2, 4], [2]]
    oracle.assert_marked(run_onnxruntime(fixed, BAD))


def test_bfloat16_is_marked_in_an_opset_whose_where_takes_it():
    model = parse(
        """g (float[3] data, int64[2] index, float[2] new) => (bfloat16[3] out) {
        written = ScatterElements(data, index, new)  out = Cast<to=16>(written) }""",
        opset=13,
    )
    fixed = trtscatter.fix(model, target="rtx", verify=False).fixed_model
    onnx.checker.check_model(fixed, full_check=True)
    assert np.isnan(run_strictly(fixed, BAD)[0].astype("f")).all()


@pytest.mark.parametrize("stated", [{}, {"val_range": {"index": [0, 2]}}], ids=["index", "range"])
def test_a_model_that_returns_only_flags_is_told_how_to_read_its_checks(stated):
    model = returning("bool[3] flags", "flags = Cast<to=9>(sums)")
    (told,) = (f for f in trtscatter.fix(model, target="rtx", **stated).findings if f.code == "TS211")
    assert "--report-bad-indices" in told.help
    fixed = trtscatter.fix(model, target="rtx", report_bad_indices=True, **stated).fixed_model
    trtscatter.raise_for_bad_indices(run_strictly(fixed, GOOD)[-1], fixed)
    with pytest.raises(trtscatter.BadIndexError):
        trtscatter.raise_for_bad_indices(run_strictly(fixed, BAD)[-1], fixed)


def test_the_checks_are_listed_in_the_file():
    fixed = trtscatter.fix(histogram(), target="rtx").fixed_model
    (entry,) = [each for each in fixed.graph.metadata_props if each.key == "trtscatter.checks"]
    assert entry.key == "trtscatter.checks" and [each.domain for each in fixed.opset_import] == [""]
    listed = [{"message": "the index of node_out is in range", "source": ""}]
    assert json.loads(entry.value) == {"version": 1, "checks": listed}


def test_a_further_repair_joins_the_flag():
    """TensorRT 10.7 takes the NonZero, which then has to go for TensorRT-RTX."""
    model = returning(
        "float top",
        "big = Greater(sums, new0)  at = NonZero(big)  some = Gather(sums, at)  "
        "top = ReduceMax<keepdims=0>(some)",
        "<float new0 = {5}>",
    )
    once = trtscatter.fix(model, target="10.7", verify=False).fixed_model
    assert count_nodes(once, "NonZero") == 1
    report = trtscatter.fix(once, target="10.7", remove_nonzero=True)
    twice = report.fixed_model
    assert report.ok and count_nodes(twice, "NonZero") == 0
    assert sum(node.name.endswith("/marked") for node in twice.graph.node) == 1
    assert run_onnxruntime(twice, GOOD)[0] == 7
    oracle.assert_marked(run_onnxruntime(twice, {**BAD, "data": np.float32([9, 9, 9])}))
    oracle.assert_marked(run_onnxruntime(twice, {**GOOD, "new": np.float32([0, 0])}))


def test_validate_leaves_out_the_inputs_that_a_fixed_model_marks():
    report = trtscatter.validate(trtscatter.fix(histogram(20, 64), target="rtx").fixed_model, build=False)
    assert report.ok and not [finding for finding in report.findings if finding.severity != "note"]
