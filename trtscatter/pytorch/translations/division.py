"""`torch.div` with a rounding mode. The exporter divides integers in float32, which rounds large indices."""

from typing import Any

import onnx_ir as ir
from onnxscript import opset18 as op

from trtscatter.pytorch.translations import tensors as t
from trtscatter.pytorch.translations.tensors import Tensor


def divide(x: Any, other: Any, rounding_mode: str | None = None) -> Tensor:
    """Either operand may be a Python number. Tensors arrive in their common type."""
    tensor: Tensor = x if isinstance(x, ir.Value) else other
    dtype: ir.DataType = tensor.dtype
    is_exact = rounding_mode is not None and not dtype.is_floating_point()
    dtype = dtype if is_exact or dtype.is_floating_point() else ir.DataType.FLOAT
    work = t.work_type(dtype)
    top, bottom = (op.Cast(n, to=work) if isinstance(n, ir.Value) else t.scalar(n, work) for n in (x, other))
    quotient, zero = op.Div(top, bottom), t.scalar(0, work)
    if rounding_mode is None:
        return quotient
    if not is_exact:
        down = op.Floor(quotient)
        return (
            down if rounding_mode == "floor" else op.Where(op.Less(quotient, zero), op.Ceil(quotient), down)
        )
    if rounding_mode == "floor":
        # Div rounds toward zero: upward, where what is left has another sign than the divisor.
        left = op.Sub(top, op.Mul(quotient, bottom))
        is_above = op.Or(
            op.And(op.Less(left, zero), op.Greater(bottom, zero)),
            op.And(op.Greater(left, zero), op.Less(bottom, zero)),
        )
        quotient = op.Sub(quotient, op.Cast(is_above, to=work))
    return t.narrowed(quotient, dtype)
