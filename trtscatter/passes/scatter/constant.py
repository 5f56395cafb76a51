"""Constant indices with duplicates: sort them now, so that the engine only gathers and combines."""

from dataclasses import replace

import numpy as np

from trtscatter.analysis.index_traits import constant_index
from trtscatter.emit.builder import INT32
from trtscatter.ir import dims
from trtscatter.passes.scatter import guard
from trtscatter.passes.scatter.lowering import Job
from trtscatter.passes.scatter.normal_form import Layout
from trtscatter.passes.scatter.rows import Rows, index_of
from trtscatter.passes.scatter.runs import Runs, ascending_cost, by_runs, has_room_for_bins, runs_of_ascending
from trtscatter.primitives.search import taken
from trtscatter.primitives.segments import Segments

# With more bins than this, the engine searches for their starts, and the file does not hold them.
_MAX_TABLE = 1 << 22


def _cost(job: Job) -> tuple[float, int] | None:
    if not has_room_for_bins(job) or (index := known_index(job)) is None:
        return None
    layout = job.scatter.layout
    # Merging the runs of a negative and a non-negative index loses which write to the bin came last.
    if index.min() < 0 and job.scatter.reduction == "none":
        return None
    searching = 0 if _has_table(layout) else ascending_cost(layout, bool(index.min() < 0))
    return searching, _longest_run(np.sort(index), layout)


def _runs(job: Job, rows: Rows) -> Runs:
    b, layout, index = job.builder, rows.layout, known_index(job)
    assert index is not None
    order, ascending = np.argsort(index, kind="stable"), np.sort(index)
    if _has_table(layout):
        starts = [np.searchsorted(row, np.arange(dims.largest(layout.bins) + 1)) for row in ascending]
        runs = Runs(Segments(b.constant(starts, INT32), layout.groups, layout.bins, layout.writes, 0))
    else:
        narrow = b.constant(ascending.astype(np.int64).clip(-dims.MAX_SIZE - 1, dims.MAX_SIZE), INT32)
        runs = runs_of_ascending(b, narrow, layout, may_be_negative=bool(index.min() < 0))
    runs = replace(runs, segments=replace(runs.segments, longest=_longest_run(ascending, layout)))
    if np.array_equal(index, ascending):
        return runs
    writes = b.constant(order, INT32)
    if runs.order is not None:
        writes = taken(b, writes, layout.groups, layout.writes, runs.order)
    return replace(runs, order=writes)


def known_index(job: Job) -> np.ndarray | None:
    """Return a constant index as (groups, writes), else None. With static bins it is wrapped and guarded."""
    b, scatter = job.builder, job.scatter
    if b.constant_of(scatter.index) is None and dims.is_static(scatter.index_shape):
        array = constant_index(scatter.site) if len(scatter.site.coordinates) == 1 else None
        if array is not None and array.size == dims.product(scatter.index_shape):
            scatter = replace(
                scatter, index=b.constant(array.reshape([*map(dims.largest, scatter.index_shape)]))
            )
    index = index_of(b, scatter)
    found = b.constant_of(
        guard.keys(b, index, scatter.coordinate) if isinstance(scatter.bins, int) else index
    )
    return found if found is not None and found.size else None


def _has_table(layout: Layout) -> bool:
    return isinstance(layout.bins, int) and dims.at_most(layout.groups * layout.bins, _MAX_TABLE)


def _longest_run(ascending: np.ndarray, layout: Layout) -> int:
    positions = np.arange(ascending.shape[1])
    is_first = np.insert(ascending[:, 1:] != ascending[:, :-1], 0, True, axis=1)
    ranks = positions - np.maximum.accumulate(positions * is_first, axis=1)
    longest = int(ranks[ascending < dims.largest(layout.bins)].max(initial=0)) + 1
    # A bin may take a negative index's run too.
    return 2 * longest if ascending.min() < 0 else longest


CONSTANT = by_runs("constant", "gather in a precomputed order and combine", _cost, _runs)
