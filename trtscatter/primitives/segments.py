"""Reducing runs of rows, given their offsets. The rows are read once, and never stored in order.

The rows are cut into blocks. A segment is its *head*, which ends at the first edge of a block, and one
*lead* for each edge that it passes: its rows from that edge to the next. One fused kernel reduces all
heads and leads. The leads are the rows of the next level, where each segment is shorter by the size of
a block. The result combines a segment's heads of all levels.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.site_search import identity_of
from trtscatter.emit.builder import INT32, Builder
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim, Shape
from trtscatter.primitives.blocks import (
    block_of,
    blocks_in,
    lengthened,
    power_of_two_from,
    stored,
    within_profile,
)
from trtscatter.primitives.cost import FUSED_STEP, KERNEL_LAUNCH, typical
from trtscatter.primitives.reduce import REDUCERS, combine, has_exact_reducer, reduce_in_pairs
from trtscatter.primitives.scan import prefix_sum
from trtscatter.primitives.search import search_cost, search_sorted, taken

# The block size of each level. With these sizes, even one block for each row of a later level is no more work
# than the first level. They leave so few rows that one more level takes whole segments, however long.
_BLOCKS = (16, 16, 256)
# Smaller blocks for `reduce_in_pairs`, each element of which TensorRT's builder unrolls. They repeat.
_BLOCKS_IN_PAIRS = (8,)


@dataclass(frozen=True)
class Segments:
    """Each of `groups` sets of `length` rows holds `count` segments. Rows outside them are dropped.

    The rows of all groups, and their offsets, must be few enough to count in int32.
    """

    # (groups, count + 1) int32, ascending in [0, length]: where each segment starts, and the last ends.
    offsets: ir.Value
    groups: Dim
    count: Dim
    length: Dim
    # An upper bound on the rows of any one segment.
    longest: int
    # (1, length) int32, if known: each row's segment, or `count` for a row in none. It saves a search.
    keys: ir.Value | None = None

    def sizes(self, b: Builder) -> ir.Value:
        """Return the number of rows in each segment, as (groups, count) int32."""
        return b.op("Sub", b.slice(self.offsets, 1, 1), b.slice(self.offsets, 1, 0, self.count))


@dataclass(frozen=True)
class RowSource:
    """A virtual tensor (*leading, groups * length, *trailing) whose rows are computed when they are read."""

    # Gathers the rows at int32 positions, whose shape takes the place of the row axis.
    read: Callable[[ir.Value], ir.Value]
    dtype: ir.DataType
    leading: Shape
    trailing: Shape


def segments_of_keys(
    b: Builder, keys: ir.Value, groups: Dim, length: Dim, count: Dim, first: Dim = 0
) -> Segments:
    """Find the segments of the ascending integers `keys` (groups, length): segment k has key `first` + k."""
    wanted = b.op("Range", b.scalar(first, INT32), first + count + 1, 1)
    wanted = b.expand(b.cast(wanted, b.dtype(keys)), (groups, count + 1))
    # Without a fusion barrier, TensorRT repeats the search for each column of the rows.
    offsets = stored(b, search_sorted(b, keys, groups, length, wanted), 1)
    # If the keys were sorted here, that sort handles no more segments than the profile allows.
    offsets = within_profile(b, offsets, (groups, count + 1), 1)
    return Segments(offsets, groups, count, length, dims.largest(length))


def segments_of_guarded_keys(b: Builder, keys: ir.Value, groups: Dim, length: Dim, count: Dim) -> Segments:
    """`segments_of_keys` for int32 keys in [0, count], of which `count` marks a row in no segment."""
    if groups != 1:
        return segments_of_keys(b, keys, groups, length, count)
    if dims.largest(length) < dims.MAX_SIZE:
        return replace(segments_of_keys(b, keys, 1, length, count), keys=keys)
    # With no bound, a search has 31 steps and builds slowly. So each run writes its start and end.
    at, flat = b.arange(length), b.reshape(keys, (length,))
    after, spare = b.op("Add", at, 1), b.op("Add", at, count + 1)
    earlier = b.op("Gather", flat, b.op("Max", b.op("Sub", at, 1), 0))
    later = b.op("Gather", flat, b.op("Min", after, length - 1))
    goes_on = b.op("And", b.op("Equal", later, flat), b.op("Less", after, length))
    zeros = b.full((count + 1 + length,), 0, INT32)
    starts = b.op("ScatterElements", zeros, b.op("Where", b.op("Equal", earlier, flat), spare, flat), at)
    ends = b.op("ScatterElements", zeros, b.op("Where", goes_on, spare, flat), after)
    sizes = b.op("Gather", b.op("Sub", ends, starts), b.unsqueeze(b.arange(count + 1), 0))
    offsets = prefix_sum(b, sizes, 1, count + 1, exclusive=True)
    # The clamp changes no value, but lets the range analysis bound the sums.
    offsets = within_profile(b, b.op("Min", b.op("Max", offsets, 0), length), (1, count + 1), 1)
    return Segments(offsets, 1, count, length, dims.MAX_SIZE, keys)


def reduce_segments(b: Builder, segments: Segments, rows: RowSource, reduction: str) -> ir.Value:
    """Reduce each segment by add, mul, max or min, giving (*leading, groups * count, *trailing).

    An empty segment gives the identity. The reduction "none" takes each segment's last row, and gives
    anything for an empty one.
    """
    count, length = segments.groups * segments.count, segments.groups * segments.length
    axis = len(rows.leading)
    offsets = segments.offsets
    if segments.groups != 1:
        offsets = b.op(
            "Add", offsets, b.unsqueeze(b.op("Mul", b.arange(segments.groups), segments.length), 1)
        )
    starts = b.reshape(b.slice(offsets, 1, 0, segments.count), (count,))
    ends = b.reshape(b.slice(offsets, 1, 1), (count,))
    # With no rows, nothing may be read. A spare row would make TensorRT copy all the others.
    is_safe = dims.at_most(1, length) or dims.at_most(count, length)
    asked = count if is_safe else count * dims.minimum(dims.maximum(length, 0), 1)
    if asked != count:
        starts, ends = _first(b, starts, asked), _first(b, ends, asked)
    if reduction == "none":
        result = rows.read(b.op("Max", b.op("Sub", ends, 1), 0))
    else:
        level = _Level(rows, length, starts, ends, partial(_ends_at, b, offsets, segments))
        result = _reduced(b, level, asked, segments, reduction)
    identity = identity_of(reduction, b.dtype(result))
    return lengthened(b, result, (*rows.leading, asked, *rows.trailing), axis, count, identity)


def segments_cost(count: Dim, length: Dim, width: Dim, longest: int, reduction: str) -> float:
    """Estimate the cost of `reduce_segments`. `count` and `length` are totals over all groups."""
    segments, rows, wide = typical(count), typical(length), typical(width)
    if reduction == "none":
        return KERNEL_LAUNCH + 2 * segments * wide
    total = KERNEL_LAUNCH + segments * wide + 2 * search_cost(count, blocks_in(length, _BLOCKS[0]))
    for block, is_last in _levels(segments, rows, longest, _BLOCKS):
        leads = 0 if is_last else -(-rows // block)
        steps = (block if block <= _BLOCKS[-1] else rows) * FUSED_STEP
        total += KERNEL_LAUNCH + (rows + (leads + min(segments, rows)) * (2 + steps)) * wide
        rows = leads
    return total


@dataclass(frozen=True)
class _Level:
    rows: RowSource
    length: Dim
    # The first row of each segment, and the row past its last.
    starts: ir.Value
    ends: ir.Value
    # Maps row positions, and how many there are, to the end of the segment that each row is in.
    ends_at: Callable[[ir.Value, Dim], ir.Value]


def _first(b: Builder, values: ir.Value, count: Dim) -> ir.Value:
    """Return the first `count` values. The no-op Reshape tells the fixed model's analysis their length."""
    return b.reshape(b.slice(values, 0, 0, count), (count,))


def _levels(segments: int, rows: int, longest: int, blocks: tuple[int, ...]) -> Iterator[tuple[int, bool]]:
    """Yield each level's block size, and whether it is the last: one block then holds the longest segment."""
    # A head is as much work as a whole block, so short segments get short blocks first.
    first = min(blocks[0], max(4, power_of_two_from(rows // max(segments, 1) + 1)))
    for depth, block in enumerate(itertools.chain((first, *blocks[1:]), itertools.repeat(blocks[-1]))):
        if longest <= block or (blocks, depth) == (_BLOCKS, len(_BLOCKS)):
            yield power_of_two_from(longest), True
            return
        yield block, False
        longest = -(-longest // block)


def _reduced(b: Builder, level: _Level, count: Dim, segments: Segments, reduction: str) -> ir.Value:
    rows, total = level.rows, None
    blocks = _BLOCKS if has_exact_reducer(b, reduction, rows.dtype) else _BLOCKS_IN_PAIRS
    usual_count, usual_rows = typical(segments.count), typical(segments.length)
    for block, is_last in _levels(usual_count, usual_rows, segments.longest, blocks):
        # A choice at run time takes ten layers a level. So a level keeps to the form that is cheaper at the
        # usual sizes, where that form's work is in proportion to the output or the input at any size.
        heads = dims.minimum(count, level.length)
        if total is None:
            heads = count if usual_count <= usual_rows else heads
        elif usual_rows <= usual_count:
            heads = level.length
        starts, ends, slots = _heads(b, level, count, heads)
        usual_rows = -(-usual_rows // block)
        leads: Dim = 0
        if not is_last:
            leads = blocks_in(level.length, block)
            edges = b.op("Mul", b.arange(leads), block)
            lead_ends = level.ends_at(edges, leads)
            ends = b.op("Min", ends, b.op("Mul", block_of(b, starts, block), block))
            starts, ends = b.op("Concat", edges, starts, axis=0), b.op("Concat", lead_ends, ends, axis=0)
        window = block if block <= _BLOCKS[-1] else dims.maximum(level.length, 1)
        pieces = _windows(b, level, starts, ends, window, reduction)
        head = b.op("Gather", pieces, b.op("Add", slots, leads), axis=len(rows.leading))
        head = _masked(b, head, b.op("Less", level.starts, level.ends), 1, rows, reduction)
        total = head if total is None else combine(b, reduction, total, head)
        if not is_last:
            level = _next_level(b, level, pieces, leads, lead_ends, block)
    assert total is not None
    return total


def _heads(b: Builder, level: _Level, count: Dim, heads: Dim) -> tuple[ir.Value, ir.Value, ir.Value]:
    """Return where each head's segment starts and ends, and which head each of the `count` segments has.

    There are `heads`: one for each segment, one for each row, or the fewer of the two. A row has the head of
    a segment that would start there.
    """
    if heads == count:
        return level.starts, level.ends, b.arange(count)
    each_row = b.arange(heads)
    by_row = each_row, level.ends_at(each_row, heads), b.op("Min", level.starts, level.length - 1)
    if heads == level.length:
        return by_row
    by_segment = *(b.op("Gather", edge, each_row) for edge in (level.starts, level.ends)), b.arange(count)
    has_few_rows = b.op("Less", b.scalar(level.length, INT32), count)
    starts, ends, slots = (
        b.op("Where", has_few_rows, *pair) for pair in zip(by_row, by_segment, strict=True)
    )
    return starts, ends, slots


def _next_level(
    b: Builder, level: _Level, pieces: ir.Value, leads: Dim, ends: ir.Value, block: int
) -> _Level:
    """Return the next level: its rows are the first `leads` of `pieces`, whose segments end at `ends`."""
    return _Level(
        replace(level.rows, read=lambda at: b.op("Gather", pieces, at, axis=len(level.rows.leading))),
        leads,
        block_of(b, level.starts, block),
        block_of(b, level.ends, block),
        lambda at, _: b.op("Gather", block_of(b, ends, block), at),
    )


def _ends_at(b: Builder, offsets: ir.Value, segments: Segments, rows: ir.Value, count: Dim) -> ir.Value:
    """Return the end of the segment that each row is in. A row in none gets some offset."""
    size = segments.groups * (segments.count + 1)
    if segments.keys is not None:
        found = b.op("Add", taken(b, segments.keys, 1, segments.length, rows), 1)
    else:
        found = search_sorted(b, b.reshape(offsets, (1, size)), 1, size, b.unsqueeze(rows, 0), right=True)
        found = b.reshape(found, (count,))
    return stored(b, b.op("Gather", b.reshape(offsets, (size,)), b.op("Min", found, size - 1)), 0)


def _windows(
    b: Builder, level: _Level, starts: ir.Value, ends: ir.Value, block: Dim, reduction: str
) -> ir.Value:
    """Reduce the rows from each start to its end, but at most `block` of them."""
    starts, ends = b.unsqueeze(starts, 1), b.unsqueeze(ends, 1)
    steps = b.constant(np.arange(block), INT32) if isinstance(block, int) else b.arange(block)
    at = b.op("Add", starts, b.unsqueeze(steps, 0))
    is_inside = b.op("Less", at, ends)
    # Past its end a window reads its last row again, which is in the cache.
    last = b.op("Max", b.op("Sub", ends, 1), 0)
    values = level.rows.read(b.op("Min", at, last))
    values = _masked(b, values, is_inside, 2, level.rows, reduction)
    axis, dtype = len(level.rows.leading) + 1, level.rows.dtype
    if not has_exact_reducer(b, reduction, dtype):
        return reduce_in_pairs(b, values, axis, dims.largest(block), reduction)
    result = b.reduce(REDUCERS[reduction], values, axis)
    # ReduceMax and ReduceMin may drop a NaN.
    if reduction in ("max", "min") and dtype.is_floating_point():
        nans = b.reduce("ReduceSum", b.op("Where", b.op("IsNaN", values), values, 0), axis)
        result = b.op("Where", b.op("IsNaN", nans), nans, result)
    return result


def _masked(
    b: Builder, values: ir.Value, kept: ir.Value, rank: int, rows: RowSource, reduction: str
) -> ir.Value:
    """Put the identity where `kept` is false. Multiplying by the mask would leak NaNs across segments."""
    kept = b.unsqueeze(kept, *range(rank, rank + len(rows.trailing)))
    return b.op("Where", kept, values, identity_of(reduction, b.dtype(values)))
