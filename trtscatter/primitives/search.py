"""Binary search, unrolled so that TensorRT fuses it."""

import onnx_ir as ir

from trtscatter.emit.builder import INT32, Builder
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.primitives.barriers import BY_PROBES, cheap_to_repeat
from trtscatter.primitives.blocks import lengthened, stored, within_profile
from trtscatter.primitives.cost import FUSED_STEP, KERNEL_LAUNCH, typical

_LONGEST_FUSED = 2**20
_MOST_FUSED_STEPS = 22


def searchable(b: Builder, ascending: ir.Value, length: Dim, axis: int = 1) -> ir.Value:
    """Put a computed `ascending`, with `length` along `axis`, behind a fusion barrier if that helps.

    TensorRT-RTX's builder may take time in proportion to the largest length, as when a check
    reads the same input: seconds for a million, and many minutes for an unbounded axis.
    """
    if dims.largest(length) > _LONGEST_FUSED:
        return stored(b, ascending, axis)
    return cheap_to_repeat(b, ascending, axis, BY_PROBES)


def search_sorted(
    b: Builder,
    ascending: ir.Value,
    groups: Dim,
    length: Dim,
    wanted: ir.Value,
    *,
    right: bool = False,
    real: ir.Value | None = None,
) -> ir.Value:
    """Count, as int32, the elements of `ascending` (groups, length) below each of `wanted` (groups, any).

    With `right`, equal values count too. Both have one type, and no NaN. If the values are out of
    order, the result still lies in [0, length], and does not fall as `wanted` rises. `real` is an int32
    scalar: only so many of the first elements count.
    """
    room = dims.maximum(length, 1)
    ascending = within_profile(b, ascending, (groups, length), 1)
    ascending = lengthened(b, ascending, (groups, length), 1, room, 0)
    last = b.scalar(room - 1, INT32)
    if real is not None:
        last = b.op("Max", b.op("Min", b.op("Sub", real, 1), last), 0)
    steps = min(dims.largest(room), dims.MAX_SIZE).bit_length()
    # It searches a row of 2^steps - 1 elements, in which the last real one repeats.
    middle = b.op("Expand", b.constant((1 << (steps - 1)) - 1, INT32), b.op("Shape", wanted))
    for step in range(steps):
        middle = stored(b, middle, 0) if _needs_barrier(step, steps) else middle
        probed = taken(b, ascending, groups, room, b.op("Min", middle, last))
        half = (1 << (steps - 1 - step)) // 2
        up, down = b.constant(half or 1, INT32), b.constant(-half, INT32)
        # TensorRT's parser makes three layers of a LessOrEqual.
        test, moves = ("Greater", (down, up)) if right else ("Less", (up, down))
        middle = b.op("Add", middle, b.op("Where", b.op(test, probed, wanted), *moves))
    return b.op("Min", middle, length if real is None else real)


def _needs_barrier(step: int, steps: int) -> bool:
    """Return whether a search has to store its state before this step.

    Each step reads the state twice, so the tree of a fused search doubles with each. In some graphs the
    builder walks that tree, which for 31 steps takes many minutes.
    """
    return steps > _MOST_FUSED_STEPS and step == (steps + 1) // 2


def search_cost(length: Dim, wanted: Dim) -> float:
    steps = dims.largest(length).bit_length()
    return KERNEL_LAUNCH + typical(length) + typical(wanted) * (1 + steps * FUSED_STEP)


def taken(b: Builder, values: ir.Value, groups: Dim, length: Dim, positions: ir.Value) -> ir.Value:
    """Gather each group's `values` (groups, length) at its `positions` (groups, any)."""
    if groups == 1:
        return b.op("Gather", b.reshape(values, (length,)), positions)
    return b.op("GatherElements", values, positions, axis=1)
