"""Our SegmentReduce on selected rows and offsets, against NumPy."""

import numpy as np
import pytest

import trtscatter
from tests.support.graphs import parse
from tests.support.judges import run_strictly


@pytest.mark.parametrize("kept", [[1, 1, 1, 1, 1], [1, 0, 1, 0, 1], [0, 1, 0, 0, 0]])
def test_selected_rows_and_offsets(kept):
    model = parse(
        """g (float[9,2] x, bool[9] mask, int32[5] edges, bool[5] keep) => (float[k,2] out) {
        rows = Compress<axis=0>(x, mask)  offsets = Compress<axis=0>(edges, keep)
        out = trtscatter.SegmentReduce<reduction="add">(rows, offsets) }""",
        imports=', "trtscatter": 1',
    )
    fixed = trtscatter.fix(model, target="rtx", pad_outputs=True, verify=False).fixed_model
    x, mask = np.arange(18, dtype=np.float32).reshape(9, 2), np.arange(9) % 4 > 0
    edges, keep = np.int32([0, 2, 2, 5, 6]), np.array(kept, bool)
    sums, count = run_strictly(fixed, {"x": x, "mask": mask, "edges": edges, "keep": keep})
    totals = np.concatenate([np.zeros((1, 2)), x[mask].cumsum(0)])
    np.testing.assert_array_equal(sums[:count], np.diff(totals[edges[keep]], axis=0))
