"""`embedding_bag`, as a gather and a scatter of rows."""

from typing import Any

from onnxscript import opset18 as op

from trtscatter.ir.dims import MAX_SIZE
from trtscatter.operations.search import SEARCH
from trtscatter.pytorch.translations import tensors as t
from trtscatter.pytorch.translations.checks import translate_check
from trtscatter.pytorch.translations.scatters import reduce_into, row_places
from trtscatter.pytorch.translations.tensors import INT64, Size, Tensor

_MODES = ("sum", "mean", "amax")


def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Any = None,
    include_last_offset: bool = False,
    padding_idx: Any = None,
) -> Any:
    length, width = t.product(t.sizes(indices)), t.size(weight, 1)
    bags = t.plus(t.size(offsets, 0), -int(include_last_offset))
    words = t.reshape(t.as_index(indices), [length])
    rows = op.Gather(weight, words, axis=0)
    if per_sample_weights is not None:
        rows = op.Mul(rows, t.reshape(per_sample_weights, [length, 1]))
    # Padding, and whatever follows a last offset, goes to one more bag, which is cut off.
    _check_offsets(t.as_index(offsets), length)
    if include_last_offset:
        last = op.Slice(t.as_index(offsets), t.ints([-1]), t.ints([MAX_SIZE]))
        is_end = op.Equal(last, t.scalar(length, INT64))
        translate_check(is_end, "the last offset of embedding_bag is the number of its indices")
    bag_of = _bag_of_each(offsets, length)
    if padding_idx is not None and not (isinstance(padding_idx, int) and padding_idx < 0):
        bag_of = op.Where(op.Equal(words, t.scalar(padding_idx, INT64)), t.scalar(bags, INT64), bag_of)
    shape = [t.plus(bags, 1), width]
    places, zeros = row_places(0, bag_of, length, shape), t.full(shape, 0, weight.dtype)
    result = reduce_into(zeros, places, rows, weight.dtype, _MODES[mode], include_self=mode == 0)
    # The other three results serve only the backward pass.
    return t.head(result, 0, bags), *(t.full([0], 0, INT64) for _ in range(3))


def padded_embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Any,
    include_last_offset: bool,
    padding_idx: Any,
) -> Any:
    """Translate the overload whose negative `padding_idx` counts from the end. Elsewhere it means none."""
    if padding_idx is not None and padding_idx < 0:
        padding_idx = t.plus(t.size(weight, 0), padding_idx)
    options = (scale_grad_by_freq, mode, sparse, per_sample_weights, include_last_offset, padding_idx)
    return embedding_bag(weight, indices, offsets, *options)


def _check_offsets(offsets: Tensor, length: Size) -> None:
    is_inside = op.LessOrEqual(offsets, t.scalar(length, INT64))
    translate_check(is_inside, "no offset of embedding_bag is past its indices")
    is_ascending = op.LessOrEqual(t.head(offsets, 0, -1), op.Slice(offsets, t.ints([1]), t.ints([MAX_SIZE])))
    translate_check(is_ascending, "the offsets of embedding_bag ascend")
    translate_check(
        op.Equal(t.head(offsets, 0, 1), t.scalar(0, INT64)), "the offsets of embedding_bag start at 0"
    )


def _bag_of_each(offsets: Tensor, length: Size) -> Tensor:
    """Return the bag of each position: one less than the number of bags that start at or before it."""
    started = t.own(SEARCH, t.as_index(offsets), t.arange(length), right=1, sorted=1)
    return op.Max(op.Sub(started, t.scalar(1, INT64)), t.scalar(0, INT64))
