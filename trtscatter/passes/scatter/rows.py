"""A scatter as groups of rows, the form that the reducing lowerings work on."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from trtscatter.emit.builder import Builder
from trtscatter.ir.dims import Shape
from trtscatter.ir.nodes import behind, producer_of
from trtscatter.ir.operators import RESHAPES
from trtscatter.passes.scatter import guard
from trtscatter.passes.scatter.normal_form import Layout, Scatter
from trtscatter.passes.scatter.reductions import finished


@dataclass(frozen=True)
class Rows:
    layout: Layout
    # (groups, writes) int32 in [0, bins]; `bins` marks a row to drop.
    keys: ir.Value
    # (groups, writes, width)
    updates: ir.Value


@dataclass(frozen=True)
class Reduced:
    # (groups, bins, width): the reduced updates of each bin. Undefined for a bin with no updates.
    values: ir.Value
    # (groups, bins, 1) int32: each bin's number of updates. None if `values` holds the identity for empty
    # bins and the reduction needs no counts.
    counts: ir.Value | None


def index_of(b: Builder, scatter: Scatter) -> ir.Value:
    """Return the index as (groups, writes), not yet wrapped or checked."""
    layout = scatter.layout
    return _gathered(b, scatter, scatter.index, scatter.index_shape, (layout.groups, layout.writes))


def uniform_update(scatter: Scatter) -> float | None:
    """Return the constant that all updates equal, if the bins' counts then give the result; else None.

    Such scatters compute a node's degree, or the divisor of a mean.
    """
    site = scatter.site
    # Require a real fill: a gather of uniform data still reads zero at a bad index.
    source = behind(site.updates or site.data, "Cast", "Expand", *RESHAPES)
    value = site.facts[site.updates].uniform
    is_fill = site.facts[source].tensor is not None or producer_of(source, "ConstantOfShape")
    return value.item() if is_fill and isinstance(value, np.generic) and scatter.reduction != "mul" else None


def reduce_rows(b: Builder, scatter: Scatter, reduce: Callable[[Rows], Reduced]) -> ir.Value:
    """Emit the scatter's result, given a function that reduces its rows by key."""
    return within_span(b, scatter, lambda spanned: _reduce_spanned(b, spanned, reduce))


def within_span(b: Builder, scatter: Scatter, emit: Callable[[Scatter], ir.Value]) -> ir.Value:
    """Give `emit` only the part of the data that the updates span, and put the rest back."""
    data, shape, rests = scatter.data, list(scatter.data_shape), []
    for axis in scatter.narrow_axes:
        shape[axis] = scatter.updates_shape[axis]
        rests.append((axis, b.slice(data, axis, shape[axis])))
        data = b.slice(data, axis, 0, shape[axis])
    result = emit(replace(scatter, data=data, data_shape=tuple(shape)))
    for axis, rest in reversed(rests):
        result = b.op("Concat", result, rest, axis=axis)
    return result


def _reduce_spanned(b: Builder, scatter: Scatter, reduce: Callable[[Rows], Reduced]) -> ir.Value:
    def combined(data: ir.Value) -> ir.Value:
        layout = scatter.layout
        shape = (layout.groups, layout.writes, layout.width)
        updates = _gathered(b, scatter, scatter.updates, scatter.updates_shape, shape)
        reduced = reduce(Rows(layout, guard.keys(b, index_of(b, scatter), scatter.coordinate), updates))
        result = finished(b, scatter, data, reduced.values, reduced.counts or 0)
        if reduced.counts is None:
            return result
        return b.op("Where", b.op("Greater", reduced.counts, 0), result, data)

    return by_rows(b, scatter, combined)


def by_rows(b: Builder, scatter: Scatter, change: Callable[[ir.Value], ir.Value]) -> ir.Value:
    """Apply `change` to the data as (groups, bins, width), and restore the data's shape afterwards."""
    layout, order = scatter.layout, scatter.row_order
    shape = (layout.groups, layout.bins, layout.width)
    result = change(_gathered(b, scatter, scatter.data, scatter.data_shape, shape))
    if not _moves_elements(order, scatter.data_shape):
        return b.reshape(result, scatter.data_shape)
    result = b.reshape(result, [scatter.data_shape[axis] for axis in order])
    return b.op("Transpose", result, perm=[order.index(axis) for axis in range(len(order))])


def _moves_elements(order: list[int], shape: Shape) -> bool:
    long_axes = [axis for axis in order if shape[axis] != 1]
    return long_axes != sorted(long_axes)


def _gathered(b: Builder, scatter: Scatter, value: ir.Value, shape: Shape, wanted: Shape) -> ir.Value:
    order = scatter.row_order
    return b.reshape(b.op("Transpose", value, perm=order) if _moves_elements(order, shape) else value, wanted)
