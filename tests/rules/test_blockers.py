"""Rules about other operators must agree with the real builder, on both sides."""

import pytest

import trtscatter
from tests.rules.example import calling_a_function, loop, max_pool, unary
from tests.support.graphs import parse
from tests.support.judges import rtx_refusal

SORT = parse("g (float[n] x) => (float[n] out) { k = Shape(x)  out, order = TopK(x, k) }")
UNUSED_FUNCTION = '<domain: "my", opset_import: ["": 20]> Block(x) => (y) { y = Det(x) }'
MODELS = {
    "in a function": (calling_a_function("y = Det(x)"), "TS110"),
    "in an unused function": (unary("out = Relu(x)", imports=', "my": 1', functions=UNUSED_FUNCTION), None),
    "unread sequence": (unary("list = SequenceEmpty()  out = Relu(x)"), "TS110"),
    "in a dead branch": (
        unary("""yes = Constant<value=bool{1}>()  out = If(yes)<
            then_branch=a() => (float[4] p) { p = Relu(x) },
            else_branch=b() => (float[4] q) { list = SequenceEmpty()  q = Neg(x) }>"""),
        None,
    ),
    "unread top k": (
        unary("k = Constant<value=int64[1]{4000}>()  a, b = TopK(x, k)  out = Neg(x)", *["float[5000]"] * 2),
        None,
    ),
    "unnamed pool indices": (max_pool('out, ""'), None),
    "nine axes": (unary("out = Relu(x)", *["float[1,1,1,1,1,1,1,1,2]"] * 2), "TS111"),
    "sequence input": (parse("g (seq(float[4]) s, float[4] x) => (float[4] out) { out = Neg(x) }"), "TS111"),
    "int16 output": (unary("out = Cast<to=5>(x)", after="int16[4]"), "TS111"),
    "expand in a loop": (loop("one = Gather(x, at)  part = Expand(one, at)"), "TS114"),
    "split in a loop": (
        loop(
            "n = Shape(x)  rest = Sub(n, at)  sizes = Concat<axis=0>(at, rest)  part, tail = Split(x, sizes)"
        ),
        "TS114",
    ),
    "shape of a varying value": (
        loop("one = Gather(x, at)  size = Shape(one)  part = Expand(one, size)"),
        None,
    ),
}


def error_codes(report):
    return {finding.code for finding in report.findings if finding.severity == "error"}


@pytest.mark.parametrize("name", MODELS)
def test_rule_and_builder_agree(name):
    model, code = MODELS[name]
    assert error_codes(trtscatter.check(model, target="rtx", build=False)) == {code} - {None}
    assert (rtx_refusal(model) is None) == (code is None)


@pytest.mark.parametrize(
    ("usual", "longest", "severities"), [(8, 3840, []), (8, 3841, ["error"]), (3841, 3841, ["error"])]
)
def test_a_sort_is_judged_at_the_profile(usual, longest, severities):
    shapes = {"min_shapes": {"x": [1]}, "opt_shapes": {"x": [usual]}, "max_shapes": {"x": [longest]}}
    report = trtscatter.check(SORT, target="rtx", build=False, **shapes)
    assert [finding.severity for finding in report.findings] == severities
    # The builder looks only at the opt shapes.
    assert (usual <= 3840) == (rtx_refusal(SORT, {"x": [[1], [usual], [longest]]}) is None)


def test_fix_does_not_call_a_refused_input_repaired():
    report = trtscatter.fix(MODELS["int16 output"][0], target="rtx")
    assert report.exit_code == 1 and [f.repaired for f in report.findings] == [False]
