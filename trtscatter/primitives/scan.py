"""Scans of short blocks, then their totals. TensorRT gives each row of a CumSum one thread block."""

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.site_search import identity_of
from trtscatter.emit.builder import BOOL, INT32, Builder
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.primitives.blocks import blocks_in, lengthened, power_of_two_from, within_profile
from trtscatter.primitives.cost import KERNEL_LAUNCH, typical
from trtscatter.primitives.reduce import combine, reduce_in_pairs
from trtscatter.target import Target

# The size of a block, and the longest row that is scanned whole.
_WITH_CUMSUM, _WITHOUT_CUMSUM = (1024, 8192), (16, 16)
_MASKED_BLOCK = 16


def prefix_sum(
    b: Builder, values: ir.Value, groups: Dim, length: Dim, *, exclusive: bool = False
) -> ir.Value:
    """Return the prefix sums of each row of int32 `values` (groups, length).

    With `exclusive`, each sum leaves out its own element.
    """
    if not b.target.has_fast_integer_cumsum:
        values = within_profile(b, values, (groups, length), 1)
    return _scanned(b, values, groups, length, dims.largest(length), exclusive)


def running(
    b: Builder, values: ir.Value, groups: Dim, length: Dim, reduction: str, *, exclusive: bool = False
) -> ir.Value:
    """Return the running "add", "mul", "max" or "min" of each row of `values` (groups, length)."""
    if reduction == "add" and b.dtype(values) == INT32:
        return prefix_sum(b, values, groups, length, exclusive=exclusive)
    values = within_profile(b, values, (groups, length), 1)
    return _running(b, values, groups, length, dims.largest(length), reduction, exclusive)


def _running(
    b: Builder, values: ir.Value, groups: Dim, length: Dim, most: int, reduction: str, exclusive: bool
) -> ir.Value:
    """Scan each block under a triangular mask, and combine it with the scan of the blocks' totals."""
    block, identity = min(_MASKED_BLOCK, power_of_two_from(most)), identity_of(reduction, b.dtype(values))
    blocks = 1 if most <= block else blocks_in(length, block)
    rows = b.reshape(
        lengthened(b, values, (groups, length), 1, blocks * block, identity), (groups, blocks, block)
    )
    is_earlier = b.constant(np.tri(block, k=-int(exclusive)), BOOL)
    result = reduce_in_pairs(
        b, b.op("Where", is_earlier, b.unsqueeze(rows, 2), identity), 3, block, reduction
    )
    if most > block:
        totals = reduce_in_pairs(b, rows, 2, block, reduction)
        before = _running(b, totals, groups, blocks, -(-most // block), reduction, True)
        result = combine(b, reduction, b.unsqueeze(before, 2), result)
    result = b.reshape(result, (groups, blocks * block))
    return result if blocks * block == length else b.slice(result, 1, 0, length)


def prefix_sum_cost(groups: Dim, length: Dim, target: Target) -> float:
    block, longest = _WITH_CUMSUM if target.has_fast_integer_cumsum else _WITHOUT_CUMSUM
    most, levels = dims.largest(length), 0
    while most > longest:
        most, levels = -(-most // block), levels + 1
    return (1 + 2 * levels) * KERNEL_LAUNCH + (4 if levels else 2) * typical(groups * length)


def _scanned(b: Builder, values: ir.Value, groups: Dim, length: Dim, most: int, exclusive: bool) -> ir.Value:
    block, longest = _WITH_CUMSUM if b.target.has_fast_integer_cumsum else _WITHOUT_CUMSUM
    if most <= longest and b.target.has_fast_integer_cumsum:
        return b.op("CumSum", values, b.constant(1, INT32), exclusive=int(exclusive))
    block = min(block, power_of_two_from(most))
    blocks = 1 if most <= longest else blocks_in(length, block)
    rows = b.reshape(lengthened(b, values, (groups, length), 1, blocks * block, 0), (groups, blocks, block))
    sums = _within_blocks(b, rows, block, exclusive)
    if most > longest:
        before = _scanned(b, _summed(b, rows, 2, block), groups, blocks, -(-most // block), True)
        sums = b.op("Add", sums, b.unsqueeze(before, 2))
    sums = b.reshape(sums, (groups, blocks * block))
    return sums if blocks * block == length else b.slice(sums, 1, 0, length)


def _within_blocks(b: Builder, rows: ir.Value, block: int, exclusive: bool) -> ir.Value:
    if b.target.has_fast_integer_cumsum:
        return b.op("CumSum", rows, b.constant(2, INT32), exclusive=int(exclusive))
    # On this target CumSum is a sequential loop, so sum under a triangular mask instead.
    is_earlier = b.constant(np.tri(block, k=-int(exclusive)), BOOL)
    return _summed(b, b.op("Where", is_earlier, b.unsqueeze(rows, 2), 0), 3, block)


def _summed(b: Builder, values: ir.Value, axis: int, size: int) -> ir.Value:
    """Sum an axis in integers: a build with the FP16 flag may run a float ReduceSum in half precision."""
    if b.target.has_integer_reduce:
        return b.reduce("ReduceSum", values, axis)
    return reduce_in_pairs(b, values, axis, size, "add")
