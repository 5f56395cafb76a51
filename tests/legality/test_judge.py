"""Where the judge looks, what it leaves alone, and what it says of a violation that stays."""

import numpy as np
import pytest

import trtscatter
from tests.legality.forms import FORMS
from tests.rules.example import calling_a_function, unary
from tests.support.graphs import count_nodes, parse
from tests.support.judges import rtx_refusal, run_onnxruntime
from trtscatter.legality.limit import Releases
from trtscatter.target import parse_target

PAIRS = unary(
    "t = Transpose(x)  gaps = Sub(x, t)  far = Abs(gaps)  out = ReduceMax(far)", "float[n,1]", "float[1,1]"
)


def errors(report):
    return [finding for finding in report.findings if finding.severity == "error" and not finding.repaired]


@pytest.mark.parametrize(
    ("rows", "target", "nodes"),
    [
        (46341, "10.9", ["node_gaps"]),
        (46340, "10.9", []),
        (46341, "10.10", []),
        (46341, "rtx", []),
        (None, "8.6", []),
    ],
)
def test_the_volume_is_judged_at_the_largest_shapes(rows, target, nodes):
    shapes = {"opt_shapes": {"x": [8, 1]}, "max_shapes": {"x": [rows, 1]}} if rows else {}
    report = trtscatter.check(PAIRS, target=target, build=False, **shapes)
    assert [(error.code, error.node) for error in errors(report)] == [("TS131", node) for node in nodes]


def test_an_error_that_stays_names_the_node_the_releases_and_a_remedy():
    model = parse("g (float[4,3] x, int64[1] axes) => (float[a,b] out) { out = ReduceSum(x, axes) }", 17)
    (error,) = errors(trtscatter.fix(model, target="8.6", verify=False))
    assert (error.code, error.node) == ("TS130", "node_out")
    assert error.details[-1].startswith("Releases: 8.5 to 11.4 (read in") and "as a constant" in error.help


def test_an_inferred_fact_says_so():
    (error,) = errors(trtscatter.check(FORMS["linear"].model, target="11.3", build=False))
    assert "inferred for 11.3 from 11.1" in error.details[0]


def test_a_node_of_a_rewrite_is_judged_too():
    # Its products are too many even for pieces.
    model = parse("g (int32[16384,16384] a) => (int32[16384,16384] out) { out = MatMul(a, a) }")
    (error,) = errors(trtscatter.fix(model, target="10.3", verify=False))
    assert error.code == "TS131" and error.details[0] == "The rewrite of node_out made this node."


def test_nine_axes_inside_are_refused():
    body = "a = Constant<value=int64[8]{0,1,2,3,4,5,6,7}>()  deep = Unsqueeze(x, a)  out = Squeeze(deep, a)"
    assert [e.node for e in errors(trtscatter.fix(unary(body), target="rtx", verify=False))] == ["node_deep"]
    assert rtx_refusal(unary(body))


def test_a_function_is_inlined_only_if_it_hides_a_violation():
    model = calling_a_function("s = Shape<end=0>(x)  n = Size(s)  f = Cast<to=1>(n)  y = Add(x, f)")
    assert trtscatter.fix(model, target="10.0", verify=False).fixed_model.functions
    report = trtscatter.fix(model, target="9.3", verify=False)
    assert report.ok and "TS320" in [finding.code for finding in report.findings if finding.repaired]
    x = np.arange(4, dtype=np.float32)
    np.testing.assert_array_equal(run_onnxruntime(report.fixed_model, {"x": x})[0], x)


def test_a_branch_is_read_unless_the_condition_is_stored():
    model = unary("""no = Constant<value=bool{0}>()  yes = Not(no)  out = If(yes)<
        then_branch=a() => (float[4] p) { p = Neg(x) },
        else_branch=b() => (float[4] q) { q = Softmax(x) }>""")
    assert "node_q" in [f.node for f in trtscatter.check(model, target="rtx", build=False).findings]
    assert rtx_refusal(model)


def test_an_untyped_output_is_declared():
    model = unary("out = Neg(x)")
    model.graph.output[0].ClearField("type")
    report = trtscatter.fix(model, target="rtx", verify=False)
    assert report.ok and rtx_refusal(model) and rtx_refusal(report.fixed_model) is None


def test_a_model_that_has_no_older_form_keeps_its_opset_and_its_error():
    model = parse("""g (float[1,2,4,4] x, float[1,3,3,2] grid) => (float[1,2,3,3] out) {
        y = GridSample<mode="cubic">(x, grid)  out = Gelu(y) }""")
    report = trtscatter.fix(model, target="10.3", verify=False)
    (error,) = errors(report)
    assert "cannot say Gelu node_out" in error.details[0] and count_nodes(report.fixed_model, "Gelu")


def test_dft_is_taken_from_11_2():
    model = unary("out = DFT<axis=1>(x)", "float[1,16,1]", "float[1,16,2]", opset=17)
    assert [trtscatter.check(model, target=t, build=False).ok for t in ("11.1", "11.2")] == [False, True]


def test_releases():
    releases = Releases.parse("8.6-9.1 10.3 11.3- rtx")
    assert str(releases) == "8.6 to 9.1, 10.3, 11.3 to 11.4, RTX"
    names = ["8.5", "9.0", "9.2", "10.3", "10.30", "12.0", "rtx"]
    assert [name for name in names if parse_target(name) in releases] == ["9.0", "10.3", "12.0", "rtx"]
