"""Scans of short blocks, then their totals. TensorRT gives each row of a CumSum one thread block."""

from typing import Any

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.site_search import identity_of
from trtscatter.emit.builder import BOOL, INT32, Builder
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.primitives.blocks import blocks_in, lengthened, power_of_two_from, within_profile
from trtscatter.primitives.cost import KERNEL_LAUNCH, typical
from trtscatter.primitives.reduce import REDUCERS, combine, has_exact_reducer, reduce_in_pairs
from trtscatter.target import Target

# The size of a block, and the longest row that is scanned whole.
_WITH_CUMSUM, _WITHOUT_CUMSUM = (1024, 8192), (16, 16)
_MASKED_BLOCK = 16
# The most rows into which one long row is cut. So many thread blocks fill a GPU, however wide each row is.
_MOST_STRIPS = 1024


def prefix_sum(
    b: Builder, values: ir.Value, groups: Dim, length: Dim, *, exclusive: bool = False
) -> ir.Value:
    """Return the prefix sums of each row of int32 `values` (groups, length).

    With `exclusive`, each sum leaves out its own element.
    """
    if (strips := strips_for(groups, length, b.target)) is not None:
        return _scanned_in_strips(b, values, length, strips, exclusive)
    if not b.target.has_fast_integer_cumsum:
        values = within_profile(b, values, (groups, length), 1)
    return _scanned(b, values, groups, length, dims.largest(length), exclusive)


def strips_for(groups: Dim, length: Dim, target: Target) -> int | None:
    """Return into how many strips a single long row is cut for its scan; None for any other scan.

    Their number is fixed and their width varies, so two levels serve any length, even an unbounded one.
    """
    (block, longest), most = _WITH_CUMSUM, dims.largest(length)
    if groups != 1 or most <= longest or not target.has_fast_integer_cumsum:
        return None
    return min(-(-most // block), _MOST_STRIPS)


def in_strips(b: Builder, row: ir.Value, length: Dim, strips: int) -> tuple[ir.Value, Dim]:
    """Return `row` (1, length) as (strips, width), filled up with zeros, and that width."""
    width = dims.quotient(length, strips)
    if width is None or width * strips != length:
        width = blocks_in(length, strips)
    return b.reshape(lengthened(b, row, (1, length), 1, strips * width, 0), (strips, width)), width


def _scanned_in_strips(b: Builder, row: ir.Value, length: Dim, strips: int, exclusive: bool) -> ir.Value:
    rows, width = in_strips(b, row, length, strips)
    totals = b.op("ReduceSum", rows, b.constant([1]))
    before = b.op("CumSum", totals, b.constant(0, INT32), exclusive=1)
    sums = b.op("Add", b.op("CumSum", rows, b.constant(1, INT32), exclusive=int(exclusive)), before)
    sums = b.reshape(sums, (1, strips * width))
    return sums if strips * width == length else b.slice(sums, 1, 0, length)


def identity_of_scan(reduction: str, dtype: ir.DataType) -> Any:
    return identity_of("max" if reduction == "logaddexp" else reduction, dtype)


def running(
    b: Builder, values: ir.Value, groups: Dim, length: Dim, reduction: str, *, exclusive: bool = False
) -> ir.Value:
    """Scan each row of `values` (groups, length) by "add", "mul", "max", "min" or "logaddexp"."""
    if reduction == "add" and b.dtype(values) == INT32:
        return prefix_sum(b, values, groups, length, exclusive=exclusive)
    values = within_profile(b, values, (groups, length), 1)
    return _running(b, values, groups, length, dims.largest(length), reduction, exclusive)


def _running(
    b: Builder, values: ir.Value, groups: Dim, length: Dim, most: int, reduction: str, exclusive: bool
) -> ir.Value:
    """Scan each block under a triangular mask, and combine it with the scan of the blocks' totals."""
    block, identity = (
        min(_MASKED_BLOCK, power_of_two_from(most)),
        identity_of_scan(reduction, b.dtype(values)),
    )
    blocks = 1 if most <= block else blocks_in(length, block)
    rows = b.reshape(
        lengthened(b, values, (groups, length), 1, blocks * block, identity), (groups, blocks, block)
    )
    is_earlier = b.constant(np.tri(block, k=-int(exclusive)), BOOL)
    result = _reduced(b, b.op("Where", is_earlier, b.unsqueeze(rows, 2), identity), 3, block, reduction)
    if most > block:
        totals = _reduced(b, rows, 2, block, reduction)
        before = _running(b, totals, groups, blocks, -(-most // block), reduction, True)
        result = _combined(b, reduction, b.unsqueeze(before, 2), result)
    result = b.reshape(result, (groups, blocks * block))
    return result if blocks * block == length else b.slice(result, 1, 0, length)


def _reduced(b: Builder, values: ir.Value, axis: int, size: int, reduction: str) -> ir.Value:
    """Reduce a block, by Reduce layers where they are exact: TensorRT builds those far sooner than pairs."""
    dtype = b.dtype(values)
    if reduction == "logaddexp":
        shift = _finite(b, _reduced(b, values, axis, size, "max"))
        terms = b.op("Exp", b.op("Sub", values, b.unsqueeze(shift, axis)))
        return b.op("Add", b.op("Log", _reduced(b, terms, axis, size, "add")), shift)
    if not has_exact_reducer(b, reduction, dtype):
        return reduce_in_pairs(b, values, axis, size, reduction)
    result = b.reduce(REDUCERS[reduction], values, axis)
    if reduction not in ("max", "min") or not dtype.is_floating_point():
        return result
    # ReduceMax and ReduceMin may drop a NaN, and a sum keeps it.
    nans = b.reduce("ReduceSum", b.op("Where", b.op("IsNaN", values), values, 0), axis)
    return b.op("Add", result, nans)


def _combined(b: Builder, reduction: str, earlier: ir.Value, later: ir.Value) -> ir.Value:
    if reduction != "logaddexp":
        return combine(b, reduction, earlier, later)
    shift = _finite(b, combine(b, "max", earlier, later))
    total = b.op("Add", *(b.op("Exp", b.op("Sub", each, shift)) for each in (earlier, later)))
    return b.op("Add", b.op("Log", total), shift)


def _finite(b: Builder, shift: ir.Value) -> ir.Value:
    """Put 0 in place of an infinite shift, which would turn an equal term into NaN."""
    return b.op("Where", b.op("Less", b.op("Abs", shift), np.inf), shift, 0)


def prefix_sum_cost(groups: Dim, length: Dim, target: Target) -> float:
    block, longest = _WITH_CUMSUM if target.has_fast_integer_cumsum else _WITHOUT_CUMSUM
    most, levels = dims.largest(length), 0
    while most > longest:
        most, levels = -(-most // block), levels + 1
    levels = levels if strips_for(groups, length, target) is None else 1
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
