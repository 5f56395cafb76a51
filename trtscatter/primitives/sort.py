"""A stable counting sort, several bits a pass.

A pass cuts the keys into blocks. It counts each digit in each block and ranks each key among the
equal digits of its block, both by comparisons that TensorRT fuses. A prefix sum of the counts then
gives every key a place of its own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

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


@dataclass(frozen=True)
class SortKey:
    # (groups, length) int32 in [0, largest]
    values: ir.Value
    largest: int


def stable_order(b: Builder, keys: Sequence[SortKey], groups: Dim, length: Dim) -> ir.Value:
    """Return the permutation, (groups, length) int32, that sorts each group stably by ascending key.

    The first key is the most significant, so a value too wide for one key can be split over several.
    """
    block, keys = _block(b.target), _packed(b, keys)
    if is_short(length, b.target):
        return order_by_comparison(b, [key.values for key in keys], groups, length)
    blocks = blocks_in(length, block)
    padded = blocks * block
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
            places = _places(b, b.reshape(digits, (groups, blocks, block)), groups, blocks, radix)
            order = b.op("ScatterElements", order, places, order, axis=1)
    return order if padded == length else b.slice(order, 1, 0, length)


def is_short(length: Dim, target: Target) -> bool:
    """Return whether rows of this length are sorted in one step, by `order_by_comparison`."""
    return dims.largest(length) <= _block(target)


def sort_cost(largest_key: int, groups: Dim, length: Dim, target: Target) -> float:
    block, count = _block(target), typical(groups * length)
    if is_short(length, target):
        return 3 * KERNEL_LAUNCH + count * (6 + dims.largest(length) * FUSED_STEP)
    passes, radix = _passes(largest_key, block)
    scan = prefix_sum_cost(groups, blocks_in(length, block) * radix, target)
    return passes * (5 * KERNEL_LAUNCH + scan + count * (14 + (block + radix) * FUSED_STEP))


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


def _block(target: Target) -> int:
    """Return the block size, which is also the largest radix.

    An older TensorRT may store the comparisons instead of fusing them, so it gets smaller blocks.
    """
    return 64 if target.has_fast_integer_cumsum else 16


def _passes(largest: int, block: int) -> tuple[int, int]:
    """Return the fewest passes that sort keys up to `largest`, and the smallest radix that needs no more."""
    passes = max(math.ceil(largest.bit_length() / math.log2(block)), 1)
    return passes, next(radix for radix in range(1, block + 1) if radix**passes > largest)


def _places(b: Builder, digits: ir.Value, groups: Dim, blocks: Dim, radix: int) -> ir.Value:
    """Return the position in its group to which one pass moves each of `digits` (groups, blocks, block)."""
    block = _block(b.target)
    each_digit = b.constant(np.arange(radix).reshape(radix, 1, 1), INT32)
    counts = _count(b, b.op("Equal", b.unsqueeze(digits, 1), each_digit), 3)
    cells = radix * blocks
    firsts = prefix_sum(b, b.reshape(counts, (groups, cells)), groups, cells, exclusive=True)
    is_same = b.op("Equal", b.unsqueeze(digits, 3), b.unsqueeze(digits, 2))
    ranks = _count(b, b.op("And", is_same, b.constant(np.tri(block, k=-1), BOOL)), 3)
    cell = b.op("Add", b.op("Mul", digits, blocks), b.unsqueeze(b.arange(blocks), 1))
    flat = (groups, blocks * block)
    return b.op("Add", taken(b, firsts, groups, cells, b.reshape(cell, flat)), b.reshape(ranks, flat))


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


def _count(b: Builder, flags: ir.Value, axis: int) -> ir.Value:
    """Count the true flags along an axis of at most one block, which even a float16 sum does exactly."""
    dtype = INT32 if b.target.has_integer_reduce else FLOAT
    return b.cast(b.reduce("ReduceSum", b.cast(flags, dtype), axis), INT32)
