"""Any indices: a stable radix sort, then a segmented scan. O(n log n) work and O(n + bins) memory."""

import onnx_ir as ir

from trtscatter.graph import dims
from trtscatter.graph.builder import INT32, Builder
from trtscatter.graph.dims import Dim
from trtscatter.lowerings.lowering import KERNEL_LAUNCH, NATIVE, Job, Lowering, typical
from trtscatter.lowerings.prefix_sum import prefix_sum
from trtscatter.lowerings.rows import Layout, Reduced, Rows, layout_of, reduce_rows
from trtscatter.lowerings.segments import Segments, reduce_segments
from trtscatter.target import Target

_ALL_BITS = dims.MAX_SIZE.bit_length()


def _bits(size: Dim) -> int:
    return dims.largest(size).bit_length()


def _cost(job: Job) -> float:
    layout = layout_of(job.scatter)
    keys = typical(layout.groups * layout.writes)
    steps = 0 if job.scatter.reduction == "none" else _bits(layout.writes - 1)
    sorting = (_bits(layout.bins) + 1) * (4 * KERNEL_LAUNCH + 12 * keys)
    return sorting + (steps + 1) * (KERNEL_LAUNCH + 3 * keys * typical(layout.width))


def _emit(job: Job) -> ir.Value:
    b, scatter = job.builder, job.scatter

    def reduce(rows: Rows) -> Reduced:
        padded = rows.padded(b)
        segments = _segments(b, padded.keys, padded.layout, job.settings.target)
        return reduce_segments(b, padded, segments, scatter.reduction)

    return reduce_rows(b, scatter, reduce)


def _segments(b: Builder, keys: ir.Value, layout: Layout, target: Target) -> Segments:
    """The last key of each group must be `layout.bins`."""
    groups, bins, length = layout.groups, layout.bins, layout.writes
    steps = _bits(length - 2)
    keys = _refusing_more_than(b, keys, groups, length, (1 << steps) + 1)
    positions = b.expand(b.arange(length), (groups, length))
    keys, order = _sorted(b, keys, positions, layout, target)
    changes = b.op("Not", b.op("Equal", b.slice(keys, 1, 1), b.slice(keys, 1, 0, length - 1)))
    edge = b.full((groups, 1), 1, ir.DataType.BOOL)
    # Positions that start or end no bin each write to a spare slot of their own, past the bins.
    spare = b.op("Add", positions, bins + 1)
    table = b.full((groups, bins + 1 + length), 0, INT32)

    def note(is_boundary: ir.Value, values: ir.Value) -> ir.Value:
        return b.op("ScatterElements", table, b.op("Where", is_boundary, keys, spare), values, axis=1)

    starts = note(b.op("Concat", edge, changes, axis=1), positions)
    ends = b.slice(note(b.op("Concat", changes, edge, axis=1), b.op("Add", positions, 1)), 1, 0, bins)
    ranks = b.op("Sub", positions, b.op("GatherElements", starts, keys, axis=1))
    counts = _refusing_more_than(
        b, b.op("Sub", ends, b.slice(starts, 1, 0, bins)), groups, bins, (1 << _bits(bins)) - 1
    )
    return Segments(order, ranks, ends, counts, steps)


def _sorted(
    b: Builder, keys: ir.Value, positions: ir.Value, layout: Layout, target: Target
) -> tuple[ir.Value, ir.Value]:
    """Each pass moves the keys with a clear bit before those with a set one. No two share a destination."""
    order, length = positions, layout.writes
    for shift in range(_bits(layout.bins)):
        bit = b.remainder(b.op("Div", keys, 1 << shift) if shift else keys, 2)
        ones = prefix_sum(b, bit, length, min(_bits(length - 2) + 1, _ALL_BITS), target)
        before_ones = b.op("Sub", length - 1, b.slice(ones, 1, length - 1))
        moves = b.op(
            "Where", b.op("Equal", bit, 0), b.op("Sub", positions, ones), b.op("Add", before_ones, ones)
        )
        keys, order = (b.op("ScatterElements", old, moves, old, axis=1) for old in (keys, order))
    return keys, order


def _refusing_more_than(b: Builder, value: ir.Value, groups: Dim, size: Dim, capacity: int) -> ir.Value:
    """The profile sets the number of passes. Past it, this Reshape fails before the sort goes wrong."""
    if isinstance(size, int) or capacity >= dims.MAX_SIZE:
        return value
    limited = b.unsqueeze(b.op("Min", size, capacity), 0)
    return b.op("Reshape", value, b.op("Concat", b.sizes([groups]), limited, axis=0), allowzero=1)


SORT = Lowering(
    name="sort",
    summary="sort the indices and scan each bin",
    strategies=NATIVE,
    cost=_cost,
    emit=_emit,
)
