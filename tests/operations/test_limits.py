"""Proofs hold in the target's precision, and limits at every shape of the profile."""

import numpy as np
import onnx_ir as ir
import pytest

import trtscatter
from tests.support.graphs import count_nodes, parse
from tests.support.judges import run_strictly
from trtscatter.analysis.analysis import analyse
from trtscatter.analysis.precision import Precision
from trtscatter.profiles.profile import Profile
from trtscatter.target import parse_target


def is_proved(model, target, **options):
    return not trtscatter.check(model, target=target, build=False, select=["TS206"], **options).findings


def binned(dtype, top):
    return parse(f"""g ({dtype}[n] p, float[100] table) => (float[n] out) {{
        top = Constant<value={dtype}{{{top}}}>()  bins = Constant<value={dtype}{{100}}>()
        cut = Min(p, top)  scaled = Mul(cut, bins)  at = Cast<to=7>(scaled)  out = Gather(table, at) }}""")


@pytest.mark.parametrize("target", ["8.6", "10.7", "rtx"])
@pytest.mark.parametrize("top", [0.999999999, 0.9999])
def test_float64_is_proved_as_float32(top, target):
    fits = np.float32(top) * np.float32(100) < 100
    assert is_proved(binned("double", top), target, val_range={"p": [0, 1]}) == fits


def test_a_promised_range_is_rounded_too():
    assert not is_proved(binned("double", 2), "10.7", val_range={"p": [0, 0.999999999]})


def test_a_constant_is_not_folded_to_what_the_engine_would_not_get():
    model = parse("""g (float[100] table) => (float out) {
        a = Constant<value=double{99.999999999}>()  at = Cast<to=7>(a)  out = Gather(table, at) }""")
    assert not is_proved(model, "10.7")


@pytest.mark.parametrize(("target", "is_guarded"), [("8.6", True), ("10.7", False)])
def test_the_float16_flag_may_narrow_any_layer_of_8(target, is_guarded):
    model, ranges = ir.from_proto(binned("float", 0.9999)), Profile({}, {}, {"p": (0, 1)})
    (site,) = analyse(model, ranges, precision=Precision.of(parse_target(target), fp16=True)).sites
    assert np.float16(0.9999) * np.float16(100) == 100
    assert site.coordinates[0].is_in_range != is_guarded


@pytest.mark.parametrize(("target", "proved"), [("8.6", False), ("9.0", True)])
def test_int64_wraps_at_32_bits_in_8(target, proved):
    model = parse("""g (int64[n] i, float[100] table) => (float[n] out) {
        big = Constant<value_int=100000000>()  wide = Mul(i, big)  at = Div(wide, big)
        out = Gather(table, at) }""")
    assert is_proved(model, target, val_range={"i": [0, 99]}) == proved
    assert is_proved(model, target, val_range={"i": [0, 20]})


SELECT = "p = NonZero(mask)  t = Transpose(p)  rows = GatherND(x, t)"


def sorting(shape, k="k = Shape(rows)"):
    return parse(f"""g (float[{shape}] x, bool[{shape}] mask) => (float[m] out) {{
        {SELECT}  {k}  out, order = TopK(rows, k) }}""")


def up_to(*shape):
    return {"max_shapes": {"x": shape, "mask": shape}}


def at_most(count):
    return f"all = Shape(rows)  most = Constant<value_ints=[{count}]>()  k = Min(all, most)"


@pytest.mark.parametrize(
    ("model", "options", "is_too_long"),
    [
        (sorting("3840"), {}, False),
        (sorting("3841"), {}, True),
        (sorting("n"), up_to(3840), False),
        (sorting("n"), up_to(3841), True),
        (sorting("a,b"), up_to(60, 64), False),
        (sorting("a,b"), up_to(61, 64), True),
        (sorting("9000", at_most(1000)), {}, False),
        (sorting("9000", at_most(5000)), {}, True),
    ],
)
def test_a_sort_of_selected_rows_is_judged_with_all_selected(model, options, is_too_long):
    report = trtscatter.check(model, target="10.7", build=False, select=["TS112"], **options)
    assert [finding.severity for finding in report.findings] == ["error"] * is_too_long


@pytest.mark.parametrize(("rows", "is_too_large"), [(2**20 - 1, False), (2**20, True)])
def test_the_offsets_of_nvidias_plugin_are_judged_with_all_selected(rows, is_too_large):
    model = parse(f"""g (float[8,2048] data, float[{rows},2048] x, bool[{rows}] mask)
        => (float[8,2048] out) {{
        {SELECT}  size = Shape(rows)  zero = Constant<value_int=0>()  at = Expand(zero, size)
        out = ScatterElements<reduction="add">(data, at, rows) }}""")
    report = trtscatter.check(model, target="10.7", build=False, select=["TS302"])
    assert [finding.severity for finding in report.findings] == ["error"] * is_too_large


SCATTERS = {
    "assigned": f"{SELECT}  new = Neg(rows)  out = ScatterND(x, t, new)",
    "filled": """p = NonZero(mask)  t = Transpose(p)  n = Shape<end=1>(t)  zeros = ConstantOfShape(n)
        out = ScatterND(x, t, zeros)""",
    "elements": f"""{SELECT}  flat = Constant<value_ints=[-1]>()  at = Reshape(p, flat)
        out = ScatterElements<reduction="add">(x, at, rows)""",
}


@pytest.mark.parametrize(("name", "factor"), [("assigned", -1), ("filled", 0), ("elements", 2)])
def test_non_zero_that_sizes_a_scatter_goes_for_8_5(name, factor):
    model = parse(f"g (float[6] x, bool[6] mask) => (float[6] out) {{ {SCATTERS[name]} }}", 17)
    report = trtscatter.fix(model, target="8.5")
    assert report.ok and count_nodes(report.fixed_model, "NonZero") == 0
    x, mask = np.arange(1, 7, dtype="f"), np.array([0, 1, 1, 0, 0, 1], bool)
    (actual,) = run_strictly(report.fixed_model, {"x": x, "mask": mask})
    np.testing.assert_array_equal(actual, np.where(mask, x * factor, x))
    assert count_nodes(trtscatter.fix(model, target="8.6", verify=False).fixed_model, "NonZero") == 1


def test_8_5_keeps_one_whose_count_ends_before_the_scatter():
    model = parse(
        f"""g (float[6] x, bool[6] mask) => (float[6] out) {{ {SELECT}  total = ReduceSum(rows)
        at = Constant<value=int64[1]{{0}}>()  out = ScatterElements(x, at, total) }}""",
        17,
    )
    assert trtscatter.fix(model, target="8.5").rewrites == []
