"""Each site is safe, certainly out of range, or unknown with the input that decides it."""

import re

import pytest

import trtscatter
from tests.support.graphs import count_nodes, parse
from tests.support.nested import cache

INPUTS = "float[8] table, float[n] x, float[b,s] y, int64[k] i, int32[k] j, uint8[k] u, bool flag"
SIZES = """sx = Shape(x)  n = Squeeze(sx)  b0 = Shape<end=1>(y)  b = Squeeze(b0)
    s0 = Shape<start=1>(y)  s = Squeeze(s0)"""
OFFSETS = """rows = Range(#0, b, #1)  starts = Mul(rows, s)  column = Unsqueeze(starts, #[1])
    flat = Reshape(y, #[-1])"""
CLIPPED = "c = Clip(x, #0.0, #7.0)  at = Cast<to=7>(c)  out = Gather(table, at)"


def model_of(body):
    """#3, #[3] and #3.0 are constants."""
    constants = {}

    def name(match):
        text = match[1]
        kind = "float" if "." in text else "int64[1]" if "[" in text else "int64"
        return constants.setdefault(f"{kind}{{{text.strip('[]')}}}", f"c{len(constants)}_")

    body = re.sub(r"#(\[-?\d+\]|-?\d+(?:\.\d+)?)", name, body)
    lines = "  ".join(f"{found} = Constant<value={value}>()" for value, found in constants.items())
    return parse(f"g ({INPUTS}) => (float[?] out) {{ {lines}  {SIZES}  {body} }}")


def looped(trips, start, step, goes_on="Identity(going)"):
    return f"""last, out = Loop({trips}, , {start})<body=step(int64 t, bool going, int64 at)
        => (bool on, int64 next, float read) {{ {step}  on = {goes_on} }}>"""


def branched(condition, one, other):
    return f"""If({condition})<then_branch=p() => (p) {{ p = {one} }},
        else_branch=q() => (q) {{ q = {other} }}>"""


def verdict(model, **options):
    report = trtscatter.check(model, target="rtx", build=False, select=["TS201", "TS206"], **options)
    assert report.exit_code == any(finding.severity == "error" for finding in report.findings)
    return [(finding.severity, finding.message) for finding in report.findings]


SAFE = {
    "mod": ("at = Mod(i, #8)  out = Gather(table, at)", {}),
    "mod by a size": ("at = Mod(i, n)  out = Gather(x, at)", {}),
    "clip": ("at = Clip(i, #0, #7)  out = Gather(table, at)", {}),
    "min and max": ("low = Max(i, #-8)  at = Min(low, #7)  out = Gather(table, at)", {}),
    "small type": ("wide = Cast<to=7>(u)  at = Div(wide, #32)  out = Gather(table, at)", {}),
    "given range": ("at = Sub(i, #1)  out = Gather(table, at)", {"val_range": {"i": [1, 8]}}),
    "arg max": ("at = ArgMax(x)  out = Gather(x, at)", {}),
    "top k": ("v, at = TopK(x, #[2])  out = Gather(x, at)", {}),
    "non-zero": ("at = NonZero(x)  out = Gather(x, at)", {}),
    "mask rows": ("z = NonZero(y)  at = Transpose(z)  out = GatherND(y, at)", {}),
    "reversed": ("last = Sub(n, #1)  at = Range(last, #-1, #-1)  out = Gather(x, at)", {}),
    "running count": (
        "m = IsNaN(x)  w = Cast<to=7>(m)  at = CumSum<exclusive=1>(w, #0)  out = Gather(x, at)",
        {},
    ),
    "row offsets": (f"{OFFSETS}  r = Range(#0, s, #1)  at = Add(column, r)  out = Gather(flat, at)", {}),
    "row of an element": (
        "all = Mul(b, s)  r = Range(#0, all, #1)  at = Div(r, s)  out = Gather(y, at)",
        {},
    ),
    "where": (
        "ok = Less(i, #8)  at = Where(ok, i, #0)  out = Gather(table, at)",
        {"val_range": {"i": [0, 99]}},
    ),
    "clipped floats without NaN": (CLIPPED, {"val_range": {"x": [-1e9, 1e9]}}),
    "clipped floats with NaN replaced": (
        "c = Clip(x, #0.0, #7.0)  nan = IsNaN(c)  d = Where(nan, #0.0, c)  at = Cast<to=7>(d)  "
        "out = Gather(table, at)",
        {},
    ),
    "scaled floats": (
        "c = Mul(x, #7.0)  d = Floor(c)  at = Cast<to=7>(d)  out = Gather(table, at)",
        {"val_range": {"x": [0, 1]}},
    ),
    "inverse permutation": (
        "v, order = TopK(table, #[8])  r = Range(#0, #8, #1)  at = ScatterElements(r, order, r)  "
        "out = Gather(table, at)",
        {},
    ),
    "both branches": (
        f"at = {branched('flag', 'Mod(i, #8)', 'Clip(i, #-3, #3)')}  out = Gather(table, at)",
        {},
    ),
    "branch never taken": (
        f"long = Greater(n, #10)  out = {branched('long', 'Gather(x, #[10])', 'Identity(x)')}",
        {"min_shapes": {"x": [1]}, "max_shapes": {"x": [8]}},
    ),
    "loop counter": (looped("n", "#0", "read = Gather(x, t)  next = Identity(at)"), {}),
    "running total": (looped("#4", "#1", "read = Gather(table, at)  next = Add(at, #2)"), {}),
    "ring": (looped("n", "#0", "read = Gather(table, at)  up = Add(at, #1)  next = Mod(up, #8)"), {}),
    "first and last": ("a = Gather(x, #[0])  z = Gather(x, #[-1])  out = Add(a, z)", {}),
    "within the profile": ("at = Range(#0, n, #1)  out = Gather(table, at)", {"max_shapes": {"x": [8]}}),
}


@pytest.mark.parametrize("name", SAFE)
def test_safe(name):
    body, options = SAFE[name]
    assert verdict(model_of(body), **options) == []


PROFILE = {"min_shapes": {"x": [1]}, "opt_shapes": {"x": [8]}, "max_shapes": {"x": [12]}}
CERTAIN = {
    "all too large": ("at = Clip(i, #8, #20)  out = Gather(table, at)", {}, "every index is outside [-8, 8)"),
    "all too small": ("out = Gather(table, i)", {"val_range": {"i": [-20, -9]}}, "every index is outside"),
    "one past the end": ("out = Gather(x, sx)", {}, "index n is outside [-n, n)"),
    "shifted range": ("r = Range(#0, n, #1)  at = Add(r, #1)  out = Gather(x, at)", {}, "index n is outside"),
    "short table": (
        "at = Range(#0, n, #1)  out = Gather(table, at)",
        PROFILE,
        "index 11 is outside [-8, 8) on axis 0 of node_out at the profile's max shapes",
    ),
    "last trip": (
        looped("#9", "#0", "read = Gather(table, t)  next = Identity(at)"),
        {},
        "index 8 is outside",
    ),
    "in a branch": (f"out = {branched('flag', 'Gather(table, #[8])', 'Identity(x)')}", {}, "index 8 is"),
}


@pytest.mark.parametrize("name", CERTAIN)
def test_certainly_out_of_range(name):
    body, options, words = CERTAIN[name]
    ((severity, message),) = verdict(model_of(body), **options)
    assert severity == "error"
    assert words in message


def test_only_the_smallest_shapes_give_a_warning():
    ((severity, message),) = verdict(model_of("out = Gather(x, #[3])"), **PROFILE)
    assert severity == "warning"
    assert message == "index 3 is outside [-1, 1) on axis 0 of node_out at the profile's min shapes"


UNKNOWN = {
    "input": ("out = Gather(table, i)", {}, "values of input `i`"),
    "overlap": ("out = Gather(table, i)", {"val_range": {"i": [0, 8]}}, "values of input `i`"),
    "NaN passes Clip": (CLIPPED, {}, "values of input `x`"),
    "sum overflows": (
        "p = Max(i, #0)  q = Add(p, #1)  r = Max(q, q)  at = Min(r, #7)  out = Gather(table, at)",
        {},
        "`i`",
    ),
    "cast overflows": (
        "c = Cast<to=6>(i)  w = Cast<to=7>(c)  at = Min(w, #7)  out = Gather(table, at)",
        {"val_range": {"i": [0, 2**31]}},
        "`i`",
    ),
    "maximum of nothing": ("at = ReduceMax(i)  out = Gather(table, at)", {"val_range": {"i": [0, 7]}}, "`i`"),
    "a bad gather reads zero": (
        "g = Gather(i, #[0])  at = Sub(g, #20)  out = Gather(table, at)",
        {"val_range": {"i": [20, 27]}},
        "`i`",
    ),
    "length of a mask": (
        "z = NonZero(x)  c = Size(z)  at = Range(#0, c, #1)  out = Gather(table, at)",
        {},
        "`x`",
    ),
    "no profile": ("at = Range(#0, n, #1)  out = Gather(table, at)", {}, "shape of input `x`"),
    "one branch": (
        f"at = {branched('flag', 'Mod(i, #8)', 'Mod(i, #9)')}  out = Gather(table, at)",
        {},
        "`i`",
    ),
    "growing total": (looped("n", "#0", "read = Gather(table, at)  next = Add(at, #1)"), {}, "input `x`"),
    "loop may end early": (
        looped("#9", "#0", "read = Gather(table, t)  next = Identity(at)", "Less(t, #7)"),
        {},
        "could not be proved",
    ),
    "branch may guard it": (
        f"short = Less(n, #9)  at = Range(#0, n, #1)  "
        f"out = {branched('short', 'Gather(table, at)', 'Identity(x)')}",
        PROFILE,
        "shape of input `x`",
    ),
}


@pytest.mark.parametrize("name", UNKNOWN)
def test_unknown(name):
    body, options, words = UNKNOWN[name]
    ((severity, message),) = verdict(model_of(body), **options)
    assert severity == "note"
    assert words in message


def test_sites_that_one_input_decides_share_a_note_and_shape_gathers_have_none():
    layers = "  ".join(f"d{k} = Gather(sx, #0)  g{k} = Gather(table, i)" for k in range(200))
    report = trtscatter.check(model_of(f"{layers}  out = Gather(table, j)"), target="rtx", build=False)
    assert [f.message for f in report.findings if f.code == "TS206"] == [
        "whether the indices of 200 nodes are in range depends on the values of input `i`",
        "whether the index of node_out is in range depends on the values of input `j`",
    ]


@pytest.mark.parametrize(
    ("starts", "expected"), [([0, 5], []), ([0, 6], ["note"]), ([-1, 5], ["note"]), ([6, 6], ["error"])]
)
def test_a_cache_must_hold_the_whole_update(starts, expected):
    found = verdict(cache(), val_range={"at": starts}, min_shapes={"new": [2, 2, 3, 4]})
    assert [severity for severity, _ in found] == expected


def test_the_guard_is_dropped_only_where_the_range_is_proved():
    body = """at = Mod(i, #{})  v = Cast<to=1>(at)  out = ScatterElements<reduction="add">(table, at, v)"""
    proved, guarded = (
        trtscatter.fix(model_of(body.format(m)), target="rtx", verify=False, unchecked=True).fixed_model
        for m in (8, 9)
    )
    assert (count_nodes(proved, "Less"), count_nodes(guarded, "Less")) == (0, 1)


DISTINCT = {
    "shifted and scaled": "r = Range(#0, n, #1)  d = Mul(r, #2)  at = Add(d, #1)",
    "non-zero": "z = NonZero(x)  at = Reshape(z, #[-1])",
    "permuted": "v, order = TopK(x, sx)  r = Range(#0, n, #1)  at = Gather(r, order)",
    "apart": "r = Range(#0, n, #1)  d = Add(r, n)  at = Concat<axis=0>(d, r)",
    "rising": "ones = Expand(#1, sx)  at = CumSum(ones, #0)",
}
REPEATING = {
    "halved": "r = Range(#0, n, #1)  at = Div(r, #2)",
    "times zero": "r = Range(#0, n, #1)  at = Mul(r, b)",
    "twice": "r = Range(#0, n, #1)  at = Concat<axis=0>(r, r)",
    "both signs": "r = Range(#0, n, #1)  at = Sub(r, #2)",
    "narrowed": "r = Range(#0, n, #1)  c = Cast<to=2>(r)  at = Cast<to=7>(c)",
}


@pytest.mark.parametrize("name", DISTINCT | REPEATING)
def test_distinctness(name):
    model = model_of(f"{(DISTINCT | REPEATING)[name]}  w = Cast<to=1>(at)  out = ScatterElements(x, at, w)")
    findings = trtscatter.check(model, target="10.7", build=False, harden=True).findings
    assert any(finding.code == "TS202" for finding in findings) == (name in REPEATING)
