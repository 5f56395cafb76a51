"""Random chains of operations on selected rows equal NumPy, at any count and with NaN in the other rows."""

import numpy as np
import pytest

import trtscatter
from tests.support.graphs import count_nodes, parse
from tests.support.judges import run_onnxruntime, run_strictly
from tests.support.oracle import assert_close

CONSTANTS = """int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] second = {1},
    int64[1] two = {2},
    int64[1] last = {-1}, int64[1] end = {9223372036854775807}, int64[1] start = {-9223372036854775807},
    int64[2] pairs = {-1, 2}, int64[2] wide = {2, -1}, int64[2] twice = {2, 1}, int64[2] thrice = {1, 3},
    int64[4] pads = {1, 0, 2, 0}, float limit = {0.1}, float[1,2] row = {0.5, -1.5}"""

# Each maps rows of two values to rows of two values: `@` is the input, `#` the output, `$` a scratch name.
STEPS = [
    ("# = Cos(@)", np.cos),
    ("# = Add(@, row)", lambda v: v + np.float32([0.5, -1.5])),
    ("# = Slice(@, second, end, first)", lambda v: v[1:]),
    ("# = Slice(@, first, last, first)", lambda v: v[:-1]),
    ("# = Slice(@, first, two, first)", lambda v: v[:2]),
    ("# = Slice(@, last, end, first)", lambda v: v[-1:]),
    ("# = Slice(@, second, end, first, two)", lambda v: v[1::2]),
    ("# = Slice(@, last, start, first, last)", lambda v: v[::-1]),
    ("# = Concat<axis=0>(@, row, @)", lambda v: np.concatenate([v, np.float32([[0.5, -1.5]]), v])),
    ("# = Concat<axis=0>(row, @)", lambda v: np.concatenate([np.float32([[0.5, -1.5]]), v])),
    ("$ = Transpose(@)  # = Reshape($, pairs)", lambda v: v.T.reshape(-1, 2)),
    ("$ = Reshape(@, wide)  # = Transpose($)", lambda v: v.reshape(2, -1).T),
    ("$ = Tile(@, thrice)  # = Reshape($, pairs)", lambda v: np.tile(v, (1, 3)).reshape(-1, 2)),
    ("# = Tile(@, twice)", lambda v: np.tile(v, (2, 1))),
    ("# = Pad(@, pads)", lambda v: np.pad(v, ((1, 2), (0, 0)))),
    ("# = CumSum(@, zero)", lambda v: v.cumsum(0)),
    ("# = CumSum<reverse=1>(@, zero)", lambda v: v[::-1].cumsum(0)[::-1]),
    ("$ = ReduceSum(@, first)  # = Sub(@, $)", lambda v: v - v.sum(0)),
    ("$ = Sin(@)  # = Softmax<axis=0>($)", lambda v: np.exp(np.sin(v)) / np.exp(np.sin(v)).sum(0)),
    (
        "$ = Gather<axis=1>(@, zero)  $m = Greater($, limit)  # = Compress<axis=0>(@, $m)",
        lambda v: v[v[:, 0] > np.float32(0.1)],
    ),
    (
        "$ = Slice(@, second, end, first)  $b = Slice(@, first, last, first)  # = Sub($, $b)",
        lambda v: v[1:] - v[:-1],
    ),
]


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.one_in(5)
def test_a_chain_equals_numpy(seed):
    rng = np.random.default_rng(seed)
    steps = [STEPS[choice] for choice in rng.integers(len(STEPS), size=rng.integers(1, 5))]
    body = "  ".join(
        text.replace("@", f"v{i}").replace("#", f"v{i + 1}").replace("$", f"t{i}")
        for i, (text, _) in enumerate(steps)
    )
    rows = "n" if seed % 2 else 7
    # The running sum makes the result depend on the order of the rows.
    model = parse(f"""g (float[{rows},2] x, bool[{rows}] mask) => (float[2] out) <{CONSTANTS}> {{
        at = NonZero(mask)  points = Transpose(at)  v0 = GatherND(x, points)  {body}
        sums = CumSum(v{len(steps)}, zero)  out = ReduceSum<keepdims=0>(sums, first) }}""")
    report = trtscatter.fix(model, target="rtx", verify=False)
    assert report.ok, (body, report.findings)
    assert count_nodes(report.fixed_model, "NonZero") + count_nodes(report.fixed_model, "Compress") == 0
    for size, density in [(7, 0), (7, 0.2), (7, 0.6), (7, 1), *([(0, 1), (1, 1), (12, 0.5)] * (seed % 2))]:
        x, mask = rng.normal(size=(size, 2)).astype(np.float32), rng.random(size) < density
        x[~mask] = np.nan
        expected = x[mask]
        for _, function in steps:
            expected = function(expected)
        for run in (run_onnxruntime, run_strictly) if size else (run_onnxruntime,):
            (actual,) = run(report.fixed_model, {"x": x, "mask": mask})
            assert_close(actual, expected.cumsum(0).sum(0), f"{body} with {mask}")
