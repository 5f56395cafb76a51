"""Writing through a mask with no NonZero: each selected place fetches its own value."""

from collections.abc import Sequence

import onnx_ir as ir
from onnxscript import opset18 as op

from trtscatter.pytorch.translations import tensors as t
from trtscatter.pytorch.translations.tensors import INT32, Size, Tensor


def masked_scatter(self: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    dtype, self, source = self.dtype, t.widened(self), t.widened(source)
    rank = max(t.rank(self), t.rank(mask))
    shape = [_broadcast_size(self, mask, axis - rank) for axis in range(rank)]
    # A mask that selects whole rows, as of image tokens, is counted once for each row.
    compact, repeated = t.before_expand(mask)
    split = rank
    while split and (split <= rank - t.rank(mask) or split - 1 - rank + t.rank(mask) in repeated):
        if not isinstance(length := shape[split - 1], int) or length == 0:
            break
        split -= 1
    outer, inner = shape[:split], shape[split:]
    places, width = t.product(outer), t.product(inner)
    selected = op.Expand(compact, t.ints([*outer, *[1] * len(inner)]))
    available = t.product(t.sizes(source))
    count = available // width if isinstance(available, int) else op.Div(available, t.ints([width]))
    rows = t.reshape(t.head(t.reshape(source, [available]), 0, t.product([count, width])), [count, width])
    spread = spread_rows(rows, [width], ordinals(t.reshape(selected, [places])), self.dtype)
    return t.narrowed(op.Where(selected, t.reshape(spread, shape), self), dtype)


def is_all_true(self: Tensor) -> Tensor:
    """Translate `_is_all_true`, which `torch._check_tensor_all` leaves behind when a model tests its mask."""
    if not t.rank(self):  # TensorRT reduces no scalar.
        return op.Identity(self)
    missing = op.ReduceSum(op.Cast(op.Not(self), to=INT32), keepdims=0)
    return op.Equal(missing, t.scalar(0, INT32))


def ordinals(flat_mask: Tensor) -> Tensor:
    """Number the selected places of a mask from 1, and give 0 to the others."""
    flags = op.Cast(flat_mask, to=INT32)
    return op.Mul(op.CumSum(flags, t.scalar(0, INT32)), flags)


def spread_rows(rows: Tensor, row_shape: Sequence[Size], numbers: Tensor, dtype: ir.DataType) -> Tensor:
    """Gather the row for each ordinal, and zeros for 0. Too few rows show as an index out of range."""
    return op.Gather(op.Concat(t.full([1, *row_shape], 0, dtype), rows, axis=0), numbers, axis=0)


def _broadcast_size(a: Tensor, b: Tensor, from_end: int) -> Size:
    first, second = (t.size(x, t.rank(x) + from_end) if t.rank(x) >= -from_end else 1 for x in (a, b))
    return second if t.is_one(first) else first
