"""`x[indices] = values` and `index_put`: ScatterND for integer indices, Where for a mask."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
from onnxscript import opset18 as op

from trtscatter.pytorch.translations import tensors as t
from trtscatter.pytorch.translations.masked import check_all_rows_are_used, ordinals, spread_rows
from trtscatter.pytorch.translations.tensors import BOOL, INT32, INT64, Size, Tensor


@dataclass(frozen=True)
class _Put:
    """The operands, with the indexed axes of the data and the values' selection moved to the front."""

    data: Tensor
    dtype: ir.DataType
    indexed_shape: list[Size]
    slice_shape: list[Size]
    indices: list[Tensor]
    values: Tensor
    # Before broadcasting, with 1 for each axis that the values lack.
    values_shape: list[Size]
    selection_rank: int
    accumulate: bool

    def scatter(self, data: Tensor, points: Tensor, selection: list[Size], values: Tensor) -> Tensor:
        updates = op.Expand(values, t.ints([*selection, *self.slice_shape]))
        return op.ScatterND(data, points, updates, reduction="add" if self.accumulate else None)


def index_put(self: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Tensor:
    if not any(index is not None and _is_mask(index) for index in indices):
        return _index_put(self, indices, values, accumulate)
    return t.narrowed(_index_put(t.widened(self), indices, t.widened(values), accumulate), self.dtype)


def _index_put(self: Tensor, indices: Any, values: Tensor, accumulate: bool) -> Tensor:
    given = [index for index in indices if index is not None]
    axes = _indexed_axes(indices)
    order = [*axes, *(axis for axis in range(t.rank(self)) if axis not in axes)]
    shape = [t.size(self, axis) for axis in order]
    selection_rank = max((1 if _is_mask(index) else t.rank(index) for index in given), default=0)
    # Adjacent indices leave their selection in place; others put it first.
    start = axes[0] if axes and axes[-1] - axes[0] < len(axes) else 0
    moved, moved_shape = _selection_first(values, start, selection_rank, len(order) - len(axes))
    put = _Put(
        t.transpose(self, order),
        self.dtype,
        shape[: len(axes)],
        shape[len(axes) :],
        given,
        moved,
        moved_shape,
        selection_rank,
        accumulate,
    )
    if sum(map(_is_mask, given)) != 1 or _has_counted_size(values):
        result = _by_points(put)
    elif len(given) == 1:
        result = _by_mask(put)
    elif all(_is_mask(index) or not t.rank(index) or t.is_one(index.shape[-1]) for index in given):
        result = _by_mask_and_points(put)
    else:
        result = _by_points(put)
    return t.transpose(result, [order.index(axis) for axis in range(len(order))])


def _is_mask(index: Tensor) -> bool:
    return bool(index.dtype in (BOOL, ir.DataType.UINT8))


def _has_counted_size(x: Tensor) -> bool:
    """Return whether a size of `x` is data-dependent, as in `y[mask]`.

    The graph then has a NonZero already, and `fix` removes it together with the one that we add.
    """
    return any(re.search(r"\bu\d+\b", str(length)) for length in x.shape)


def _indexed_axes(indices: Sequence[Tensor]) -> list[int]:
    axes: list[int] = []
    axis = 0
    for index in indices:
        span = t.rank(index) if index is not None and _is_mask(index) else 1
        axes += [] if index is None else range(axis, axis + span)
        axis += span
    return axes


def _selection_first(values: Tensor, start: int, length: int, slice_rank: int) -> tuple[Tensor, list[Size]]:
    rank = length + slice_rank
    shape = ([1] * rank + t.sizes(values))[t.rank(values) :]
    if t.rank(values) > rank:
        values = op.Squeeze(values, t.ints(list(range(t.rank(values) - rank))))
    else:
        values = t.unsqueeze(values, range(rank - t.rank(values)))
    order = [*range(start, start + length), *range(start), *range(start + length, rank)]
    return t.transpose(values, order), [shape[axis] for axis in order]


def _by_points(put: _Put) -> Tensor:
    if not put.indices:
        values = op.Expand(put.values, t.ints(put.slice_shape))
        return op.Add(put.data, values) if put.accumulate else values
    if len(put.indices) == 1 and _is_mask(mask := put.indices[0]):
        points = op.Transpose(op.NonZero(mask), perm=[1, 0])
        return put.scatter(put.data, points, [op.Shape(points, start=0, end=1)], put.values)
    columns = []
    for index in put.indices:
        if _is_mask(index):
            found = op.NonZero(index)
            columns += [op.Gather(found, t.scalar(axis, INT64), axis=0) for axis in range(t.rank(index))]
        else:
            columns.append(t.as_index(index))
    return _scatter_at(put, put.data, columns, put.values)


def _scatter_at(put: _Put, data: Tensor, columns: list[Tensor], values: Tensor) -> Tensor:
    if all(column.shape is not None and column.shape == columns[0].shape for column in columns):
        selection = t.sizes(columns[0])
    else:
        joint = columns[0]
        for column in columns[1:]:
            joint = op.Add(joint, column)
        selection = [op.Shape(joint)]
        columns = [op.Expand(column, selection[0]) for column in columns]
    points = op.Concat(*(t.unsqueeze(column, [-1]) for column in columns), axis=-1)
    return put.scatter(data, points, selection, values)


def _by_mask(put: _Put) -> Tensor:
    mask = op.Cast(put.indices[0], to=BOOL)
    values = _at_full_length(put, t.reshape(mask, [t.product(put.indexed_shape)]))
    places = [] if t.is_one(put.values_shape[0]) else put.indexed_shape
    values = t.reshape(values, [*places, *put.values_shape[1:]])
    if put.accumulate:
        values = op.Add(put.data, values)
    rows = range(len(put.indexed_shape), len(put.indexed_shape) + len(put.slice_shape))
    return op.Where(t.unsqueeze(mask, rows), values, put.data)


def _by_mask_and_points(put: _Put) -> Tensor:
    """Scatter at every place of the mask, without NonZero.

    Unselected places write to a spare row, which is cut off.
    """
    axis = next(at for at, index in enumerate(put.indices) if _is_mask(index))
    end = axis + t.rank(put.indices[axis])
    before, after = put.indexed_shape[:axis], [*put.indexed_shape[end:], *put.slice_shape]
    length = t.product(put.indexed_shape[axis:end])
    mask = t.reshape(op.Cast(put.indices[axis], to=BOOL), [length])
    spare = t.full([*before, 1, *after], 0, put.dtype)
    data = op.Concat(t.reshape(put.data, [*before, length, *after]), spare, axis=axis)
    rows = op.Where(mask, t.arange(length), t.scalar(length, INT64))
    columns = [rows if at == axis else t.as_index(index) for at, index in enumerate(put.indices)]
    written = _scatter_at(put, data, columns, _at_full_length(put, mask))
    return t.reshape(t.head(written, axis, length), [*put.indexed_shape, *put.slice_shape])


def _at_full_length(put: _Put, flat_mask: Tensor) -> Tensor:
    """Spread the values to one entry for each place of the mask. A single entry is left to broadcast."""
    axis, shape = put.selection_rank - 1, put.values_shape
    if t.is_one(count := shape[axis]):
        return put.values
    check_all_rows_are_used(flat_mask, count)
    numbers = ordinals(flat_mask)
    if not isinstance(count, int):  # It may yet be 1, which serves every place.
        numbers = op.Where(op.Equal(count, t.ints([1])), op.Min(numbers, t.scalar(1, INT32)), numbers)
    order = [axis, *range(axis), *range(axis + 1, len(shape))]
    rows = spread_rows(t.transpose(put.values, order), [shape[at] for at in order], numbers, put.dtype)
    return t.transpose(rows, [order.index(at) for at in range(len(order))])
