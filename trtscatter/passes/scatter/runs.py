"""Reducing a scatter's rows once those of each bin are known to form a run."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import onnx_ir as ir

from trtscatter.analysis.extremes import largest_attained
from trtscatter.emit.builder import Builder
from trtscatter.ir import dims
from trtscatter.passes.scatter.lowering import Job, Lowering
from trtscatter.passes.scatter.normal_form import Layout
from trtscatter.passes.scatter.row_sources import by_bin, row_source
from trtscatter.passes.scatter.rows import Reduced, Rows, reduce_rows, uniform_update
from trtscatter.primitives.blocks import stored, within_profile
from trtscatter.primitives.cost import KERNEL_LAUNCH, typical
from trtscatter.primitives.search import search_cost, search_sorted, taken
from trtscatter.primitives.segments import Segments, reduce_segments, segments_cost, segments_of_keys

_MAX_OFFSETS = dims.MAX_SIZE


@dataclass(frozen=True)
class Runs:
    # One segment for each bin, unless `slots` is set.
    segments: Segments
    # (groups, writes) int32: the write at each position of the segments. None if they are in order.
    order: ir.Value | None = None
    # (groups, bins) int32: each bin's segment, where only the bins that are written have one of their own.
    slots: ir.Value | None = None


def has_room_for_bins(job: Job) -> bool:
    """Return whether int32 can number two segments for each bin of each group."""
    layout = job.scatter.layout
    return (largest_attained(layout.groups * (2 * layout.bins + 1), job.builder.facts) or 0) <= _MAX_OFFSETS


def runs_of_ascending(b: Builder, index: ir.Value, layout: Layout, may_be_negative: bool) -> Runs:
    """Find each bin's run in a sorted, unguarded `index` (groups, writes). A bad value is in no segment."""
    first = -layout.bins if may_be_negative else 0
    segments = segments_of_keys(b, index, layout.groups, layout.writes, layout.bins - first, first)
    return _merged(b, segments.offsets, layout) if may_be_negative else Runs(segments)


def ascending_cost(layout: Layout, may_be_negative: bool) -> float:
    writes, bins = layout.groups * layout.writes, layout.groups * layout.bins
    if not may_be_negative:
        return search_cost(layout.writes, bins)
    return search_cost(layout.writes, 2 * bins) + search_cost(layout.bins, writes) + 3 * KERNEL_LAUNCH


def runs_of_written_bins(b: Builder, keys: ir.Value, layout: Layout) -> Runs:
    """Find the runs of the ascending `keys` with segments for only the bins that are written.

    Each run is the segment numbered by its first position. All other bins share the last, empty segment.
    """
    rows = layout.groups, layout.writes
    segments = segments_of_keys(b, search_sorted(b, keys, *rows, keys), *rows, layout.writes + 1)
    shape = layout.groups, layout.bins
    bins = within_profile(b, b.expand(b.arange(layout.bins), shape), shape, 1)
    start, end = (search_sorted(b, keys, *rows, bins, right=right) for right in (False, True))
    return Runs(segments, slots=b.op("Where", b.op("Less", start, end), start, layout.writes))


def by_runs(
    name: str,
    summary: str,
    cost: Callable[[Job], tuple[float, int] | None],
    find: Callable[[Job, Rows], Runs],
) -> Lowering:
    """Make a lowering from `find`, which finds the runs. `cost` returns its cost and the longest run."""

    def total(job: Job) -> float | None:
        if (found := cost(job)) is None:
            return None
        finding, longest = found
        return finding / job.sharers + _cost(job, longest)

    def emit(job: Job) -> ir.Value:
        return reduce_rows(job.builder, job.scatter, lambda rows: _reduced(job, rows, find(job, rows)))

    return Lowering(name=name, summary=summary, cost=total, emit=emit)


def _cost(job: Job, longest: int) -> float:
    layout = job.scatter.layout
    count, length = layout.groups * layout.bins, layout.groups * layout.writes
    if uniform_update(job.scatter) is not None:
        return KERNEL_LAUNCH + typical(count * layout.width)
    return segments_cost(count, length, layout.width, longest, job.scatter.reduction)


def _merged(b: Builder, starts: ir.Value, layout: Layout) -> Runs:
    """Merge each bin's two runs: first that of its negative index, then that of its non-negative one.

    `starts` holds where each index value from -bins to bins starts.
    """
    groups, bins, writes = layout.groups, layout.bins, layout.writes
    negative, plain = b.slice(starts, 1, 0, bins + 1), b.slice(starts, 1, bins)
    origin = b.op("Add", b.slice(negative, 1, 0, 1), b.slice(plain, 1, 0, 1))
    offsets = stored(b, b.op("Sub", b.op("Add", negative, plain), origin), 1)
    positions = b.expand(b.arange(writes), (groups, writes))
    next_bin = search_sorted(b, offsets, groups, bins + 1, positions, right=True)
    # To find a write's sorted position, subtract the writes of the other sign that the merge puts before it.
    shifted = b.op("Add", positions, origin)
    negatives_end = taken(b, negative, groups, bins + 1, b.op("Min", next_bin, bins))
    if_negative = b.op("Sub", shifted, taken(b, plain, groups, bins + 1, b.op("Sub", next_bin, 1)))
    if_plain = b.op("Sub", shifted, negatives_end)
    order = b.op("Where", b.op("Less", if_negative, negatives_end), if_negative, if_plain)
    segments = Segments(offsets, groups, bins, writes, dims.largest(writes))
    return Runs(segments, stored(b, b.op("Min", order, writes - 1), 1))


def _reduced(job: Job, rows: Rows, runs: Runs) -> Reduced:
    b, scatter = job.builder, job.scatter
    reduction = scatter.combiner
    counts = _at_slots(b, runs, b.unsqueeze(runs.segments.sizes(b), 2), replace(rows.layout, width=1))
    if (update := uniform_update(scatter)) is not None:
        dtype = b.dtype(rows.updates)
        values = b.constant(update, dtype)
        return Reduced(b.op("Mul", b.cast(counts, dtype), values) if reduction == "add" else values, counts)
    values = _at_slots(b, runs, _each_run(job, rows, runs, reduction), rows.layout)
    return Reduced(values, counts if scatter.needs_counts or reduction == "none" else None)


def _each_run(job: Job, rows: Rows, runs: Runs, reduction: str) -> ir.Value:
    """Reduce the rows of each run, giving (groups, runs, width)."""
    b, layout, source = job.builder, rows.layout, row_source(job, rows)
    if (order := runs.order) is not None:
        if layout.groups != 1:
            order = b.op("Add", order, b.unsqueeze(b.op("Mul", b.arange(layout.groups), layout.writes), 1))
        flat, read = b.reshape(order, (layout.groups * layout.writes,)), source.read
        source = replace(source, read=lambda at: read(b.op("Gather", flat, at)))
    values = reduce_segments(b, runs.segments, source, reduction)
    return by_bin(b, values, source, replace(layout, bins=runs.segments.count))


def _at_slots(b: Builder, runs: Runs, values: ir.Value, layout: Layout) -> ir.Value:
    if runs.slots is None:
        return values
    slots = b.expand(b.unsqueeze(runs.slots, 2), (layout.groups, layout.bins, layout.width))
    return b.op("GatherElements", values, slots, axis=1)
