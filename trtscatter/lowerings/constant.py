"""Constant indices with duplicates: sort them now, so that the engine only gathers and combines."""

import numpy as np
import onnx_ir as ir

from trtscatter.graph import dims
from trtscatter.graph.builder import INT32, Builder
from trtscatter.lowerings.lowering import KERNEL_LAUNCH, NATIVE, Job, Lowering, typical
from trtscatter.lowerings.rows import Rows, keys_of, layout_of, reduce_rows
from trtscatter.lowerings.segments import Segments, reduce_segments

# The tables go into the file, and have an entry for each bin.
_MAX_TABLE = 1 << 22


def _cost(job: Job) -> float | None:
    layout = layout_of(job.scatter)
    keys = job.builder.constant_of(keys_of(job.builder, job.scatter))
    if (
        keys is None
        or not keys.size
        or not isinstance(layout.bins, int)
        or len(keys) * layout.bins > _MAX_TABLE
    ):
        return None
    steps = 0 if job.scatter.reduction == "none" else _steps(_counts(keys, layout.bins))
    return (1 + steps) * (KERNEL_LAUNCH + 3 * keys.size * typical(layout.width))


def _emit(job: Job) -> ir.Value:
    b, scatter = job.builder, job.scatter
    return reduce_rows(
        b, scatter, lambda rows: reduce_segments(b, rows, _segments(b, rows), scatter.reduction)
    )


def _segments(b: Builder, rows: Rows) -> Segments:
    keys, bins = b.constant_of(rows.keys), dims.largest(rows.layout.bins)
    assert keys is not None
    order = np.argsort(keys, axis=1, kind="stable")
    counts = _counts(keys, bins)
    ends = np.cumsum(counts, axis=1)
    ranks = np.arange(keys.shape[1]) - np.take_along_axis(ends - counts, np.sort(keys, axis=1), axis=1)
    tables = [b.constant(table, INT32) for table in (order, ranks, ends[:, :bins], counts[:, :bins])]
    return Segments(tables[0], tables[1], tables[2], tables[3], _steps(counts))


def _counts(keys: np.ndarray, bins: int) -> np.ndarray:
    """Rows in each bin of each group; the last column counts the dropped ones."""
    flat = keys + np.arange(len(keys))[:, None] * (bins + 1)
    return np.bincount(flat.ravel(), minlength=len(keys) * (bins + 1)).reshape(len(keys), bins + 1)


def _steps(counts: np.ndarray) -> int:
    return (int(counts[:, :-1].max(initial=1)) - 1).bit_length()


CONSTANT = Lowering(
    name="constant",
    summary="gather in a precomputed order and combine",
    strategies=NATIVE,
    cost=_cost,
    emit=_emit,
)
