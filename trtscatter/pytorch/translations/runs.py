"""`unique_consecutive`, as a mask of the places where a run starts."""

from typing import Any

from onnxscript import opset18 as op

from trtscatter.pytorch.translations import tensors as t
from trtscatter.pytorch.translations.tensors import INT32, INT64, Tensor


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
        inverse if return_inverse or not is_flat else t.unused(),
        counts if return_counts or not is_flat else t.unused(),
    )
