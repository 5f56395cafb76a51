"""Each form is reported for the releases that have its limit, and keeps its values when it is restated."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import trtscatter
from tests.legality.forms import FORMS, STUCK
from tests.support.agreement import disagreement, foreseen_refusal
from tests.support.graphs import count_nodes, parse
from tests.support.judges import rtx_refusal, run_onnxruntime
from tests.support.legality import violations_of
from trtscatter.legality.table import LIMITS
from trtscatter.passes.restating import restatements

# onnxruntime cannot run these.
NO_KERNEL = {
    "any",
    "batch first",
    "hidden size",
    "int16",
    "mixed batch norm",
    "outer sizes",
    "uint8 overflow",
}


def inputs_of(form):
    draw, arrays = np.random.default_rng(0), {}
    for value in form.model.graph.input:
        tensor = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        numbers = draw.uniform(-1.5, 1.5, [size.dim_value or 5 for size in tensor.shape.dim])
        arrays[value.name] = (
            numbers if dtype.kind == "f" else (numbers * 99).astype(int) * (numbers > -1)
        ).astype(dtype)
    return arrays | form.inputs


def expected_of(name, inputs):
    model = FORMS[name].model
    return (
        ReferenceEvaluator(model).run(None, inputs) if name in NO_KERNEL else run_onnxruntime(model, inputs)
    )


def errors_of(report):
    return [finding for finding in report.findings if finding.severity == "error"]


@pytest.mark.parametrize("name", FORMS)
def test_a_form_is_reported_and_repaired(name):
    form, inputs = FORMS[name], inputs_of(FORMS[name])
    findings = trtscatter.check(form.model, target=form.last, build=False).findings
    foreseen = [f for f in findings if f.severity == "error" or f.code == "TS320"]
    assert foreseen and all(
        f.node and "trtscatter fix" in f.help and "Releases: " in f.details[0] for f in foreseen
    )
    report = trtscatter.fix(form.model, target=form.last, verify=False)
    assert report.ok and any(f.repaired for f in report.findings) and report.rewrites, report.findings
    fixed = report.fixed_model
    onnx.checker.check_model(fixed, full_check=True)
    assert not [each.message for each in violations_of(fixed, form.last) if each.limit.name != "unlisted"]
    for actual, wanted in zip(run_onnxruntime(fixed, inputs), expected_of(name, inputs), strict=True):
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(
            actual, wanted, rtol=2e-3 if wanted.dtype == np.float16 else 1e-5, atol=1e-5
        )
    assert form.last != "rtx" or rtx_refusal(fixed, inputs=inputs) is None


@pytest.mark.parametrize("name", [name for name, form in FORMS.items() if form.first_free])
def test_a_target_without_the_limit_keeps_the_model(name):
    report = trtscatter.fix(FORMS[name].model, target=FORMS[name].first_free, verify=False)
    assert report.ok and not report.rewrites and not errors_of(report)


@pytest.mark.parametrize("name", FORMS)
def test_rtx_refuses_what_the_judge_says(name):
    model = FORMS[name].model
    assert not disagreement(foreseen_refusal(model), rtx_refusal(model, inputs=inputs_of(FORMS[name])))


@pytest.mark.parametrize("name", ["mean", "cubic", "upper", "counter", "uint8 image"])
def test_the_comparison_follows_an_edit_in_place_and_an_older_opset(name):
    report = trtscatter.fix(FORMS[name].model, target=FORMS[name].last, inputs=inputs_of(FORMS[name]))
    assert report.ok and report.stage("fixed").status == "passed", report.stages


@pytest.mark.parametrize("name", STUCK)
def test_a_form_without_a_rewrite_stays_an_error_that_rtx_confirms(name):
    form = STUCK[name]
    report = trtscatter.fix(form.model, target="rtx", verify=False)
    assert not report.ok and all(f.node and f.help and not f.repaired for f in errors_of(report))
    assert rtx_refusal(form.model, inputs=inputs_of(form))


def test_a_clip_without_a_maximum_stays_as_torchscript_writes_it():
    model = parse('g (float[4] x) => (float[4] y) <float low={0}> { y = Clip(x, low, "") }', 17)
    assert not violations_of(model, "8.6") and rtx_refusal(model) is None


def test_attention_to_padded_keys_is_written_out():
    """It is no `Form`, since TensorRT-RTX crashes on it."""
    model = parse(
        """g (float[2,1,3,4] x) => (float[2,1,3,4] y) <int64[2] n={2,3}> {
            y = Attention(x, x, x, "", "", "", n) }""",
        24,
    )
    inputs = {"x": np.random.default_rng(0).normal(size=(2, 1, 3, 4)).astype(np.float32)}
    fixed = trtscatter.fix(model, target="10.16", verify=False).fixed_model
    assert not count_nodes(fixed, "Attention")
    np.testing.assert_allclose(run_onnxruntime(fixed, inputs), run_onnxruntime(model, inputs), atol=1e-5)


@pytest.mark.parametrize("target", ["8.6", "11.4", "rtx"])
@pytest.mark.parametrize("operands", ["x, s", "x, s, z"])
def test_quantising_to_uint8_is_an_error_with_or_without_a_zero_point(operands, target):
    model = parse(
        f"g (float[4] x) => (uint8[4] y) <float s={{1}}, uint8 z={{0}}> {{ y = QuantizeLinear({operands}) }}",
        17,
    )
    report = trtscatter.fix(model, target=target, verify=False)
    assert not report.ok and "it quantises to int8" in errors_of(report)[0].message


def test_a_possible_fault_that_has_no_repair_is_an_error():
    model = parse("""g (float[4] x, int64 most, bool go) => (float[4] y, float[n,4] steps) <float top={9}> {
        y, steps = Loop(most, go, x)<body=step(int64 i, bool going, float[4] s)
            => (bool on, float[4] next, float[4] seen) {
            next = Add(s, s)  seen = Identity(s)  m = ReduceMax<keepdims=0>(s)  on = Less(m, top) }> }""")
    report = trtscatter.fix(model, target="10.7", verify=False)
    assert report.exit_code == 1 and any("stop early" in each.message for each in errors_of(report))


def test_a_check_inside_a_branch_needs_no_second_output_in_tensorrt_8():
    model = parse("""g (float[4] x, int64[2] i, bool c) => (float[4] y) { y = If(c)<
        then_branch=a() => (float[4] p) { u = Gather(x, i)  p = ScatterElements<reduction="add">(x, i, u) },
        else_branch=b() => (float[4] r) { r = Neg(x) }> }""", 17)  # fmt: skip
    report = trtscatter.fix(model, target="8.6")
    assert report.ok and not violations_of(report.fixed_model, "8.6")
    given = {"x": np.float32([1, 2, 3, 4]), "c": np.array(True)}
    assert run_onnxruntime(report.fixed_model, given | {"i": np.array([1, 1])})[0].tolist() == [1, 6, 3, 4]


def test_each_restatement_names_limits_of_the_table():
    assert {name for each in restatements() for name in each.limits} <= {limit.name for limit in LIMITS}


def test_the_flip_of_a_shortened_axis_keeps_its_length_in_the_builder():
    model, profile = FORMS["flip"].model, {"x": [(4, 4), (5, 4), (9, 4)]}
    assert "dimensions" in rtx_refusal(model, profile)
    assert rtx_refusal(trtscatter.fix(model, target="rtx").fixed_model, profile) is None
