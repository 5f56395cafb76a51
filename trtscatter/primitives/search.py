"""Binary search, unrolled so that TensorRT fuses it."""

import onnx_ir as ir

from trtscatter.emit.builder import INT32, Builder
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.primitives.barriers import BY_PROBES, cheap_to_repeat
from trtscatter.primitives.blocks import lengthened, stored, within_profile
from trtscatter.primitives.cost import FUSED_STEP, KERNEL_LAUNCH, typical

_LONGEST_FUSED = 2**20


def searchable(b: Builder, ascending: ir.Value, length: Dim, axis: int = 1) -> ir.Value:
    """Put a computed `ascending`, with `length` along `axis`, behind a fusion barrier if that helps.

    TensorRT-RTX's builder may take time in proportion to the largest length, as when a check
    reads the same input: seconds for a million, and many minutes for an unbounded axis.
    """
    if dims.largest(length) > _LONGEST_FUSED:
        return stored(b, ascending, axis)
    return cheap_to_repeat(b, ascending, axis, BY_PROBES)


def search_sorted(
    b: Builder, ascending: ir.Value, groups: Dim, length: Dim, wanted: ir.Value, *, right: bool = False
) -> ir.Value:
    """Count, as int32, the elements of `ascending` (groups, length) below each of `wanted` (groups, any).

    With `right`, equal values count too. Both have one type, and no NaN. If the values are out of
    order, the result still lies in [0, length], and does not fall as `wanted` rises.
    """
    room = dims.maximum(length, 1)
    ascending = within_profile(b, ascending, (groups, length), 1)
    ascending = lengthened(b, ascending, (groups, length), 1, room, 0)
    last_below = b.op("Expand", b.constant(-1, INT32), b.op("Shape", wanted))
    for bit in reversed(range(min(dims.largest(room), dims.MAX_SIZE).bit_length())):
        probe = b.op("Min", b.op("Add", last_below, 1 << bit), room - 1)
        is_below = b.op("LessOrEqual" if right else "Less", taken(b, ascending, groups, room, probe), wanted)
        last_below = b.op("Where", is_below, probe, last_below)
    found = b.op("Add", last_below, 1)
    return found if room == length else b.op("Min", found, length)


def search_cost(length: Dim, wanted: Dim) -> float:
    steps = dims.largest(length).bit_length()
    return KERNEL_LAUNCH + typical(length) + typical(wanted) * (1 + steps * FUSED_STEP)


def taken(b: Builder, values: ir.Value, groups: Dim, length: Dim, positions: ir.Value) -> ir.Value:
    """Gather each group's `values` (groups, length) at its `positions` (groups, any)."""
    if groups == 1:
        return b.op("Gather", b.reshape(values, (length,)), positions)
    return b.op("GatherElements", values, positions, axis=1)
