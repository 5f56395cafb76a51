"""Compaction: the positions of a mask's true elements, packed to the front at full length."""

from dataclasses import dataclass

import onnx_ir as ir

from trtscatter.emit.builder import INT32, Builder
from trtscatter.ir.dims import Dim
from trtscatter.primitives.reduce import reduce_in_blocks
from trtscatter.primitives.scan import in_strips, prefix_sum, strips_for


@dataclass(frozen=True)
class Compaction:
    """The result of `compact`. All tensors are int32."""

    # (length,): the true positions in order, then zeros.
    positions: ir.Value
    # (length,): the packed position of the latest true element up to here; -1 before the first.
    slots: ir.Value
    # A scalar: the number of true elements.
    count: ir.Value


def compact(b: Builder, mask: ir.Value, length: Dim, count: ir.Value | None = None) -> Compaction:
    """Pack the positions of the true elements of the bool `mask` (length,) to the front.

    `count` is their number, if the caller has it already.
    """
    seen, count = _running_count(b, mask, length), count or count_true(b, mask, length)
    everywhere, slots = b.arange(length), b.op("Sub", seen, 1)
    # The false elements go behind the true ones, so that the scatter has no duplicate index.
    places = b.op("Where", mask, slots, b.op("Add", b.op("Sub", everywhere, seen), count))
    positions = b.op("ScatterElements", everywhere, places, b.op("Where", mask, everywhere, 0), axis=0)
    return Compaction(positions, slots, count)


def count_true(b: Builder, mask: ir.Value, length: Dim) -> ir.Value:
    if (strips := strips_for(1, length, b.target)) is not None:
        rows, _ = in_strips(b, b.reshape(b.cast(mask, INT32), (1, length)), length, strips)
        count = b.reduce("ReduceSum", b.reduce("ReduceSum", rows, 1), 0)
    elif b.target.has_integer_reduce:
        count = reduce_in_blocks(b, b.cast(mask, INT32), (length,), 0, "add")
    else:
        totals = b.op("Concat", b.constant([0], INT32), _running_count(b, mask, length), axis=0)
        count = b.op("Gather", totals, b.scalar(length))
    # The clamp changes no value, but lets the range analysis bound the blockwise sum.
    return b.op("Min", b.op("Max", count, 0), length)


def _running_count(b: Builder, mask: ir.Value, length: Dim) -> ir.Value:
    ones = b.unsqueeze(b.cast(mask, INT32), 0)
    return b.reshape(prefix_sum(b, ones, 1, length), (length,))
