"""Reducing runs of rows, given their offsets. The rows are read once, and never stored in order.

The rows are cut into blocks. A segment is its *head*, which ends at the first edge of a block, and one
*lead* for each edge that it passes: its rows from that edge to the next. One fused kernel reduces all
heads and leads. The leads are the rows of the next level, where each segment is shorter by the size of
a block. The result combines a segment's heads of all levels.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import onnx_ir as ir

from trtscatter.graph import dims
from trtscatter.graph.builder import INT32, Builder
from trtscatter.graph.dims import Dim, Shape
from trtscatter.graph.site_search import identity_of
from trtscatter.primitives.blocks import (
    block_of,
    blocks_in,
    lengthened,
    power_of_two_from,
    stored,
    within_profile,
)
from trtscatter.primitives.cost import FUSED_STEP, KERNEL_LAUNCH, typical
from trtscatter.primitives.reduce import REDUCERS, combine, has_reducer, reduce_in_pairs
from trtscatter.primitives.search import search_cost, search_sorted
from trtscatter.target import Target

# Each level has few enough rows that a block for each of them is no more work than the first level.
_BLOCKS = (16, 16, 256, 256, 256)
# The builder writes out each element of a reduction in pairs.
_BLOCKS_IN_PAIRS = (8,) * 11


@dataclass(frozen=True)
class Segments:
    """Each of `groups` sets of `length` rows holds `count` segments. Rows outside them are dropped."""

    # (groups, count + 1) int32, ascending in [0, length]: where each segment starts, and the last ends.
    offsets: ir.Value
    groups: Dim
    count: Dim
    length: Dim
    # No segment has more rows.
    longest: int

    def sizes(self, b: Builder) -> ir.Value:
        """(groups, count) int32"""
        return b.op("Sub", b.slice(self.offsets, 1, 1), b.slice(self.offsets, 1, 0, self.count))


@dataclass(frozen=True)
class RowSource:
    """Rows that need not exist as a tensor (*leading, groups * length, *trailing)."""

    # Gathers from it: the shape of the int32 positions takes the place of the rows' axis.
    read: Callable[[ir.Value], ir.Value]
    dtype: ir.DataType
    leading: Shape
    trailing: Shape


def segments_of_keys(
    b: Builder, keys: ir.Value, groups: Dim, length: Dim, count: Dim, first: Dim = 0
) -> Segments:
    """Segment k holds the rows whose key is `first` + k. `keys` (groups, length) are ascending integers."""
    wanted = b.op("Range", b.scalar(first, INT32), first + count + 1, 1)
    wanted = b.expand(b.cast(wanted, b.dtype(keys)), (groups, count + 1))
    # Else TensorRT repeats the search for each column of the rows.
    offsets = stored(b, search_sorted(b, keys, groups, length, wanted), 1)
    return Segments(offsets, groups, count, length, dims.largest(length))


def reduce_segments(
    b: Builder, segments: Segments, rows: RowSource, reduction: str, target: Target
) -> ir.Value:
    """(*leading, groups * count, *trailing), by add, mul, max or min. An empty segment gives the identity.

    The reduction "none" takes each segment's last row, and gives anything for an empty one.
    """
    count, length, axis = (
        segments.groups * segments.count,
        segments.groups * segments.length,
        len(rows.leading),
    )
    offsets = within_profile(b, segments.offsets, (segments.groups, segments.count + 1), 1)
    if segments.groups != 1:
        offsets = b.op(
            "Add", offsets, b.unsqueeze(b.op("Mul", b.arange(segments.groups), segments.length), 1)
        )
    starts = b.reshape(b.slice(offsets, 1, 0, segments.count), (count,))
    ends = b.reshape(b.slice(offsets, 1, 1), (count,))
    # With no rows, nothing may be read. A spare row would make TensorRT copy all the others.
    asked = count if dims.at_most(1, length) else count * dims.minimum(dims.maximum(length, 0), 1)
    if asked != count:
        starts, ends = b.slice(starts, 0, 0, asked), b.slice(ends, 0, 0, asked)
    if reduction == "none":
        result = rows.read(b.op("Max", b.op("Sub", ends, 1), 0))
    else:
        level = _Level(rows, length, starts, ends, partial(_ends_at, b, offsets, segments))
        result = _reduced(b, level, asked, segments, reduction, target)
    identity = identity_of(reduction, b.dtype(result))
    return lengthened(b, result, (*rows.leading, asked, *rows.trailing), axis, count, identity)


def segments_cost(count: Dim, length: Dim, width: Dim, longest: int, reduction: str) -> float:
    """`count` and `length` are those of all groups together."""
    segments, rows, wide = typical(count), typical(length), typical(width)
    if reduction == "none":
        return KERNEL_LAUNCH + 2 * segments * wide
    total = KERNEL_LAUNCH + segments * wide
    for depth, (block, is_last) in enumerate(_levels(longest)):
        leads = 0 if is_last else -(-rows // block)
        pieces = leads + (rows if depth else min(segments, rows))
        total += 2 * KERNEL_LAUNCH + (rows + pieces * (2 + block * FUSED_STEP)) * wide
        total += search_cost(count, leads) if leads and not depth else 0
        rows = leads
    return total


@dataclass(frozen=True)
class _Level:
    rows: RowSource
    length: Dim
    # Of each segment.
    starts: ir.Value
    ends: ir.Value
    # Given some rows and their number: the end of the segment that each is in.
    ends_at: Callable[[ir.Value, Dim], ir.Value]


def _has_layer(b: Builder, reduction: str, dtype: ir.DataType, target: Target) -> bool:
    """onnxruntime's layers reduce integers as doubles, and saturate."""
    is_exact = dtype.is_floating_point() or (dtype == INT32 and reduction in ("max", "min"))
    return is_exact and has_reducer(b, reduction, dtype, target)


def _levels(longest: int, blocks: tuple[int, ...] = _BLOCKS) -> Iterator[tuple[int, bool]]:
    """Each level's block, and whether that holds any segment whole."""
    for block in blocks:
        if longest <= block:
            yield power_of_two_from(longest), True
            return
        yield block, False
        longest = -(-longest // block)


def _reduced(
    b: Builder, level: _Level, count: Dim, segments: Segments, reduction: str, target: Target
) -> ir.Value:
    rows, total = level.rows, None
    axis = len(rows.leading)
    blocks = _BLOCKS if _has_layer(b, reduction, rows.dtype, target) else _BLOCKS_IN_PAIRS
    for block, is_last in _levels(segments.longest, blocks):
        # Where rows are fewer than segments, each row gets the head of a segment that would start there.
        by_segment = dims.at_most(count, level.length) or (
            total is None and dims.largest(count) <= dims.largest(level.length)
        )
        heads = count if by_segment else level.length
        starts = level.starts if by_segment else b.arange(heads)
        ends = level.ends if by_segment else level.ends_at(starts, heads)
        if not is_last:
            leads = blocks_in(level.length, block)
            edges = b.op("Mul", b.arange(leads), block)
            lead_ends = level.ends_at(edges, leads)
            ends = b.op("Min", ends, b.op("Mul", block_of(b, starts, block), block))
            starts, ends = b.op("Concat", edges, starts, axis=0), b.op("Concat", lead_ends, ends, axis=0)
        pieces = _windows(b, level, starts, ends, block, reduction, target)
        first = 0 if is_last else leads
        if by_segment:
            head = b.slice(pieces, axis, first) if first != 0 else pieces
        else:
            at = b.op("Add", b.op("Min", level.starts, level.length - 1), first)
            is_there = b.op("Less", level.starts, level.ends)
            head = _masked(b, b.op("Gather", pieces, at, axis=axis), is_there, 1, rows, reduction)
        total = head if total is None else combine(b, reduction, total, head)
        if not is_last:
            level = _next_level(b, level, pieces, leads, lead_ends, block)
    assert total is not None
    return total


def _next_level(
    b: Builder, level: _Level, pieces: ir.Value, leads: Dim, ends: ir.Value, block: int
) -> _Level:
    """Its rows are the first `leads` of `pieces`, whose segments end at `ends`."""
    return _Level(
        replace(level.rows, read=lambda at: b.op("Gather", pieces, at, axis=len(level.rows.leading))),
        leads,
        block_of(b, level.starts, block),
        block_of(b, level.ends, block),
        lambda at, _: b.op("Gather", block_of(b, ends, block), at),
    )


def _ends_at(b: Builder, offsets: ir.Value, segments: Segments, rows: ir.Value, count: Dim) -> ir.Value:
    """The first offset past each row, or the last offset for a row that is past them all."""
    size = segments.groups * (segments.count + 1)
    found = search_sorted(b, b.reshape(offsets, (1, size)), 1, size, b.unsqueeze(rows, 0), right=True)
    found = b.op("Min", b.reshape(found, (count,)), size - 1)
    return stored(b, b.op("Gather", b.reshape(offsets, (size,)), found), 0)


def _windows(
    b: Builder, level: _Level, starts: ir.Value, ends: ir.Value, block: int, reduction: str, target: Target
) -> ir.Value:
    """The rows from each start to its end, reduced, but at most `block` of them."""
    at = b.op("Add", b.unsqueeze(starts, 1), b.constant(np.arange(block), INT32))
    is_inside = b.op("Less", at, b.unsqueeze(ends, 1))
    # Past its end a window reads its last row again, which is in the cache.
    last = b.op("Max", b.op("Sub", ends, 1), 0)
    values = level.rows.read(b.op("Min", at, b.unsqueeze(last, 1)))
    values = _masked(b, values, is_inside, 2, level.rows, reduction)
    axis, dtype = len(level.rows.leading) + 1, level.rows.dtype
    if not _has_layer(b, reduction, dtype, target):
        return reduce_in_pairs(b, values, axis, block, reduction)
    result = b.reduce(REDUCERS[reduction], values, axis)
    if reduction in ("max", "min") and dtype.is_floating_point():  # they may drop a NaN
        nans = b.reduce("ReduceSum", b.op("Where", b.op("IsNaN", values), values, 0), axis)
        result = b.op("Where", b.op("IsNaN", nans), nans, result)
    return result


def _masked(
    b: Builder, values: ir.Value, kept: ir.Value, rank: int, rows: RowSource, reduction: str
) -> ir.Value:
    """Where, not a product, so that a NaN stays in its own segment."""
    kept = b.unsqueeze(kept, *range(rank, rank + len(rows.trailing)))
    return b.op("Where", kept, values, identity_of(reduction, b.dtype(values)))
