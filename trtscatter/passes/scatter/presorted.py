"""An index that is proved or stated to be sorted: only find where each bin starts."""

import onnx_ir as ir

from trtscatter.analysis.index_traits import is_sorted
from trtscatter.ir import dims
from trtscatter.passes.scatter.lowering import Job, Lowering
from trtscatter.passes.scatter.rows import index_of
from trtscatter.passes.scatter.runs import (
    ascending_cost,
    has_room_for_bins,
    reduce_runs,
    runs_cost,
    runs_of_ascending,
)


def _cost(job: Job) -> float | None:
    if not is_sorted(job.scatter.site) or not has_room_for_bins(job):
        return None
    layout = job.scatter.layout
    searching = ascending_cost(layout, job.scatter.coordinate.may_be_negative)
    return searching / job.sharers + runs_cost(job, dims.largest(layout.writes))


def _emit(job: Job) -> ir.Value:
    b, scatter = job.builder, job.scatter
    index, may_be_negative = index_of(b, scatter), scatter.coordinate.may_be_negative
    return reduce_runs(job, lambda rows: runs_of_ascending(b, index, rows.layout, may_be_negative))


PRESORTED = Lowering(
    name="presorted",
    summary="reduce each bin of an index that is already sorted",
    cost=_cost,
    emit=_emit,
)
