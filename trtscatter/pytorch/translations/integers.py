"""Shifts, and comparisons of sizes."""

from typing import Any

import onnx_ir as ir
import torch
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops import core

from trtscatter.pytorch.translations import tensors as t
from trtscatter.pytorch.translations.tensors import INT64, Tensor


def shift_left(x: Any, other: Any) -> Tensor:
    return _shift(x, other, "LEFT", core.aten_bitwise_left_shift)


def shift_right(x: Any, other: Any) -> Tensor:
    return _shift(x, other, "RIGHT", core.aten_bitwise_right_shift)


def _shift(x: Any, other: Any, direction: str, signed_shift: Any) -> Tensor:
    """The exporter has no `x >> tensor`, and makes int8 of a shifted uint8."""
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
    """PyTorch asserts a bound for a selection from joined selections, and that bound may pass int64."""
    return op.LessOrEqual(*(min(n, INT64.max) if isinstance(n, int) else n for n in (x, other)))
