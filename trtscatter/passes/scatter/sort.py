"""Any indices: sort them, find where each bin starts, and reduce its rows through the permutation."""

from dataclasses import replace

import onnx_ir as ir

from trtscatter.analysis.index_traits import index_source
from trtscatter.ir import dims
from trtscatter.passes.scatter.lowering import Job
from trtscatter.passes.scatter.rows import Rows
from trtscatter.passes.scatter.runs import (
    Runs,
    by_runs,
    has_room_for_bins,
    runs_of_written_bins,
)
from trtscatter.primitives.barriers import IN_BLOCKS, cheap_to_repeat
from trtscatter.primitives.search import search_cost, taken
from trtscatter.primitives.segments import segments_of_guarded_keys
from trtscatter.primitives.sort import SortKey, sort_cost, stable_order

# In the metadata of the node that gives the permutation, so that whoever builds the file later can tell.
_SORTS_INDEX = "trtscatter.sorts_index"


def sorts_index(node: ir.Node) -> bool:
    """Return whether the node ends the sort of an index, which --sorted-inputs could spare."""
    return _SORTS_INDEX in node.metadata_props


def _cost(job: Job) -> tuple[float, int]:
    layout = job.scatter.layout
    cost = search_cost(layout.writes, layout.groups * layout.bins)
    if _known_order(job) is None:
        cost += sort_cost(dims.largest(layout.bins), layout.groups, layout.writes, job.builder.target)
    return cost, dims.largest(layout.writes)


def _known_order(job: Job) -> ir.Value | None:
    """Return the permutation that sorts the index, if what made the index has it, as Unique does."""
    site, layout = job.scatter.site, job.scatter.layout
    if site.index is None or site.form == "cache" or len(site.coordinates) > 1 or layout.groups != 1:
        return None
    source = index_source(site)
    return job.builder.sorted_by.get(source) if site.facts[source].shape == (layout.writes,) else None


def _runs(job: Job, rows: Rows) -> Runs:
    b, layout = job.builder, rows.layout
    keys = cheap_to_repeat(b, rows.keys, 1, IN_BLOCKS)
    if (order := _known_order(job)) is None:
        key = SortKey(keys, dims.largest(layout.bins))
        order = stable_order(b, [key], layout.groups, layout.writes)
        if (maker := order.producer()) is not None:
            maker.metadata_props[_SORTS_INDEX] = "1"
    ascending = taken(b, keys, layout.groups, layout.writes, order)
    if not has_room_for_bins(job):
        return replace(runs_of_written_bins(b, ascending, layout), order=order)
    return Runs(segments_of_guarded_keys(b, ascending, layout.groups, layout.writes, layout.bins), order)


SORT = by_runs("sort", "sort the indices and reduce each bin", _cost, _runs)
