"""Layers whose usual ONNX equals PyTorch on most inputs and sizes, and so passes on an example."""

import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops import nn
from torch.onnx._internal.exporter._torchlib.ops.nn import aten_scaled_dot_product_attention_23

from trtscatter.pytorch.translations import tensors as t
from trtscatter.pytorch.translations.tensors import BOOL, INT32, INT64, Tensor

FLOAT = ir.DataType.FLOAT
_FIRST_WITH_ATTENTION = 23


def attention(opset: int) -> Any:
    """Return the translation of `scaled_dot_product_attention` for an opset."""
    has_operator = opset >= _FIRST_WITH_ATTENTION
    usual = aten_scaled_dot_product_attention_23 if has_operator else nn.aten_scaled_dot_product_attention

    def attend(
        query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, *args: Any, **kwargs: Any
    ) -> Tensor:
        """Give zeros to a query whose keys are all masked, where the exporter gives their mean, or NaN."""
        result = usual(query, key, value, attn_mask, *args, **kwargs)
        if attn_mask is None:
            return result
        is_seen = attn_mask
        if attn_mask.dtype != BOOL:
            is_seen = op.Not(op.Equal(attn_mask, t.scalar(-math.inf, attn_mask.dtype)))
        count = op.ReduceSum(op.Cast(is_seen, to=INT32), t.ints([-1]), keepdims=1)
        return op.Where(op.Greater(count, t.scalar(0, INT32)), result, t.scalar(0, query.dtype))

    return attend


def nearest(x: Tensor, output_size: Sequence[Any] | None, scale_factors: Sequence[Any] | None) -> Tensor:
    """Translate nearest-neighbour interpolation, by gathers where Resize may take another pixel.

    PyTorch multiplies a position by the rounded ratio of the sizes, and Resize divides it by the inverse.
    """
    sizes, scales = output_size or [None] * (t.rank(x) - 2), scale_factors or [None] * (t.rank(x) - 2)
    axes = list(zip(range(2, t.rank(x)), sizes, scales, strict=True))
    if all(_is_power_of_two(scale or _ratio(size, x.shape[axis])) for axis, size, scale in axes):
        return nn.aten_upsample_nearestnd_vec(x, output_size, scale_factors)
    result = x
    for axis, size, scale in axes:
        length = t.scalar(t.size(x, axis), FLOAT)
        if scale is None:
            step = op.Div(length, t.scalar(size, FLOAT))
        else:
            step, size = t.scalar(1 / scale, FLOAT), _scaled(t.size(x, axis), scale)
        places = op.Cast(op.Mul(op.Cast(t.arange(size), to=FLOAT), step), to=INT64)
        last = t.scalar(t.plus(t.size(x, axis), -1), INT64)
        result = op.Gather(result, op.Min(op.Max(places, t.scalar(0, INT64)), last), axis=axis)
    return result


def _scaled(length: t.Size, scale: float) -> t.Size:
    """Where float32 would give a dynamic axis another length, the export has been refused by now."""
    if isinstance(length, int):
        return math.floor(length * scale)
    return op.Cast(op.Mul(op.Cast(length, to=FLOAT), t.scalar(scale, FLOAT)), to=INT64)


def _ratio(size: Any, length: Any) -> float | None:
    return size / length if isinstance(size, int) and isinstance(length, int) and length else None


def _is_power_of_two(number: float | None) -> bool:
    return number is not None and math.frexp(number)[0] == 0.5
