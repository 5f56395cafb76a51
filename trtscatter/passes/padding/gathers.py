"""Gathers on padded tensors. The padding of an index reads element 0."""

import onnx_ir as ir

from trtscatter.ir import dims
from trtscatter.ir.dims import Shape, with_size
from trtscatter.passes.padding.counts import Blocked
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import PADDING, Step


def wrapped(s: Step, index: Padded, sizes: Shape) -> ir.Value:
    """Wrap negative indices by the real sizes, not the capacities. `sizes` has one for each coordinate.

    An index past the real rows would name the padding, where no guard stops it, so it is checked here.
    """
    b, site = s.b, s.state.sites.get(s.node)
    if not any(map(s.counts.varies, sizes)):
        return index.value
    ends = b.cast(b.sizes(sizes) if len(sizes) > 1 else b.scalar(sizes[0]), b.dtype(index.value))
    is_unsigned = site is not None and site.is_sound and not any(c.may_wrap for c in site.coordinates)
    places = index.value if is_unsigned else b.from_end(index.value, ends)
    if site is not None and site.is_sound and site.is_in_range:
        return places
    is_valid = b.is_between(places, -1, ends)
    real = s.is_real(index.shape)
    s.check(is_valid if real is None else b.op("Or", is_valid, b.op("Not", real)), "names only selected rows")
    return places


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
    value = wrapped(s, index, sizes)
    return value if index.selection is not None else s.cleared(Padded(value, index.shape), 0)


def _gather(s: Step) -> list[Padded]:
    data, index = s.input(0), s.input(1)
    axis = s.axis(data.rank, 0)
    shape = (*data.shape[:axis], *index.shape, *data.shape[axis + 1 :])
    return [Padded(s.copy([data.value, _safe_index(s, index, data.shape[axis : axis + 1])])[0], shape)]


def _gather_elements(s: Step) -> list[Padded]:
    data, index = s.input(0), s.input(1)
    axis = s.axis(data.rank, 0)
    value, _ = covering(s, data, index, axis)
    return [Padded(s.copy([value, _safe_index(s, index, data.shape[axis : axis + 1])])[0], index.shape)]


def _gather_nd(s: Step) -> list[Padded]:
    data, index, batch = s.input(0), s.input(1), s.attribute("batch_dims", 0)
    end = batch + coordinate_count(index)
    for axis in range(batch):
        if s.counts.varies(data.shape[axis]) or s.counts.varies(index.shape[axis]):
            s.require_equal(data.shape[axis], index.shape[axis])
            data = s.fitted(data, axis, index.shape[axis])
    value = s.copy([data.value, _safe_index(s, index, data.shape[batch:end])])[0]
    return [Padded(value, (*index.shape[:-1], *data.shape[end:]))]


PADDING.add({"Gather": _gather, "GatherElements": _gather_elements, "GatherND": _gather_nd})
