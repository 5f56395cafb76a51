"""Scatters. Padding is written to a spare bin in front of the data, which is then cut off.

So it takes no part in an overwrite, a mean or `include_self=False`, whatever it holds.
"""

import onnx_ir as ir

from trtscatter.analysis.site_search import identity_of
from trtscatter.emit import element_types
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim, Shape, with_size
from trtscatter.ir.nodes import attribute, operand
from trtscatter.passes.padding.counts import Blocked
from trtscatter.passes.padding.gathers import WrappedIndex, as_vector, coordinate_count, covering, wrapped
from trtscatter.passes.padding.padded import Padded, Selection
from trtscatter.passes.padding.step import PADDING, Step
from trtscatter.primitives.reduce import combine


def _scatter_elements(s: Step) -> list[Padded]:
    site = s.state.sites.get(s.node)
    data, index = s.input(0) if site is None else s.tensor(site.data), s.input(1)
    axis = s.axis(data.rank, 0)
    is_whole = index.progression == (0, 1) and data.rank == 1 and index.shape == data.shape
    if is_whole and site is not None and site.node is s.node and site.reduction == "none":
        return [Padded(_updates(s, operand(s.node, 2), index.shape), data.shape)]
    value, room = covering(s, data, index, axis)
    source = as_vector(s, index, axis) or Padded(index.core or index.value, index.shape)
    places = wrapped(s, source, data.shape[axis : axis + 1])
    targets, spare = places.value, None
    if places.is_used is not None:
        value, targets, spare = _with_spare_bins(s, value, room, axis, source, places)
    if source.rank < index.rank:
        targets = s.along(targets, axis, index.rank)
    targets = s.b.expand(targets, s.room(index.shape))
    if site is not None and site.fill is not None:
        neutral = s.filled(s.room(index.shape), identity_of(site.reduction, site.dtype), site.dtype)
        (value,) = s.b.node("ScatterElements", [value, targets, neutral], {"axis": axis}, [site.dtype])
        s.stand_for(site.fill, value)
    value = s.copy([value, targets, _updates(s, operand(s.node, 2), index.shape)])[0]
    if spare is not None:
        value = _without_spare_bins(s, value, axis, spare)
    for other, wanted in enumerate(s.room(data.shape)):
        value = s.resized(value, room, other, wanted)
    return [Padded(value, data.shape)]


def _scatter_nd(s: Step) -> list[Padded]:
    data, index = s.input(0), s.input(1)
    count, room = coordinate_count(index), s.room(data.shape)
    shape = (*index.shape[:-1], *data.shape[count:])
    selection = selection_of(s.node, index)
    updates = _updates(s, operand(s.node, 2), shape)
    if selection is not None and selection.shape == data.shape[:count]:
        return [Padded(_unpacked(s, data, selection, updates), data.shape)]
    if index.progression is not None and index.rank == 2 and s.attribute("reduction", "none") == "none":
        first, step = index.progression
        if count == 1 and step > 0 and dims.at_most(0, first):
            return [Padded(_assigned_to_slice(s, data, index, updates), data.shape)]
    places = wrapped(s, index, data.shape[:count])
    if places.is_used is None:
        return [Padded(s.copy([data.value, places.value, updates])[0], data.shape)]
    value, targets, spare = _with_spare_bins(s, data.value, room, 0, index, places, count)
    return [Padded(_without_spare_bins(s, s.copy([value, targets, updates])[0], 0, spare), data.shape)]


def selection_of(scatter: ir.Node, index: Padded) -> Selection | None:
    """Return the mask's selection if the ScatterND is `data[mask] = updates`; else None."""
    return index.selection if index.rank == 2 and attribute(scatter, "reduction") != "mean" else None


def _updates(s: Step, value: ir.Value, shape: Shape) -> ir.Value:
    updates, fact = s.tensor(value), s.facts[value]
    if updates.rank != len(shape):
        raise Blocked("has updates of the wrong rank")
    axes = [
        axis
        for axis, pair in enumerate(zip(shape, updates.shape, strict=True))
        if any(map(s.counts.varies, pair))
    ]
    if fact.tensor is not None and axes:
        s.refuse_traced_count()
    for axis in axes:
        if s.node.op_type == "ScatterND":
            s.require_equal(updates.shape[axis], shape[axis], may_broadcast=fact.uniform is not None)
        else:  # PyTorch reads only as much of `src` as the index covers
            s.require_at_most(shape[axis], updates.shape[axis], "has a value for each selected place")
    if fact.uniform is not None:
        return s.filled(s.room(shape), fact.uniform, s.b.dtype(value))
    for axis in axes:
        if updates.shape[axis] != 1:
            s.refuse_traced_length(value, updates.shape[axis])
        if not dims.at_most(shape[axis], updates.shape[axis]):
            s.counts.require_fit(updates.shape[axis], shape[axis])
        updates = s.fitted(updates, axis, shape[axis])
    return updates.value


def _has_own_spare_bins(s: Step, index: Padded, bins: Dim) -> bool:
    """Return whether each row of the padding gets a spare bin of its own, so that distinct writes stay so."""
    site = s.state.sites.get(s.node)
    if site is None or not site.is_sound or not _writes_differ(s) or s.padded_axes(index) != [0]:
        return False
    is_column = index.shape[1:] in ((), (1,)) and site.axis == 0
    return is_column and bool(site.is_distinct) and dims.at_most(s.room(index.shape)[0], bins)


def _writes_differ(s: Step) -> bool:
    return s.attribute("reduction", "none") == "none" and s.facts[s.node.inputs[2]].uniform is None


def _with_spare_bins(
    s: Step, data: ir.Value, room: Shape, axis: int, index: Padded, places: WrappedIndex, coordinates: int = 1
) -> tuple[ir.Value, ir.Value, Dim]:
    """Return the data behind its spare bins, the index that sends the padding to those, and their number."""
    b, sizes = s.b, room[axis : axis + coordinates]
    assert places.is_used is not None
    spare: Dim = 1
    unused = b.constant(0, b.dtype(places.value))
    if _has_own_spare_bins(s, index, sizes[0]):
        spare = s.room(index.shape)[0]
        unused = b.cast(s.along(s.positions(index.shape[0]), 0, index.rank), b.dtype(places.value))
    step = b.cast(
        b.sizes([spare] + [0] * (coordinates - 1)) if coordinates > 1 else b.scalar(spare), b.dtype(unused)
    )
    shifted = b.op("Add", places.value, step)
    # An index that was out of range must stay out of range.
    if not places.is_unsigned:
        negative = b.op(
            "Where", b.op("Less", places.value, -sizes[0]), b.op("Sub", places.value, step), places.value
        )
        shifted = b.op("Where", b.op("Less", places.value, 0), negative, shifted)
    data = s.joined(s.filled(with_size(room, axis, spare), 0, b.dtype(data)), data, axis)
    return data, b.op("Where", places.is_used, shifted, unused), spare


def _without_spare_bins(s: Step, scattered: ir.Value, axis: int, spare: Dim) -> ir.Value:
    if spare == 1 and _writes_differ(s):
        s.state.overwrites.add(scattered.producer())
    return s.b.slice(scattered, axis, spare)


def _assigned_to_slice(s: Step, data: Padded, index: Padded, updates: ir.Value) -> ir.Value:
    """Emit `data[first::step] = updates` without a scatter: each row of that slice gathers its update."""
    assert index.progression is not None
    b, (first, step), rows = s.b, index.progression, index.shape[0]
    if not dims.at_most(first + (rows - 1) * step + 1, data.shape[0]):
        is_inside = b.op("Less", b.scalar(first + (rows - 1) * step), data.shape[0])
        s.check(b.op("Or", is_inside, b.op("Equal", b.scalar(rows), 0)), "writes no row past the last")
    offsets = b.op("Sub", s.positions(data.shape[0]), first)
    is_written = b.is_between(offsets, -1, rows * step)
    if step > 1:
        is_written = b.op("And", is_written, b.op("Equal", b.remainder(offsets, step), 0))
    new = s.take(updates, s.room((rows, *data.shape[1:])), 0, b.op("Div", offsets, step))
    return s.choose(s.along(is_written, 0, data.rank), new, data.value)


def _unpacked(s: Step, data: Padded, selection: Selection, updates: ir.Value) -> ir.Value:
    """Emit `data[mask] = updates` without a scatter: each selected row gathers its update."""
    b, room, dtype = s.b, s.room(data.shape), s.b.dtype(data.value)
    reduction = s.attribute("reduction", "none")
    table = (selection.rows, selection.width * dims.product(room[len(selection.shape) :]))
    old = s.reshaped(data.value, table)
    new = b.op("Gather", s.reshaped(updates, table), selection.slots, axis=0)
    if reduction != "none":
        total = combine(b, reduction, s.widened(old), s.widened(new))
        new = b.cast(element_types.wrapped(b, total, dtype), dtype)
    return s.reshaped(s.choose(b.unsqueeze(selection.mask, 1), new, old), room)


PADDING.add({"ScatterElements": _scatter_elements, "ScatterND": _scatter_nd})
