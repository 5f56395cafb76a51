"""The rule about sizes that depend on data agrees with the real builder, on both sides."""

import numpy as np
import pytest

import trtscatter
from tests.support.graphs import parse
from tests.support.judges import rtx_refusal

CONSTANTS = """zero = Constant<value_ints=[0]>()  axis = Constant<value_int=0>()
    half = Constant<value_float=0.5>()"""
COUNT = "is_set = Greater(x, half)  ones = Cast<to=7>(is_set)  n = ReduceSum(ones)"
TOTAL = "sums = CumSum(x, axis)  n = ReduceMax(sums)"


def cut(given, body):
    signature = f"g ({given} x, float[9] rows) => (float[k] out)"
    return parse(f"{signature} {{ {CONSTANTS}  {body}  out = Slice(rows, zero, n) }}")


MODELS = {
    "count of floats": (cut("float[9]", COUNT), "float32 input 'x'"),
    "count of a mask": (cut("bool[9]", "ones = Cast<to=7>(x)  n = ReduceSum(ones)"), "bool input 'x'"),
    "count on a dynamic axis": (cut("float[m]", COUNT), None),
    "size of floats": (cut("float[9]", "n = Shape(x)"), None),
    "size as an input": (cut("int64[1]", "n = Identity(x)"), None),
    "long sum": (cut("int64[64]", TOTAL), "64 integers of CumSum"),
    "short sum": (cut("int64[63]", TOTAL), None),
    "long argmax": (cut("float[2,64]", "at = ArgMax<keepdims=0>(x)  n = ReduceMax(at)"), "of ArgMax"),
    "long argmin": (cut("float[2,64]", "at = ArgMin<keepdims=0>(x)  n = ReduceMax(at)"), "of ArgMin"),
    "long sort": (cut("float[64]", "k = Shape(x)  top, at = TopK(x, k)  n = ReduceMax(at)"), "of TopK"),
    "long scatter": (
        cut("int64[64]", "moved = ScatterElements(x, x, x)  n = ReduceMax(moved)"),
        "of Scatter",
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_rule_and_builder_agree(name):
    model, words = MODELS[name]
    errors = [f for f in trtscatter.check(model, target="rtx", build=False).findings if f.severity == "error"]
    assert [(f.code, words in f.message, bool(f.node)) for f in errors] == [("TS121", True, True)] * bool(
        words
    )
    assert (rtx_refusal(model, inputs={"x": np.ones(1, int)}) is None) == (words is None)


@pytest.mark.parametrize("name", ["count of floats", "long sum"])
def test_the_builder_adds_nothing_to_it(name):
    report = trtscatter.check(MODELS[name][0], target="rtx")
    assert [f.code for f in report.findings if f.severity == "error"] == ["TS121"]


def test_a_size_that_goes_with_its_selection_is_no_error_of_its_own():
    model = parse(f"""g (float[9] x, float value) => (float[9] out) {{ {CONSTANTS}  {COUNT}
        found = NonZero(is_set)  at = Transpose(found)  values = Expand(value, n)
        out = ScatterND(x, at, values) }}""")
    report = trtscatter.fix(model, target="rtx")
    assert report.ok and [f.code for f in report.findings] == ["TS120"]
    assert rtx_refusal(report.fixed_model) is None
