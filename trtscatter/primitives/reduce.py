"""Reducing one axis as PyTorch does: a NaN wins a maximum or minimum, and integers overflow."""

import onnx_ir as ir

from trtscatter.analysis.site_search import identity_of
from trtscatter.emit.builder import INT32, Builder
from trtscatter.ir import dims
from trtscatter.ir.dims import Shape
from trtscatter.primitives.blocks import blocks_in, lengthened, stored

REDUCERS = {"add": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}
# The most elements that are reduced into one by one layer.
LONGEST_REDUCTION = 1024


def combine(b: Builder, reduction: str, earlier: ir.Value, later: ir.Value) -> ir.Value:
    """Apply the reduction to two tensors, element by element. The reduction "none" keeps `later`."""
    if reduction == "none":
        return later
    if reduction not in ("max", "min"):
        return b.op("Mul" if reduction == "mul" else "Add", earlier, later)
    # Max and Min may drop a NaN, and onnxruntime's are wrong for int64 values past 31 bits.
    wins = b.op("Greater" if reduction == "max" else "Less", earlier, later)
    if b.dtype(later).is_floating_point():
        wins = b.op("Or", wins, b.op("IsNaN", earlier))
    return b.op("Where", wins, earlier, later)


def has_reducer(b: Builder, reduction: str, dtype: ir.DataType) -> bool:
    """Return whether the target's Reduce layer is usable for this reduction and type at this opset."""
    if not dtype.is_floating_point() and not b.target.has_integer_reduce:
        return False
    # From opset 18 `axes` is an input, and a parser that ignores it reduces over all axes. ReduceSum has had
    # that input for longer, so every parser reads it.
    return reduction == "add" or b.opset < 18 or b.target.reads_reduce_axes_input


def has_exact_reducer(b: Builder, reduction: str, dtype: ir.DataType) -> bool:
    """Return whether a Reduce layer is usable and exact: onnxruntime's saturates and rounds integers."""
    is_exact = dtype.is_floating_point() or (dtype == INT32 and reduction in ("max", "min"))
    return is_exact and has_reducer(b, reduction, dtype)


def reduce_in_pairs(b: Builder, values: ir.Value, axis: int, size: int, reduction: str) -> ir.Value:
    """Reduce an axis whose `size` is a small power of two by combining its halves repeatedly.

    This is exact in every type and needs no Reduce layer. A fusion barrier follows, since a chain of such
    reductions takes TensorRT's builder exponential time.
    """
    while size > 1:
        size //= 2
        values = combine(b, reduction, b.slice(values, axis, 0, size), b.slice(values, axis, size))
    return stored(b, b.op("Squeeze", values, b.constant([axis])), axis - 1)


def reduce_in_blocks(b: Builder, values: ir.Value, shape: Shape, axis: int, reduction: str) -> ir.Value:
    """Reduce an axis of any length with Reduce layers, block by block, to avoid a long serial reduction."""
    most = dims.largest(shape[axis])
    while most > LONGEST_REDUCTION:
        before, after, blocks = shape[:axis], shape[axis + 1 :], blocks_in(shape[axis], LONGEST_REDUCTION)
        identity = identity_of(reduction, b.dtype(values))
        values = lengthened(b, values, shape, axis, blocks * LONGEST_REDUCTION, identity)
        values = b.reshape(values, (*before, blocks, LONGEST_REDUCTION, *after))
        values = b.reduce(REDUCERS[reduction], values, axis + 1)
        shape, most = (*before, blocks, *after), -(-most // LONGEST_REDUCTION)
    return b.reduce(REDUCERS[reduction], values, axis)
