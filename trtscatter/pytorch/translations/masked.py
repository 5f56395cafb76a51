"""Writing through a mask with no NonZero: each selected place fetches its own value."""

from collections.abc import Sequence

import onnx_ir as ir
from onnxscript import opset18 as op

from trtscatter.ir import checks
from trtscatter.pytorch.translations import tensors as t
from trtscatter.pytorch.translations.checks import translate_check
from trtscatter.pytorch.translations.tensors import INT32, INT64, Size, Tensor

# A check of its own, since it does not hold of a module that skips the assignment for an empty mask.
MASK_IS_NOT_EMPTY = "the mask selects some place for the values"
_CHECK = f"{checks.DOMAIN}::{checks.OP_TYPE}"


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
    spread = spread_rows(rows, [count, width], ordinals(t.reshape(selected, [places])), self.dtype)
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


def spread_rows(rows: Tensor, shape: Sequence[Size], numbers: Tensor, dtype: ir.DataType) -> Tensor:
    """Gather the row for each ordinal, and zeros for 0. Too few rows count as an index out of range."""
    has_row = op.LessOrEqual(numbers, op.Cast(t.scalar(shape[0], INT64), to=INT32))
    message = "there is a value for each place that the mask selects"
    numbers = t.own(_CHECK, has_row, numbers, t.scalar(0, INT32), message=message, kind="index")
    return op.Gather(op.Concat(t.full([1, *shape[1:]], 0, dtype), rows, axis=0), numbers, axis=0)


def check_all_rows_are_used(flat_mask: Tensor, count: Size) -> None:
    """Check that an assignment has no rows to spare, unless it has only one, which PyTorch broadcasts."""
    selected = op.Cast(op.ReduceSum(op.Cast(flat_mask, to=INT32), keepdims=0), to=INT64)
    rows, one = t.scalar(count, INT64), t.scalar(1, INT64)
    is_single, is_empty = op.LessOrEqual(rows, one), op.Less(selected, one)
    is_used = op.Or(op.LessOrEqual(rows, selected), op.Or(is_single, is_empty))
    translate_check(is_used, "the mask selects a place for each value")
    translate_check(op.Or(is_single, op.Not(is_empty)), MASK_IS_NOT_EMPTY)


def _broadcast_size(a: Tensor, b: Tensor, from_end: int) -> Size:
    first, second = (t.size(x, t.rank(x) + from_end) if t.rank(x) >= -from_end else 1 for x in (a, b))
    return second if t.is_one(first) else first
