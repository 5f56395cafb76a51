"""Small steps that the translations share.

Only a translation's own arguments have a known type and shape, so callers pass those along.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
from onnxscript import evaluator
from onnxscript import opset18 as op
from torch.onnx._internal.exporter._tensors import SymbolicTensor

BOOL, INT32, INT64 = ir.DataType.BOOL, ir.DataType.INT32, ir.DataType.INT64

# The exporter's values: `ir.Value`s that record the operators applied to them.
Tensor: TypeAlias = Any
# A number, or a tensor that holds some of a shape's sizes.
Size: TypeAlias = Any

_SMALL_INTEGERS = (BOOL, ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT16)


def own(name: str, *inputs: Tensor | None, outputs: int = 1, **attributes: Any) -> Any:
    """Record a node of one of trtscatter's own operations, and return its output or the list of them."""
    domain, op_type = name.split("::")
    recorder = evaluator.default()
    results = [SymbolicTensor(recorder.opset) for _ in range(outputs)]
    recorder.nodes.append(ir.node(op_type, inputs, attributes, domain=domain, outputs=results, version=1))
    return results[0] if outputs == 1 else results


def unused() -> Tensor:
    """Return what PyTorch gives for a result that was not asked for."""
    return full([0], 0, INT64)


def rank(x: Tensor) -> int:
    return len(x.shape)


def size(x: Tensor, axis: int) -> Size:
    known = x.shape[axis]
    return known if isinstance(known, int) else op.Shape(x, start=axis, end=axis + 1)


def sizes(x: Tensor) -> list[Size]:
    return [size(x, axis) for axis in range(rank(x))]


def is_one(length: Size) -> bool:
    return isinstance(length, int) and length == 1


def product(lengths: Sequence[Size]) -> Size:
    known = int(np.prod([length for length in lengths if isinstance(length, int)]))
    result: Size = known
    for length in lengths:
        if not isinstance(length, int):
            result = length if is_one(result) else op.Mul(ints([result]), length)
    return result


def plus(length: Size, more: int) -> Size:
    return length + more if isinstance(length, int) else op.Add(length, ints([more]))


def ints(parts: Sequence[Size]) -> Tensor:
    if all(isinstance(part, int) for part in parts):
        return op.Constant(value=ir.tensor(np.array(parts, np.int64)))
    pieces = [ints([part]) if isinstance(part, int) else part for part in parts]
    return pieces[0] if len(pieces) == 1 else op.Concat(*pieces, axis=0)


def scalar(number: Any, dtype: ir.DataType) -> Tensor:
    """Return a scalar of `dtype` from a Python number, a size or a tensor with one element."""
    if isinstance(number, ir.Value):
        return op.Cast(reshape(number, []), to=dtype)
    with np.errstate(over="ignore"):
        return op.Constant(value=ir.tensor(np.array(number).astype(dtype.numpy())))


def full(shape: Sequence[Size], number: Any, dtype: ir.DataType) -> Tensor:
    return op.Expand(scalar(number, dtype), ints(shape))


def arange(length: Size) -> Tensor:
    return op.Range(scalar(0, INT64), scalar(length, INT64), scalar(1, INT64))


def reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    return op.Reshape(x, ints(shape), allowzero=1)


def unsqueeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    return op.Unsqueeze(x, ints(list(axes))) if axes else x


def head(x: Tensor, axis: int, length: Size) -> Tensor:
    return op.Slice(x, ints([0]), ints([length]), ints([axis]))


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    return x if list(order) == sorted(order) else op.Transpose(x, perm=list(order))


def as_index(index: Tensor) -> Tensor:
    return index if index.dtype == INT64 else op.Cast(index, to=INT64)


def widened(x: Tensor) -> Tensor:
    """Cast bool and small integers to int32, since runtimes lack arithmetic, Where or constants for them."""
    if work_type(x.dtype) == x.dtype:
        return x
    wide = op.Cast(x, to=INT32)
    wide.dtype, wide.shape = INT32, x.shape
    return wide


def work_type(dtype: ir.DataType) -> ir.DataType:
    return INT32 if dtype in _SMALL_INTEGERS else dtype


def narrowed(x: Tensor, dtype: ir.DataType) -> Tensor:
    """Cast from the work type back to `dtype`, wrapping on overflow as PyTorch does; Cast may saturate."""
    if work_type(dtype) == dtype:
        return x
    if dtype != BOOL:
        least, span = scalar(dtype.min, INT32), scalar(1 << dtype.bitwidth, INT32)
        x = op.Add(_remainder(op.Add(_remainder(op.Sub(x, least), span), span), span), least)
    return op.Cast(x, to=dtype)


def _remainder(x: Tensor, divisor: Tensor) -> Tensor:
    """Compute the truncated remainder by division, since standard TensorRT gets Mod wrong above 2^24."""
    return op.Sub(x, op.Mul(op.Div(x, divisor), divisor))


def divide(total: Tensor, count: Tensor, dtype: ir.DataType) -> Tensor:
    """Divide by a positive count, giving `dtype`. Integers round down as in PyTorch, not toward zero."""
    wide = ir.DataType.FLOAT if dtype.is_floating_point() and dtype.bitwidth < 32 else dtype
    total, count = op.Cast(total, to=wide), op.Cast(count, to=wide)
    quotient = op.Div(total, count)
    if dtype.is_floating_point():
        return op.Cast(quotient, to=dtype)
    return op.Sub(quotient, op.Cast(op.Greater(op.Mul(quotient, count), total), to=dtype))


def before_expand(x: Tensor) -> tuple[Tensor, set[int]]:
    """The tensor that `x` is a broadcast of, and the axes of `x` along which it does not vary."""
    source = x
    while (node := source.producer()) is not None and node.op_type in ("Expand", "Identity", "Cast"):
        if node.inputs[0].shape is None or node.inputs[0].dtype != x.dtype:
            break
        source = node.inputs[0]
    before = [1] * (rank(x) - rank(source)) + list(source.shape)
    return source, {axis for axis, length in enumerate(before) if is_one(length)}
