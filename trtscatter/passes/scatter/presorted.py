"""An index that is proved or stated to be sorted: only find where each bin starts."""

from trtscatter.analysis.index_traits import is_sorted
from trtscatter.ir import dims
from trtscatter.passes.scatter.lowering import Job
from trtscatter.passes.scatter.rows import Rows, index_of
from trtscatter.passes.scatter.runs import Runs, ascending_cost, by_runs, has_room_for_bins, runs_of_ascending
from trtscatter.primitives.search import searchable


def _cost(job: Job) -> tuple[float, int] | None:
    if not is_sorted(job.scatter.site) or not has_room_for_bins(job):
        return None
    layout = job.scatter.layout
    return ascending_cost(layout, job.scatter.coordinate.may_wrap), dims.largest(layout.writes)


def _runs(job: Job, rows: Rows) -> Runs:
    b, scatter = job.builder, job.scatter
    index = searchable(b, index_of(b, scatter), rows.layout.writes)
    return runs_of_ascending(b, index, rows.layout, scatter.coordinate.may_wrap)


PRESORTED = by_runs("presorted", "reduce each bin of an index that is already sorted", _cost, _runs)
