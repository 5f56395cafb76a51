"""Calls of local functions that the parser binds wrongly are reported and inlined; the others stay."""

import numpy as np
import pytest

import trtscatter
from tests.support.graphs import parse
from tests.support.judges import run_onnxruntime

A, B = np.arange(3, dtype=np.float32), np.array([9, 5, 7], np.float32)
HEADER = '<domain: "local", opset_import: ["": 17, "local": 1]>'
DIFFERENCE = "(p, q) => (r) { r = Sub(p, q) }"
ALIASED = "F (a, q) => (r) { r = Sub(a, q) }"


def calling(body, *functions):
    text = f"g (float[3] a, float[3] b) => (float[3] y) {{ {body} }}"
    return parse(text, 17, "\n".join(f"{HEADER} {each}" for each in functions), ', "local": 1')


# Each gives b - a.
MISREAD = {
    "a name of the caller's": (calling("n = Identity(a)  y = local.F(b, n)", ALIASED), "10.7"),
    "nested": (calling("y = local.G(b, a)", "G (p, q) => (r) { r = local.F(p, q) }", ALIASED), "10.3"),
    "swapped": (calling("y = local.F(b, a)", "F (a, b) => (r) { r = Sub(a, b) }"), "rtx"),
    "an operator's name": (calling("y = local.Add(b, a)", f"Add {DIFFERENCE}"), "rtx"),
}


@pytest.mark.parametrize("name", MISREAD)
def test_a_misread_call_is_inlined(name):
    model, target = MISREAD[name]
    report = trtscatter.fix(model, target=target, verify=False)
    assert report.ok and [f.code for f in report.findings if f.severity == "error"] == ["TS308"]
    assert not report.fixed_model.functions
    np.testing.assert_array_equal(run_onnxruntime(report.fixed_model, {"a": A, "b": B})[0], B - A)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (MISREAD["a name of the caller's"][0], "10.8"),
        (calling("y = local.F(a, b)", ALIASED), "10.3"),
        (calling("p = local.F(b, a)  y = Neg(p)", f"F {DIFFERENCE}"), "10.3"),
    ],
)
def test_a_call_that_the_target_binds_rightly_stays(model, target):
    report = trtscatter.fix(model, target=target, verify=False)
    assert report.ok and not report.rewrites and report.fixed_model.functions
