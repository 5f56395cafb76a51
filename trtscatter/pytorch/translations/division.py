"""Division that rounds. The exporter floors a rounded quotient, so it moves large indices and cell edges."""

import itertools
from typing import Any

import onnx_ir as ir
from onnxscript import opset18 as op

from trtscatter.ir.nodes import producer_of
from trtscatter.pytorch.translations import tensors as t
from trtscatter.pytorch.translations.tensors import Tensor


def divide(x: Any, other: Any, rounding_mode: str | None = None) -> Tensor:
    """Translate `div` with any rounding mode.

    Either operand may be a number; tensors arrive in their common type.
    """
    tensor: Tensor = x if isinstance(x, ir.Value) else other
    dtype: ir.DataType = tensor.dtype
    is_exact = rounding_mode is not None and not dtype.is_floating_point()
    dtype = dtype if is_exact or dtype.is_floating_point() else ir.DataType.FLOAT
    if rounding_mode == "floor" and not is_exact:
        return op.Cast(_floor_and_rest(x, _unrounded(other), dtype)[0], to=dtype)
    work = t.work_type(dtype)
    top, bottom = (op.Cast(n, to=work) if isinstance(n, ir.Value) else t.scalar(n, work) for n in (x, other))
    quotient, zero = op.Div(top, bottom), t.scalar(0, work)
    if rounding_mode is None:
        return quotient
    if not is_exact:
        return op.Where(op.Less(quotient, zero), op.Ceil(quotient), op.Floor(quotient))
    if rounding_mode == "floor":
        # Div rounds toward zero: upward, where what is left has another sign than the divisor.
        left = op.Sub(top, op.Mul(quotient, bottom))
        is_above = op.Or(
            op.And(op.Less(left, zero), op.Greater(bottom, zero)),
            op.And(op.Greater(left, zero), op.Less(bottom, zero)),
        )
        quotient = op.Sub(quotient, op.Cast(is_above, to=work))
    return t.narrowed(quotient, dtype)


def floor_divide(x: Any, other: Any) -> Tensor:
    return divide(x, other, "floor")


def remainder(x: Any, other: Any) -> Tensor:
    tensor: Tensor = x if isinstance(x, ir.Value) else other
    dtype: ir.DataType = tensor.dtype
    if dtype.is_floating_point():
        return op.Cast(_floor_and_rest(x, other, dtype)[1], to=dtype)
    return op.Mod(*(n if isinstance(n, ir.Value) else t.scalar(n, dtype) for n in (x, other)))


def _unrounded(divisor: Any) -> Any:
    """Undo the exporter's cast of a Python divisor to the tensor's type: PyTorch divides in float32."""
    cast = producer_of(divisor, "Cast") if isinstance(divisor, ir.Value) else None
    number = None if cast is None else cast.inputs[0]
    return number if number is not None and producer_of(number, "Constant") is not None else divisor


def _floor_and_rest(x: Any, other: Any, dtype: ir.DataType) -> tuple[Tensor, Tensor]:
    """Return the floor of the exact quotient and the remainder, as PyTorch does: 1.0 // 0.1 is 9, not 10.

    PyTorch uses an exact `fmod`, which TensorRT lacks. So the factors are split in halves (Dekker's product),
    whose products are exact in any runtime.
    """
    work = dtype if dtype == ir.DataType.DOUBLE else ir.DataType.FLOAT
    top, bottom = (op.Cast(n, to=work) if isinstance(n, ir.Value) else t.scalar(n, work) for n in (x, other))
    zero, splitter = t.scalar(0, work), t.scalar(2**27 + 1 if work == ir.DataType.DOUBLE else 2**12 + 1, work)

    def halves(value: Tensor) -> tuple[Tensor, Tensor]:
        scaled = op.Mul(value, splitter)
        high = op.Sub(scaled, op.Sub(scaled, value))
        return high, op.Sub(value, high)

    quotient = op.Div(top, bottom)
    # Toward zero, so that what is left is small beside both operands.
    whole, rest = op.Where(op.Less(quotient, zero), op.Ceil(quotient), op.Floor(quotient)), top
    for first, second in itertools.product(halves(whole), halves(bottom)):
        rest = op.Sub(rest, op.Mul(first, second))
    rest = op.Where(op.Equal(whole, zero), top, rest)  # the divisor may be infinite
    is_above = op.Less(op.Mul(rest, op.Sign(bottom)), zero)
    return op.Sub(whole, op.Cast(is_above, to=work)), op.Where(is_above, op.Add(rest, bottom), rest)
