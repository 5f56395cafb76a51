"""No integer Mod that may pass 2^24 is left on the way to an index."""

import numpy as np
import pytest

import trtscatter
from tests.support.graphs import count_nodes, parse
from tests.support.judges import rtx_refusal, run_onnxruntime

TABLE = np.arange(32, dtype=np.float32)
KEYS = np.array([18542495, -18542495, 2**31 - 1, -(2**31), 0, 31, -32, 2**24 + 1])
THIRTY_TWO = "size = Constant<value_int=32>()"
LOOKUP = "at = Mod(key, size)  out = Gather(table, at)"


def hashed(body=LOOKUP, **how):
    return parse(f"g (int64[8] key, float[32] table) => (float[8] out) {{ {THIRTY_TWO}  {body} }}", **how)


def codes(report):
    return [(f.severity, f.repaired) for f in report.findings if f.code == "TS313"]


PLACES = {
    "plain": hashed(),
    "old opset": parse(
        f"""g (int64[8] key, float[32] table) => (float[8] out) {{
        size = Constant<value=int64{{32}}>()  {LOOKUP} }}""",
        11,
    ),
    "far upstream": hashed(
        "m = Mod(key, size)  f = Cast<to=1>(m)  at = Cast<to=6>(f)  out = Gather(table, at)"
    ),
    "in a branch": hashed("""yes = Constant<value=bool{1}>()  at = If(yes)<
        then_branch=a() => (int64[8] p) { p = Mod(key, size) },
        else_branch=b() => (int64[8] q) { q = Identity(key) }>  out = Gather(table, at)"""),
    "carried by a loop": hashed("""once = Constant<value_int=1>()  at = Loop(once, , key)<
        body=step(int64 i, bool go, int64[8] k) => (bool on, int64[8] m) {
            on = Identity(go)  m = Mod(k, size) }>
        out = Gather(table, at)"""),
    "in a function": hashed(
        "at = my.Hash(key, size)  out = Gather(table, at)",
        imports=', "my": 1',
        functions='<domain: "my", opset_import: ["": 20]> Hash(a, b) => (c) { c = Mod(a, b) }',
    ),
    "one hot": hashed("""at = Mod(key, size)  pair = Constant<value_floats=[0.0, 1.0]>()
        hot = OneHot(at, size, pair)  out = MatMul(hot, table)"""),
}


@pytest.mark.parametrize("name", PLACES)
def test_a_hashed_key_reads_its_row(name):
    report = trtscatter.fix(PLACES[name], target="10.7")
    fixed = report.fixed_model
    assert report.ok and codes(report) == [("warning", True)]
    assert count_nodes(fixed, "Mod") == 0 and not fixed.functions
    np.testing.assert_array_equal(run_onnxruntime(fixed, {"key": KEYS, "table": TABLE})[0], KEYS % 32)
    assert trtscatter.fix(fixed, target="10.7").fixed_model == fixed


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize(("fmod", "expected"), [(0, np.mod), (1, np.fmod)])
def test_every_pair_of_signs(dtype, fmod, expected):
    model = parse(f"g ({dtype}[8,1] a, {dtype}[4] b) => ({dtype}[8,4] c) {{ c = Mod<fmod={fmod}>(a, b) }}")
    fixed = trtscatter.fix(model, target="10.7", harden=True, verify=False).fixed_model
    a, b = KEYS.astype(dtype)[:, None], np.array([32, -32, 7, -(2**31) + 1], dtype)
    assert count_nodes(fixed, "Mod") == 0 and rtx_refusal(fixed) is None
    np.testing.assert_array_equal(run_onnxruntime(fixed, {"a": a, "b": b})[0], expected(a, b))


def test_the_rewritten_index_is_still_proved_in_range():
    fixed = trtscatter.fix(hashed(), target="10.7").fixed_model
    assert trtscatter.check(fixed, target="10.7", build=False, select=["TS206"]).findings == []


@pytest.mark.parametrize(
    "options", [{"target": "rtx"}, {"target": "10.7", "val_range": {"key": [-(2**24), 2**24]}}]
)
def test_an_exact_mod_stays(options):
    report = trtscatter.fix(hashed(), **options)
    assert codes(report) == [] and count_nodes(report.fixed_model, "Mod") == 1


def test_a_mod_that_no_index_reads_is_rewritten_too():
    report = trtscatter.fix(hashed("m = Mod(key, size)  out = Cast<to=1>(m)"), target="10.7")
    assert codes(report) == [("warning", True)] and count_nodes(report.fixed_model, "Mod") == 0


def test_a_sort_into_more_than_2_to_the_24_bins_has_none():
    model = parse("""g (float[40000000] d, int64[100000] i, float[100000] u) => (float[40000000] y) {
        y = ScatterElements<reduction="add">(d, i, u) }""")
    report = trtscatter.fix(model, target="10.7", strategy="native", verify=False)
    assert report.rewrites and count_nodes(report.fixed_model, "Mod") == 0


@pytest.mark.parametrize(
    ("low", "size", "fmod", "is_rewritten"),
    [
        (-5, 40_000_001, 0, True),
        (0, -40_000_001, 0, True),
        (0, 40_000_001, 0, False),
        (-5, 40_000_001, 1, False),
        (-5, 32, 0, False),
    ],
)
def test_a_small_dividend_of_the_other_sign_gives_a_result_as_large_as_the_divisor(
    low, size, fmod, is_rewritten
):
    model = parse(f"""g (int64[3] key, float[N] table) => (float[3] out, int64[3] at) {{
        size = Constant<value_int={size}>()  at = Mod<fmod={fmod}>(key, size)  out = Gather(table, at) }}""")
    report = trtscatter.fix(model, target="10.7", val_range={"key": (low, 5)}, verify=False)
    assert count_nodes(report.fixed_model, "Mod") == (not is_rewritten)
    assert any(f"'size' reaches {size}" in f.message for f in report.findings) == is_rewritten
    keys, table = np.array([low, 0, 5]), np.zeros(abs(size), np.float32)
    _, at = run_onnxruntime(report.fixed_model, {"key": keys, "table": table})
    np.testing.assert_array_equal(at, (np.fmod if fmod else np.mod)(keys, size))


@pytest.mark.parametrize(("most", "is_rewritten"), [(None, False), (1000, False), (2**24 + 5, True)])
def test_a_mod_of_a_shape_is_rewritten_where_the_profile_makes_it_large(most, is_rewritten):
    model = parse(f"""g (float[N] x) => (float[M] out) {{ {THIRTY_TWO}
        n = Shape(x)  rest = Mod(n, size)  out = ConstantOfShape(rest) }}""")
    report = trtscatter.fix(model, target="10.7", verify=False, max_shapes={"x": [most]} if most else {})
    assert count_nodes(report.fixed_model, "Mod") == (not is_rewritten)
    assert run_onnxruntime(report.fixed_model, {"x": np.zeros(37, "f")})[0].shape == (37 % 32,)
