"""Cutting a long axis into blocks of a fixed size."""

import onnx_ir as ir

from trtscatter.emit.builder import INT32, Builder
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim, Shape, with_size


def blocks_in(length: Dim, block: int) -> Dim:
    """Return how many blocks of size `block` hold `length` elements."""
    count = dims.quotient(dims.maximum(length, 0) + (block - 1), block)
    assert count is not None
    return count


def block_of(b: Builder, positions: ir.Value, block: int) -> ir.Value:
    """Return the number of the first block that starts at or after each position."""
    return b.op("Div", b.op("Add", positions, block - 1), block)


def power_of_two_from(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def lengthened(
    b: Builder, value: ir.Value, shape: Shape, axis: int, length: Dim, filler: Dim | float
) -> ir.Value:
    """Pad `value`, whose shape is `shape`, with `filler` at the end of `axis` up to `length`."""
    if length == shape[axis]:
        return value
    extra = with_size(shape, axis, length - shape[axis])
    return b.op("Concat", value, b.full(extra, filler, b.dtype(value)), axis=axis)


def stored(b: Builder, value: ir.Value, axis: int) -> ir.Value:
    """Return `value` behind a fusion barrier: a no-op scatter that makes TensorRT store the tensor."""
    first = b.slice(value, axis, 0, 1)
    places = b.op("Expand", b.constant(0, INT32), b.op("Shape", first))
    return b.op("ScatterElements", value, places, first, axis=axis)


def within_profile(b: Builder, value: ir.Value, shape: Shape, axis: int) -> ir.Value:
    """Return `value` behind a Reshape that fails if `axis` is longer than the profile allows.

    The profile sets how many steps are unrolled, so a longer axis would otherwise give wrong values.
    """
    size = shape[axis]
    if isinstance(size, int) or dims.largest(size) >= dims.MAX_SIZE:
        return value
    sizes = [
        b.op("Min", size, dims.largest(size)) if at == axis else b.scalar(s) for at, s in enumerate(shape)
    ]
    return b.require_shape(value, sizes)
