"""Any indices: sort them, find where each bin starts, and reduce its rows through the permutation."""

from dataclasses import replace

from trtscatter.ir import dims
from trtscatter.passes.scatter.lowering import Job, Lowering
from trtscatter.passes.scatter.rows import Rows
from trtscatter.passes.scatter.runs import (
    Runs,
    has_room_for_bins,
    reduce_runs,
    runs_cost,
    runs_of_ascending,
    runs_of_written_bins,
)
from trtscatter.primitives.search import search_cost, taken
from trtscatter.primitives.sort import SortKey, sort_cost, stable_order


def _cost(job: Job) -> float:
    layout = job.scatter.layout
    sorting = sort_cost(dims.largest(layout.bins), layout.groups, layout.writes, job.builder.target)
    searching = search_cost(layout.writes, layout.groups * layout.bins)
    return (sorting + searching) / job.sharers + runs_cost(job, dims.largest(layout.writes))


def _runs(job: Job, rows: Rows) -> Runs:
    b, layout = job.builder, rows.layout
    key = SortKey(rows.keys, dims.largest(layout.bins))
    order = stable_order(b, [key], layout.groups, layout.writes)
    ascending = taken(b, rows.keys, layout.groups, layout.writes, order)
    if not has_room_for_bins(job):
        return replace(runs_of_written_bins(b, ascending, layout), order=order)
    return replace(runs_of_ascending(b, ascending, layout, may_be_negative=False), order=order)


SORT = Lowering(
    name="sort",
    summary="sort the indices and reduce each bin",
    cost=_cost,
    emit=lambda job: reduce_runs(job, lambda rows: _runs(job, rows)),
)
