"""`sort`, `unique` and `unique_consecutive`."""

from typing import Any

import onnx_ir as ir
from onnxscript import opset18 as op

from trtscatter.ir.nodes import STABLE
from trtscatter.pytorch.translations import tensors as t
from trtscatter.pytorch.translations.tensors import INT32, INT64, Tensor


def sort(self: Tensor, dim: int = -1, descending: bool = False, *, stable: Any = None) -> Any:
    """Emit TopK, and mark a stable sort for `fix`: ONNX's TopK is stable, but TensorRT's may not be."""
    if not t.rank(self):
        return op.Identity(self), t.scalar(0, INT64)
    axis = dim % t.rank(self)
    values, order = op.TopK(t.widened(self), t.ints([t.size(self, axis)]), axis=axis, largest=descending)
    if stable:
        order.producer().metadata_props[STABLE] = "1"
    return values if t.work_type(self.dtype) == self.dtype else op.Cast(values, to=self.dtype), order


def unique(
    self: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    """Translate a flat `unique`. `sorted` is ignored, since PyTorch sorts even if it is not asked to."""
    values, inverse, counts = _unique(self, None)
    inverse = inverse if t.rank(self) == 1 else t.reshape(inverse, t.sizes(self))
    return values, inverse if return_inverse else _unused(), counts if return_counts else _unused()


def unique_slices(
    self: Tensor, dim: int, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    return _unique(self, None if t.rank(self) == 1 else dim % t.rank(self))


def _unique(x: Tensor, axis: int | None) -> tuple[Tensor, Tensor, Tensor]:
    """Emit Unique in a type that onnxruntime supports; return the values, the inverse and the counts."""
    is_float = x.dtype.is_floating_point()
    wide = x.dtype if x.dtype.bitwidth == 64 else ir.DataType.FLOAT if is_float else INT64
    values, _, inverse, counts = op.Unique(x if wide == x.dtype else op.Cast(x, to=wide), axis=axis, sorted=1)
    return values if wide == x.dtype else op.Cast(values, to=x.dtype), inverse, counts


def unique_consecutive(
    self: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Keep the first slice of each run, which starts wherever a slice differs from the one before it."""
    is_flat = dim is None
    axis = 0 if dim is None else dim % t.rank(self)
    length = t.product(t.sizes(self)) if is_flat else t.size(self, axis)
    x = t.reshape(self, [length]) if is_flat and t.rank(self) != 1 else self
    others = [] if is_flat else [at for at in range(t.rank(self)) if at != axis]
    positions, zero, one = t.arange(length), t.scalar(0, INT64), t.scalar(1, INT64)

    wide = op.Cast(x, to=t.work_type(self.dtype))
    differs = op.Not(op.Equal(wide, op.Gather(wide, op.Max(op.Sub(positions, one), zero), axis=axis)))
    if others:
        changes = op.ReduceSum(op.Cast(differs, to=INT32), t.ints(others), keepdims=0)
        differs = op.Greater(changes, t.scalar(0, INT32))
    is_start = op.Or(differs, op.Equal(positions, zero))
    starts = op.Squeeze(op.NonZero(is_start), t.ints([0]))

    inverse = op.Sub(op.Cast(op.CumSum(op.Cast(is_start, to=INT32), t.scalar(0, INT32)), to=INT64), one)
    if is_flat and t.rank(self) != 1:
        inverse = t.reshape(inverse, t.sizes(self))
    bounds = op.Concat(starts, t.ints([length]), axis=0)
    counts = op.Sub(op.Gather(bounds, op.Add(t.arange(op.Shape(starts)), one), axis=0), starts)
    return (
        op.Gather(x, starts, axis=axis),
        inverse if return_inverse or not is_flat else _unused(),
        counts if return_counts or not is_flat else _unused(),
    )


def _unused() -> Tensor:
    return t.full([0], 0, INT64)
