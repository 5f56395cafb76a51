"""Elementwise functions and `arange`, where the usual ONNX is invalid or wrong for some arguments."""

import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops.core import aten_arange_start_step
from torch.onnx._internal.exporter._torchlib.ops import core

from trtscatter.pytorch.translations import tensors as t
from trtscatter.pytorch.translations.tensors import Tensor

# Below this magnitude four terms of a series are exact in float32. Above it the plain formula loses under
# six bits.
_SMALL = 1 / 32


def add(x: Any, other: Any, alpha: Any = 1) -> Tensor:
    """The exporter writes an Add of bools, which ONNX does not have."""
    if getattr(x, "dtype", None) != t.BOOL:
        return core.aten_add(x, other, alpha=alpha)
    return op.Or(x, other) if alpha else op.Identity(x)


def arange(start: Any, end: Any, step: Any = 1, dtype: int = -1, **_: Any) -> Tensor:
    """The exporter counts in float32, which rounds the values of wider types and can change the length."""
    ends, is_double = (start, end, step), dtype == ir.DataType.DOUBLE
    if all(isinstance(n, int) or getattr(n, "dtype", None) == t.INT64 for n in ends):
        if is_double or dtype == t.INT32:
            return op.Cast(aten_arange_start_step(*ends, t.INT64), to=dtype)
    elif all(isinstance(n, int | float) for n in ends) and (is_double or dtype in (-1, ir.DataType.FLOAT)):
        # Half a step short of the first value that is left out, no rounding changes the length.
        end = start + (math.ceil((end - start) / step) - 0.5) * step
        if is_double:
            return op.Range(*(t.scalar(n, ir.DataType.DOUBLE) for n in (start, end, step)))
    return aten_arange_start_step(start, end, step, dtype)


def log1p(x: Tensor) -> Tensor:
    return _log1p(x, x.dtype)


def expm1(x: Tensor) -> Tensor:
    plain = op.Sub(op.Exp(x), t.scalar(1, x.dtype))
    return _by_series_if_small(x, [1, 1 / 2, 1 / 6, 1 / 24], plain, x.dtype)


def log_sigmoid(x: Tensor) -> Tensor:
    return op.Sub(op.Min(x, t.scalar(0, x.dtype)), _log1p(op.Exp(op.Neg(op.Abs(x))), x.dtype))


def logaddexp(x: Tensor, other: Tensor) -> Tensor:
    # Two equal infinities have no difference.
    gap = op.Where(op.Equal(x, other), t.scalar(0, x.dtype), op.Abs(op.Sub(x, other)))
    return op.Add(op.Max(x, other), _log1p(op.Exp(op.Neg(gap)), x.dtype))


def atan2(y: Tensor, x: Tensor) -> Tensor:
    zero, one = t.scalar(0, y.dtype), t.scalar(1, y.dtype)

    def is_negative(number: Tensor) -> Tensor:
        """Only its reciprocal shows the sign of a zero."""
        return op.Or(op.Less(number, zero), op.Less(op.Div(one, number), zero))

    # Two zeros, or two infinities, have no quotient.
    slope = op.Where(op.Equal(op.Abs(y), op.Abs(x)), op.Mul(op.Sign(y), op.Sign(x)), op.Div(y, x))
    angle = op.Atan(slope)
    turn = op.Where(is_negative(y), t.scalar(-math.pi, y.dtype), t.scalar(math.pi, y.dtype))
    return op.Where(is_negative(x), op.Add(angle, turn), angle)


def _log1p(x: Tensor, dtype: ir.DataType) -> Tensor:
    plain = op.Log(op.Add(x, t.scalar(1, dtype)))
    return _by_series_if_small(x, [1, -1 / 2, 1 / 3, -1 / 4], plain, dtype)


def _by_series_if_small(x: Tensor, factors: Sequence[float], plain: Tensor, dtype: ir.DataType) -> Tensor:
    """`factors` are those of x, x² and so on."""
    total = op.Mul(x, t.scalar(factors[-1], dtype))
    for factor in reversed(factors[:-1]):
        total = op.Mul(x, op.Add(total, t.scalar(factor, dtype)))
    limit = _SMALL**2 if dtype == ir.DataType.DOUBLE else _SMALL
    return op.Where(op.Less(op.Abs(x), t.scalar(limit, dtype)), total, plain)
