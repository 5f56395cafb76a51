"""Models with sites inside If, Loop and Scan, and what each site sees in plain NumPy."""

import numpy as np

from tests.support.graphs import parse

# A gather at the top; in each of 3 trips a sum and, by `flag`, an overwrite or an ND gather.
NESTED = parse("""g (float[6] data, int64[4] top, int64[3,4] rows, bool flag)
        => (float[4] first, float[6] out, float[3,4] each) {
    first = Gather(data, top)
    trips = Constant<value=int64{3}>()  go = Constant<value=bool{1}>()  one = Constant<value=int64[1]{1}>()
    out, each = Loop(trips, go, data)<body=step(int64 i, bool going, float[6] state)
            => (bool on, float[6] next, float[4] row_out) {
        on = Identity(going)
        row = Gather(rows, i)
        summed = ScatterElements<reduction="add">(state, row, first)
        next, row_out = If(flag)<
            then_branch=a() => (float[6] written, float[4] same) {
                written = ScatterElements(summed, row, first)  same = Identity(first) },
            else_branch=b() => (float[6] kept, float[4] read) {
                kept = Identity(summed)  points = Unsqueeze(row, one)  read = GatherND(summed, points) }>
    }>
}""")

SCAN = parse("""g (float[6] data, int64[3,2] rows) => (float[2] total, float[3,2] each) {
    zero = Constant<value=float[2]{0, 0}>()
    total, each = Scan(zero, rows)<num_scan_inputs=1, body=step(float[2] before, int64[2] row)
        => (float[2] after, float[2] read) { read = Gather(data, row)  after = Add(before, read) }>
}""")

GOOD_ROWS = [[0, 1, 2, 3], [5, -2, 1, 0], [2, 3, 4, 5]]
BAD_ROWS = [[0, 1, 2, 3], [5, 4, 6, 0], [-7, 3, 2**32, 5]]


def nested_inputs(top=(0, 1, 2, 3), rows=GOOD_ROWS, flag=True):
    return {
        "data": np.arange(1, 7, dtype="f"),
        "top": np.array(top),
        "rows": np.array(rows),
        "flag": np.array(flag),
    }


def cache(mode="linear", starts=True):
    index = ", at" if starts else ""
    return parse(
        f"""g (float[2,2,8,4] past, float[2,2,n,4] new, int64[2] at) => (float[2,2,8,4] out)
        {{ out = TensorScatter<mode="{mode}">(past, new{index}) }}""",
        24,
    )


def cache_inputs(*starts, length=3):
    return {
        "past": np.zeros((2, 2, 8, 4), "f"),
        "new": np.ones((2, 2, length, 4), "f"),
        "at": np.array(starts),
    }
