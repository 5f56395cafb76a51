"""Any indices: sort them, find where each bin starts, and reduce its rows through the permutation."""

from dataclasses import replace

import onnx_ir as ir

from trtscatter.ir import dims
from trtscatter.passes.scatter.lowering import Job
from trtscatter.passes.scatter.rows import Rows
from trtscatter.passes.scatter.runs import (
    Runs,
    by_runs,
    has_room_for_bins,
    runs_of_ascending,
    runs_of_written_bins,
)
from trtscatter.primitives.search import search_cost, taken
from trtscatter.primitives.sort import SortKey, sort_cost, stable_order

# In the metadata of the node that gives the permutation, so that whoever builds the file later can tell.
_SORTS_INDEX = "trtscatter.sorts_index"


def sorts_index(node: ir.Node) -> bool:
    """Return whether the node ends the sort of an index, which --sorted-inputs could spare."""
    return _SORTS_INDEX in node.metadata_props


def _cost(job: Job) -> tuple[float, int]:
    layout = job.scatter.layout
    sorting = sort_cost(dims.largest(layout.bins), layout.groups, layout.writes, job.builder.target)
    return sorting + search_cost(layout.writes, layout.groups * layout.bins), dims.largest(layout.writes)


def _runs(job: Job, rows: Rows) -> Runs:
    b, layout = job.builder, rows.layout
    key = SortKey(rows.keys, dims.largest(layout.bins))
    order = stable_order(b, [key], layout.groups, layout.writes)
    if (maker := order.producer()) is not None:
        maker.metadata_props[_SORTS_INDEX] = "1"
    ascending = taken(b, rows.keys, layout.groups, layout.writes, order)
    if not has_room_for_bins(job):
        return replace(runs_of_written_bins(b, ascending, layout), order=order)
    return replace(runs_of_ascending(b, ascending, layout, may_be_negative=False), order=order)


SORT = by_runs("sort", "sort the indices and reduce each bin", _cost, _runs)
