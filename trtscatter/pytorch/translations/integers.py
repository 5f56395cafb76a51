"""Shifts, and arithmetic on sizes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops import core

from trtscatter.pytorch.translations import tensors as t
from trtscatter.pytorch.translations.tensors import INT64, Tensor

# The most elements that TensorRT takes in a tensor from which a size is computed.
_SHAPE_TENSOR_LENGTH = 64


def shift_left(x: Any, other: Any) -> Tensor:
    return _shift(x, other, "LEFT", core.aten_bitwise_left_shift)


def shift_right(x: Any, other: Any) -> Tensor:
    return _shift(x, other, "RIGHT", core.aten_bitwise_right_shift)


def _shift(x: Any, other: Any, direction: str, signed_shift: Any) -> Tensor:
    """Shift in the promoted type. The exporter has no `x >> tensor`, and makes int8 of a shifted uint8."""
    promoted = torch.result_type(_stand_in(x), _stand_in(other))
    dtype = ir.DataType[str(promoted).removeprefix("torch.").upper()]
    operands = [op.Cast(n, to=dtype) if isinstance(n, ir.Value) else t.scalar(n, dtype) for n in (x, other)]
    for value in operands:
        value.dtype = dtype
    return signed_shift(*operands) if dtype.is_signed() else op.BitShift(*operands, direction=direction)


def _stand_in(x: Any) -> Any:
    if not isinstance(x, ir.Value):
        return x
    tensor: Tensor = x
    return torch.empty([0] * t.rank(tensor), dtype=getattr(torch, tensor.dtype.name.lower()))


def at_most(x: Any, other: Any) -> Tensor:
    """Translate `<=` with constants clamped to int64.

    The bound that PyTorch asserts for a selection from concatenated selections can exceed that type.
    """
    return op.LessOrEqual(*(min(n, INT64.max) if isinstance(n, int) else n for n in (x, other)))


def both(x: Any, other: Any) -> Tensor:
    return _bitwise("And", x, other)


def either(x: Any, other: Any) -> Tensor:
    return _bitwise("Or", x, other)


def _bitwise(op_type: str, x: Any, other: Any) -> Tensor:
    """Translate `&` or `|` of sizes or their tests. The exporter's fails if the first is a plain number."""
    dtype = next((n.dtype for n in (x, other) if isinstance(n, ir.Value)), None) or t.BOOL
    operands = [n if isinstance(n, ir.Value) else t.scalar(n, dtype) for n in (x, other)]
    return getattr(op, op_type if dtype == t.BOOL else f"Bitwise{op_type}")(*operands)


def square_root(x: Tensor) -> Tensor:
    """`math.sqrt` of a size, where it scales a tensor."""
    return op.Sqrt(op.Cast(x, to=ir.DataType.FLOAT))


def truncated_quotient(x: int, other: int) -> int:
    """The target, in an FX graph, of a division that rounds toward zero as ONNX's Div does."""
    return abs(x) // abs(other) * (1 if (x < 0) == (other < 0) else -1)


def translate_truncated_quotient(x: Any, other: Any) -> Tensor:
    return op.Div(x, other)


def step_function(x: Any, edges: Sequence[int], rises: Sequence[int]) -> Any:
    """The sum of the `rises` whose edge is at or below `x`. The edges ascend."""
    return np.cumsum([0, *rises])[np.searchsorted(edges, x, side="right")]


def translate_step_function(x: Tensor, edges: Sequence[int], rises: Sequence[int]) -> Tensor:
    total = t.scalar(0, INT64)
    for start in range(0, len(edges), _SHAPE_TENSOR_LENGTH):
        part = slice(start, start + _SHAPE_TENSOR_LENGTH)
        is_reached = op.Cast(op.Greater(x, t.ints([edge - 1 for edge in edges[part]])), to=INT64)
        total = op.Add(total, op.ReduceSum(op.Mul(is_reached, t.ints(rises[part])), keepdims=0))
    return total


class Floats:
    """An operand of an FX node that holds float32 values, and does not print them."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values.astype(np.float32)

    def __repr__(self) -> str:
        return "..."


def look_up(place: int, table: Floats) -> float:
    """The target, in an FX graph, of a Gather from a constant table."""
    return float(table.values[place])


def translate_look_up(place: Tensor, table: Floats) -> Tensor:
    return op.Gather(op.Constant(value=ir.tensor(table.values)), place)
