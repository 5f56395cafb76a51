"""Elementwise functions whose usual ONNX is invalid, or wrong for tiny, huge or zero arguments."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops.core import aten_scalar_tensor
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


def scalar_tensor(
    s: Any, dtype: int = -1, layout: str = "", device: str = "", pin_memory: bool = False
) -> Tensor:
    """The exporter rounds each number to float32, also one that meets a float64.

    One past float32's range is left to become infinite, as it does in the engine.
    """
    if dtype == ir.DataType.DOUBLE and isinstance(s, float) and abs(s) <= float(np.finfo(np.float32).max):
        return t.scalar(s, ir.DataType.DOUBLE)
    return aten_scalar_tensor(s, dtype)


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
