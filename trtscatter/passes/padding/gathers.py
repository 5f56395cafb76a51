"""Gathers on padded tensors. The padding of an index reads element 0."""

from typing import NamedTuple

import onnx_ir as ir

from trtscatter.analysis.domains.interval_math import is_made_of_input_sizes
from trtscatter.analysis.index_traits import unrepeated
from trtscatter.ir import dims
from trtscatter.ir.dims import Shape, with_size
from trtscatter.ir.nodes import behind, operand, operator
from trtscatter.ir.operators import RESHAPES, SCATTERS
from trtscatter.passes.padding.counts import Blocked
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import PADDING, Step


class WrappedIndex(NamedTuple):
    """An index, ready for data with padding."""

    value: ir.Value
    # False where the index is padding or has failed its check. None if it is neither anywhere.
    is_used: ir.Value | None
    # Whether each value that is used is known not to be negative.
    is_unsigned: bool


def wrapped(s: Step, index: Padded, sizes: Shape) -> WrappedIndex:
    """Wrap negative indices by the real sizes, not the capacities. `sizes` has one for each coordinate.

    An index past the real rows would name the padding, where no guard stops it, so it is checked here.
    """
    b, site, real = s.b, s.state.sites.get(s.node), s.is_real(index.shape)
    is_unsigned = site is not None and site.is_sound and not site.may_be_negative
    if not any(map(s.counts.varies, sizes)):
        return WrappedIndex(index.value, real, is_unsigned)
    ends = b.cast(b.sizes(sizes) if len(sizes) > 1 else b.scalar(sizes[0]), b.dtype(index.value))
    may_wrap = site is None or not site.is_sound or any(c.may_wrap for c in site.coordinates)
    places = b.from_end(index.value, ends) if may_wrap else index.value
    if site is not None and site.is_sound and site.is_in_range:
        return WrappedIndex(places, real, True)
    is_valid = b.is_between(places, -1, ends)
    s.check(is_valid if real is None else b.op("Or", is_valid, b.op("Not", real)), "names only selected rows")
    # A whole index of a scatter stays as it is, since what made it may know its order.
    is_kept = real is None and operator(s.node) in SCATTERS
    if is_kept or b.settings.unchecked or b.settings.report_bad_indices or len(sizes) > 1:
        return WrappedIndex(places, real, is_unsigned)
    # Leaving out what failed proves the index in range, which spares it a second check and a guard.
    return WrappedIndex(places, is_valid if real is None else b.op("And", is_valid, real), True)


def as_vector(s: Step, index: Padded, axis: int) -> Padded | None:
    """Return the padded vector that the index only reshapes and repeats, if it runs along `axis`.

    Nodes that take it in different shapes then share its check, and scatters its sort.
    """
    if s.padded_axes(index) != [axis]:
        return None
    source, shape = unrepeated(s.facts, operand(s.node, 1))
    vector = behind(source, *RESHAPES)
    is_along = dims.product(with_size(shape, axis, 1)) == 1 and s.facts[vector].rank == 1
    found = s.state.tensors.get(vector) if is_along else None
    return found if found is not None and found.shape == (index.shape[axis],) else None


def covering(s: Step, data: Padded, index: Padded, axis: int) -> tuple[ir.Value, Shape]:
    """Pad the data to at least an elementwise index's capacity off `axis`; return it and its padded shape."""
    value, room = data.value, s.room(data.shape)
    for other in sorted({*s.padded_axes(data), *s.padded_axes(index)} - {axis}):
        s.require_at_most(index.shape[other], data.shape[other], "has no more indices than selected rows")
        wanted = dims.maximum(room[other], s.counts.capacity(index.shape[other]))
        value, room = s.resized(value, room, other, wanted), with_size(room, other, wanted)
    return value, room


def coordinate_count(index: Padded) -> int:
    if not index.shape or not isinstance(index.shape[-1], int):
        raise Blocked("has an index whose last axis is not of a fixed size")
    return index.shape[-1]


def _safe_index(s: Step, index: Padded, sizes: Shape) -> ir.Value:
    is_column = index.shape[1:] in ((), (1,)) and index.selection is None
    source = (as_vector(s, index, 0) if is_column else None) or index
    value, is_used, _ = wrapped(s, source, sizes)
    if is_used is not None and index.selection is None:
        value = s.choose(is_used, value, 0)
    # The vector may be int32, which GatherND does not take.
    return s.b.unsqueeze(s.b.cast(value, s.b.dtype(index.value)), *range(source.rank, index.rank))


def _with_first_element(s: Step, data: ir.Value, room: Shape, index: Padded, axes: range) -> ir.Value:
    """Give the padding of the index an element to read, where the data's length is read from values.

    `x.new_zeros(index.max() + 1)` has no rows if nothing is selected, though the padded index has some.
    """
    for axis in axes if s.padded_axes(index) else ():
        size = room[axis]
        has_row = dims.at_most(1, size) or dims.at_most(dims.product(s.room(index.shape)), size)
        if not is_made_of_input_sizes(size) and not has_row:
            s.require_at_most(dims.minimum(dims.product(index.shape), 1), size, "has a row for its index")
            data = s.resized(data, room, axis, dims.maximum(size, 1))
            room = with_size(room, axis, dims.maximum(size, 1))
    return data


def _gather(s: Step) -> list[Padded]:
    data, index = s.input(0), s.input(1)
    axis = s.axis(data.rank, 0)
    shape = (*data.shape[:axis], *index.shape, *data.shape[axis + 1 :])
    value = _with_first_element(s, data.value, s.room(data.shape), index, range(axis, axis + 1))
    return [Padded(s.copy([value, _safe_index(s, index, data.shape[axis : axis + 1])])[0], shape)]


def _gather_elements(s: Step) -> list[Padded]:
    data, index = s.input(0), s.input(1)
    axis = s.axis(data.rank, 0)
    value = _with_first_element(s, *covering(s, data, index, axis), index, range(axis, axis + 1))
    return [Padded(s.copy([value, _safe_index(s, index, data.shape[axis : axis + 1])])[0], index.shape)]


def _gather_nd(s: Step) -> list[Padded]:
    data, index, batch = s.input(0), s.input(1), s.attribute("batch_dims", 0)
    end = batch + coordinate_count(index)
    for axis in range(batch):
        if s.counts.varies(data.shape[axis]) or s.counts.varies(index.shape[axis]):
            s.require_equal(data.shape[axis], index.shape[axis])
            data = s.fitted(data, axis, index.shape[axis])
    value = _with_first_element(s, data.value, s.room(data.shape), index, range(batch, end))
    value = s.copy([value, _safe_index(s, index, data.shape[batch:end])])[0]
    return [Padded(value, (*index.shape[:-1], *data.shape[end:]))]


PADDING.add({"Gather": _gather, "GatherElements": _gather_elements, "GatherND": _gather_nd})
