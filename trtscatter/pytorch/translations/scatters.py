"""The `scatter` and `index_*` families, as ScatterElements."""

from dataclasses import dataclass, replace
from typing import Any

import onnx_ir as ir
from onnxscript import opset18 as op

from trtscatter.analysis.site_search import identity_of
from trtscatter.pytorch.translations import tensors as t
from trtscatter.pytorch.translations.tensors import BOOL, INT32, Size, Tensor

_REDUCTIONS = {"sum": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}


@dataclass(frozen=True)
class Places:
    """Where a scatter writes. `index` broadcasts to `shape`, the shape of the updates."""

    axis: int
    index: Tensor
    shape: list[Size]
    # The shapes of `index` and of the data, with 1 on each axis along which the index is broadcast.
    compact_shape: list[Size]
    compact_data_shape: list[Size]

    def write(self, data: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
        index = op.Expand(self.index, t.ints(self.shape))
        return op.ScatterElements(data, index, updates, axis=self.axis, reduction=_attribute(reduction))

    def counts(self) -> Tensor:
        """How many updates each element gets, in int32. It broadcasts to the data."""
        zeros, ones = t.full(self.compact_data_shape, 0, INT32), t.full(self.compact_shape, 1, INT32)
        return replace(self, shape=self.compact_shape).write(zeros, ones, "add")


def row_places(axis: int, index: Tensor, length: Size, data_shape: list[Size]) -> Places:
    """Return the `Places` for an int64 index of `length` values, each naming a whole slice on `axis`."""

    def on_axis(value: Size, others: list[Size]) -> list[Size]:
        return [*others[:axis], value, *others[axis + 1 :]]

    ones = [1] * len(data_shape)
    compact = on_axis(length, ones)
    return Places(
        axis, t.reshape(index, compact), on_axis(length, data_shape), compact, on_axis(data_shape[axis], ones)
    )


def reduce_into(
    data: Tensor, places: Places, updates: Tensor, dtype: ir.DataType, reduce: str, include_self: bool = True
) -> Tensor:
    reduction = _REDUCTIONS.get(reduce, reduce)
    if reduction == "mean":
        return _mean(data, places, updates, dtype, include_self)
    if not include_self:
        data = places.write(data, t.full(places.shape, identity_of(reduction, dtype), dtype))
    if dtype == BOOL:
        reduction = {"max": "add", "min": "mul"}.get(reduction, reduction)
    return places.write(data, updates, reduction)


def scatter(self: Tensor, dim: int, index: Tensor, src: Tensor, *, reduce: str = "none") -> Tensor:
    return scatter_reduce(self, dim, index, src, reduce)


def scatter_add(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return scatter_reduce(self, dim, index, src, "sum")


def scatter_value(self: Tensor, dim: int, index: Tensor, value: Any, *, reduce: str = "none") -> Tensor:
    if 0 in index.shape:
        return op.Identity(self)
    places = _element_places(self, dim, index)
    return _apply(self, places, t.full(places.shape, value, self.dtype), reduce)


def scatter_reduce(
    self: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    if 0 in index.shape:
        return op.Identity(self)
    places, updates = _element_places(self, dim, index), _at_least_1d(src)
    # PyTorch reads only as much of `src` as the index covers.
    for axis in range(t.rank(src)):
        if not t.rank(index) or src.shape[axis] != index.shape[axis]:
            updates = t.head(updates, axis, places.shape[axis])
    return _apply(self, places, updates, reduce, include_self)


def index_reduce(
    self: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    return _apply(self, _slice_places(self, dim, index), _at_least_1d(source), reduce, include_self)


def index_copy(self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    if t.rank(self) > 1 and dim % t.rank(self) == 0:
        # TensorRT would store the index of a ScatterElements, expanded to the size of the rows.
        return op.ScatterND(self, t.reshape(index, [t.product(t.sizes(index)), 1]), source)
    return index_reduce(self, dim, index, source, "none")


def index_add(self: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Tensor:
    updates = _at_least_1d(source)
    if isinstance(alpha, ir.Value) or alpha != 1:
        wide = t.work_type(self.dtype)
        updates = t.narrowed(op.Mul(op.Cast(updates, to=wide), t.scalar(alpha, wide)), self.dtype)
    return _apply(self, _slice_places(self, dim, index), updates, "sum")


def index_fill(self: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    places = _slice_places(self, dim, index)
    return _apply(self, places, t.full(places.shape, value, self.dtype), "none")


def put(self: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    shape, length = t.sizes(self), t.product(t.sizes(index))
    places = row_places(0, index, length, [t.product(shape)])
    data, updates = t.reshape(self, [t.product(shape)]), t.reshape(source, [length])
    return t.reshape(places.write(data, updates, "add" if accumulate else "none"), shape)


def _apply(self: Tensor, places: Places, updates: Tensor, reduce: str, include_self: bool = True) -> Tensor:
    result = reduce_into(_at_least_1d(self), places, updates, self.dtype, reduce, include_self)
    return result if t.rank(self) else t.reshape(result, [])


def _mean(data: Tensor, places: Places, updates: Tensor, dtype: ir.DataType, include_self: bool) -> Tensor:
    """Divide a scattered sum by a scattered count.

    No overwriting scatter may be used: the nodes' metadata says "mean", so TS303 would take it for a lost
    mean.
    """
    counts, one, wide = places.counts(), t.scalar(1, INT32), t.work_type(dtype)
    if include_self:
        mean = t.divide(places.write(data, updates, "add"), op.Add(counts, one), wide)
    else:
        total = places.write(t.full([op.Shape(data)], 0, dtype), updates, "add")
        is_written = op.Greater(counts, t.scalar(0, INT32))
        mean = op.Where(is_written, t.divide(total, op.Max(counts, one), wide), op.Cast(data, to=wide))
    return op.Cast(mean, to=dtype)


def _element_places(self: Tensor, dim: int, index: Tensor) -> Places:
    shape, data_shape = t.sizes(index) or [1], t.sizes(self) or [1]
    axis = dim % len(data_shape)
    source, repeated = t.before_expand(index)
    served = {at for at in repeated - {axis} if index.shape[at] == self.shape[at]}

    def compacted(lengths: list[Size]) -> list[Size]:
        return [1 if at in served else length for at, length in enumerate(lengths)]

    return Places(axis, t.as_index(source), shape, compacted(shape), compacted(data_shape))


def _slice_places(self: Tensor, dim: int, index: Tensor) -> Places:
    data_shape = t.sizes(self) or [1]
    return row_places(dim % len(data_shape), t.as_index(index), t.product(t.sizes(index)), data_shape)


def _at_least_1d(x: Tensor) -> Tensor:
    return x if t.rank(x) else t.reshape(x, [1])


def _attribute(reduction: str) -> str | None:
    """Return the `reduction` attribute, or None for "none", which some parsers refuse if spelled out."""
    return None if reduction == "none" else reduction
