"""A stable counting sort, several bits a pass.

A pass cuts the keys into blocks, counts in each block the digits below each value, and sums those counts
along the blocks. The sums tell where the keys of one digit and one block end once sorted. A key's place is
that end, less the equal digits from itself to the end of its block. TensorRT fuses both comparisons.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.extremes import is_read_from_values
from trtscatter.emit.builder import BOOL, FLOAT, INT32, Builder
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.primitives.barriers import ALL_PAIRS, IN_BLOCKS, cheap_to_repeat
from trtscatter.primitives.blocks import blocks_in, lengthened, within_profile
from trtscatter.primitives.cost import FUSED_STEP, KERNEL_LAUNCH, typical
from trtscatter.primitives.scan import prefix_sum, prefix_sum_cost
from trtscatter.primitives.search import taken
from trtscatter.target import Target

LARGEST_KEY = 2**31 - 1
_WIDEST_STRIP = 1024
# The keys are padded to a block for each strip, so more would add work on a short input.
_MOST_STRIPS, _UNBOUNDED_STRIPS = 32, 16


@dataclass(frozen=True)
class SortKey:
    # (groups, length) int32 in [0, largest]
    values: ir.Value
    largest: int


def stable_order(b: Builder, keys: Sequence[SortKey], groups: Dim, length: Dim) -> ir.Value:
    """Return the permutation, (groups, length) int32, that sorts each group stably by ascending key.

    The first key is the most significant, so a value too wide for one key can be split over several.
    """
    keys = _packed(b, keys)
    if is_short(length, b.target):
        return order_by_comparison(b, [key.values for key in keys], groups, length)
    ranges = [key.largest for key in keys]
    block = min(_blocks(b.target), key=lambda size: _passes_cost(ranges, size, groups, length, b.target))
    grid = _Grid.of(b, block, groups, length)
    padded = grid.blocks * block
    order = positions = b.expand(b.arange(padded), (groups, padded))
    for key in reversed(keys):
        # The padding starts last and has the largest key, so it stays last.
        values = lengthened(b, key.values, (groups, length), 1, padded, key.largest)
        # Only the first pass reads its keys directly. The others gather them, from a stored tensor.
        values = cheap_to_repeat(b, values, 1, IN_BLOCKS) if order is positions else values
        passes, radix = _passes(key.largest, block)
        for step in range(passes):
            digits = values if order is positions else taken(b, values, groups, padded, order)
            digits = b.op("Div", digits, radix**step) if step else digits
            if step < passes - 1:
                digits = b.remainder(digits, radix)
            order = _reordered(b, order, digits, radix, grid)
    return order if padded == length else b.slice(order, 1, 0, length)


def is_short(length: Dim, target: Target) -> bool:
    """Return whether rows of this length are sorted in one step, by `order_by_comparison`."""
    return dims.largest(length) <= _blocks(target)[0]


def sort_cost(largest_key: int, groups: Dim, length: Dim, target: Target) -> float:
    if is_short(length, target):
        return 3 * KERNEL_LAUNCH + typical(groups * length) * (6 + dims.largest(length) * FUSED_STEP)
    return min(_passes_cost([largest_key], block, groups, length, target) for block in _blocks(target))


def _passes_cost(largest_keys: Sequence[int], block: int, groups: Dim, length: Dim, target: Target) -> float:
    total, count = 0.0, typical(groups * length)
    for passes, radix in (_passes(largest, block) for largest in largest_keys):
        lines, blocks = groups * (radix + 1), blocks_in(typical(length), block)
        scan = KERNEL_LAUNCH + 2.0 * typical(lines * blocks)
        scan = scan if target.has_fast_integer_cumsum else prefix_sum_cost(lines, blocks, target)
        total += passes * (3 * KERNEL_LAUNCH + scan + count * (12 + (block + radix) * FUSED_STEP))
    return total


def _packed(b: Builder, keys: Sequence[SortKey]) -> list[SortKey]:
    """Merge adjacent keys that fit into one int32, so that they share its passes."""
    packed = [keys[0]]
    for key in keys[1:]:
        first, span = packed[-1], key.largest + 1
        if (largest := first.largest * span + key.largest) < LARGEST_KEY:
            packed[-1] = SortKey(b.op("Add", b.op("Mul", first.values, span), key.values), largest)
        else:
            packed.append(key)
    return packed


def _blocks(target: Target) -> tuple[int, ...]:
    """Return the block sizes to choose from. Each is also the largest radix, so the larger may save a pass.

    An older TensorRT may store the comparisons instead of fusing them, so it gets smaller blocks.
    """
    return (64, 128) if target.has_fast_integer_cumsum else (16,)


def _passes(largest: int, block: int) -> tuple[int, int]:
    """Return the fewest passes that sort keys up to `largest`, and the smallest radix that needs no more."""
    passes = max(math.ceil(largest.bit_length() / math.log2(block)), 1)
    return passes, next(radix for radix in range(1, block + 1) if radix**passes > largest)


@dataclass(frozen=True)
class _Grid:
    """Each group's keys in `blocks` of `block`. The blocks are scanned in `strips` of equal width."""

    groups: Dim
    block: int
    strips: int
    width: Dim

    @staticmethod
    def of(b: Builder, block: int, groups: Dim, length: Dim) -> "_Grid":
        strips = _strips(block, length, b.target)
        # TensorRT allocates each tensor of such a length while it runs, which makes extra ones dear.
        if strips == 1 or (dims.largest(length) >= dims.MAX_SIZE and is_read_from_values(length, b.facts)):
            return _Grid(groups, block, 1, blocks_in(length, block))
        return _Grid(groups, block, strips, blocks_in(dims.maximum(length, 1), block * strips))

    @property
    def blocks(self) -> Dim:
        return self.strips * self.width


def _strips(block: int, length: Dim, target: Target) -> int:
    """Return into how many strips the blocks are cut, since one thread block scans each."""
    if not target.has_fast_integer_cumsum:
        return 1
    if (most := dims.largest(length)) >= dims.MAX_SIZE:
        return _UNBOUNDED_STRIPS
    return min(max(math.ceil(most / (block * _WIDEST_STRIP)), 1), _MOST_STRIPS)


def _reordered(b: Builder, order: ir.Value, digits: ir.Value, radix: int, grid: _Grid) -> ir.Value:
    """Sort `order` stably by `digits`. Both are (groups, length), in whole blocks.

    Reshapes take most of the builder's time, so the two comparisons share their layout of five axes.
    """
    groups, blocks, block = grid.groups, grid.blocks, grid.block
    flat = groups, blocks * block
    own, others = (b.reshape(digits, (groups, 1, blocks, *pair)) for pair in ((block, 1), (1, block)))
    limits = b.constant(np.arange(radix + 1).reshape(1, radix + 1, 1, 1, 1), INT32)
    # Row d counts the digits below d, up to the end of each block.
    table = _running_counts(b, _count(b, b.op("Less", others, limits), 3, 4), radix + 1, grid)
    is_later = b.constant(np.tri(block).T.reshape(1, 1, 1, block, block), _count_type(b))
    left = _count(b, b.op("Where", b.op("Equal", own, others), is_later, 0), 4, keeps_axes=True)
    row = b.op("Mul", own, blocks)
    cell = b.op("Add", row, b.unsqueeze(b.arange(blocks), 0, 1, 3, 4))
    if groups != 1:  # GatherElements takes only an index of the table's rank.
        row, cell, left = (b.reshape(each, flat) for each in (row, cell, left))
    all_below, below, up_to = (
        taken(b, table, groups, (radix + 1) * blocks, at)
        for at in (b.op("Add", row, blocks - 1), cell, b.op("Add", cell, blocks))
    )
    places = b.op("Sub", b.op("Add", all_below, b.op("Sub", up_to, below)), left)
    places = b.reshape(places, flat) if groups == 1 else places
    # Every element is overwritten, so any tensor serves as the data. The Max changes no value, but tells
    # the analysis of the fixed file that the result is not negative.
    return b.op("ScatterElements", b.op("Max", places, 0), places, order, axis=1)


def _running_counts(b: Builder, counts: ir.Value, rows: int, grid: _Grid) -> ir.Value:
    """Sum `counts` (groups, rows, blocks) along the blocks, giving (groups, rows * blocks)."""
    lines = grid.groups * rows
    if not b.target.has_fast_integer_cumsum:
        sums = prefix_sum(b, b.reshape(counts, (lines, grid.blocks)), lines, grid.blocks)
    elif grid.strips == 1:
        sums = b.op("CumSum", counts, b.constant(2, INT32))
    else:
        sums = b.op("CumSum", b.reshape(counts, (lines, grid.strips, grid.width)), b.constant(2, INT32))
        totals = b.reshape(b.slice(sums, 2, -1), (lines, 1, grid.strips))
        is_earlier = b.constant(np.tri(grid.strips, k=-1)[None], BOOL)
        sums = b.op("Add", sums, b.op("ReduceSum", b.op("Where", is_earlier, totals, 0), b.constant([2])))
    return b.reshape(sums, (grid.groups, rows * grid.blocks))


def order_by_comparison(b: Builder, keys: Sequence[ir.Value], groups: Dim, length: Dim) -> ir.Value:
    """Sort short rows in one step: a key's position is the number of keys that go before it.

    The keys may be any numbers but NaN, the most significant first.
    """
    positions = b.arange(length)
    is_before = b.op("Less", positions, b.unsqueeze(positions, 1))
    for key in reversed(keys):
        values = within_profile(b, cheap_to_repeat(b, key, 1, ALL_PAIRS), (groups, length), 1)
        other, own = b.unsqueeze(values, 1), b.unsqueeze(values, 2)
        is_before = b.op("Or", b.op("Less", other, own), b.op("And", b.op("Equal", other, own), is_before))
    order = b.expand(positions, (groups, length))
    return b.op("ScatterElements", order, _count(b, is_before, 2), order, axis=1)


def _count(b: Builder, flags: ir.Value, *axes: int, keeps_axes: bool = False) -> ir.Value:
    """Count the true flags among at most one block, which even a float16 sum does exactly."""
    total = b.op("ReduceSum", b.cast(flags, _count_type(b)), b.constant(axes), keepdims=int(keeps_axes))
    return b.cast(total, INT32)


def _count_type(b: Builder) -> ir.DataType:
    return INT32 if b.target.has_integer_reduce else FLOAT
