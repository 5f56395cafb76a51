"""Operators that cut, join or repeat along an axis."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.domains.shapes import slice_position
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim, with_size
from trtscatter.ir.nodes import behind, producer_of
from trtscatter.ir.operators import RESHAPES
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import PADDING, Step


def _slice(s: Step) -> list[Padded]:
    tensor, starts, ends = s.input(0), s.sizes(1), s.sizes(2)
    axes = [range(tensor.rank)[axis] for axis in (s.ints(3) if s.has(3) else range(len(starts)))]
    steps = s.ints(4) if s.has(4) else [1] * len(starts)
    plain = []
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if any(map(s.counts.varies, (tensor.shape[axis], start, end))):
            tensor = _slice_axis(s, tensor, axis, start, end, step)
        else:
            plain.append((start, end, axis, step))
    if not plain:
        return [tensor]
    value = s.b.op("Slice", tensor.value, *map(s.b.sizes, zip(*plain, strict=True)))
    return s.results([value], tensor.shape)


def refuse_traced_head(s: Step, tensor: Padded, axis: int, end: Dim) -> None:
    """Refuse `zeros(len(rows))[:count]` where tracing has made a constant of `len(rows)`.

    At a larger count the slice is too short for whatever it is combined with.
    """
    size, fact = tensor.shape[axis], s.facts[tensor.value]
    is_made_up = fact.uniform is not None or (fact.tensor is not None and not tensor.value.is_initializer())
    is_traced = (is_made_up and isinstance(size, int) and size > 1) or (axis == 0 and _is_a_head(s, tensor))
    is_short = s.counts.varies(end) and not dims.at_most(s.counts.capacity(end), size)
    if is_traced and is_short and not s.counts.computed.issuperset(im.roots(end)):
        s.refuse_traced_count()


def _slice_axis(s: Step, tensor: Padded, axis: int, start: Dim, end: Dim, step: int) -> Padded:
    refuse_traced_head(s, tensor, axis, end)
    size = tensor.shape[axis]
    first = _position(s, start, size)
    if step > 0:
        span = _position(s, end, size) - first
    else:
        first = dims.minimum(first, size - 1)
        span = first - _position(s, end, size, least=-1)
    length = s.steps_in(span, step)
    if (first, step) == (0, 1):
        part = s.fitted(tensor, axis, length)
    else:
        part = s.taken(tensor, axis, s.b.op("Add", s.b.op("Mul", s.positions(length), step), first), length)
    if tensor.rank > 1 or (whole := tensor.progression or _progression(s, tensor.value)) is None:
        return part
    return replace(part, progression=(whole[0] + first * whole[1], step * whole[1]))


def _progression(s: Step, value: ir.Value) -> tuple[Dim, int] | None:
    """Return the start and step of an unpadded `arange`, which an exporter may have stored."""
    if (stored := s.b.constant_of(value)) is not None:
        return (0, 1) if np.array_equal(stored, np.arange(len(stored))) else None
    node = producer_of(value, "Range")
    start, step = (s.facts[node.inputs[at]].ints() for at in (0, 2)) if node else (None, None)
    return (start[0], step[0]) if start and step else None


def _position(s: Step, position: Dim, size: Dim, least: int = 0) -> Dim:
    """Return a Slice's start or end counted from the front, also if its sign is known only at run time."""
    if (found := slice_position(position, size, least)) is not None:
        return found
    number = s.b.op("Min", s.b.from_end(s.b.scalar(position), size), size)
    return s.clamped(number, least, s.counts.capacity(size))


def _is_a_head(s: Step, tensor: Padded) -> bool:
    """Return whether the tensor is like `x[:3]`, reshaped or not, as tracing writes `x[:len(rows)]`."""
    node = producer_of(behind(tensor.value, *RESHAPES), "Slice")
    if node is None or len(node.inputs) < 4 or s.padded_axes(tensor):
        return False
    starts, ends, axes = (s.facts[each].ints() for each in node.inputs[1:4])
    return starts == axes == [0] and ends is not None and 0 < ends[0] < dims.MAX_SIZE


def _concat(s: Step) -> list[Padded]:
    parts = s.inputs()
    axis = s.axis(parts[0].rank, 0)
    for other in {other for part in parts for other in s.padded_axes(part)} - {axis}:
        size = next(part.shape[other] for part in parts if s.counts.varies(part.shape[other]))
        if any(s.facts[part.value].tensor is not None for part in parts):
            s.refuse_traced_count()
        for part in parts:
            s.refuse_traced_length(part.value, part.shape[other])
            s.require_equal(part.shape[other], size)
        parts = [s.fitted(part, other, size) for part in parts]
    value = s.copy([part.value for part in parts])[0]
    sizes = [part.shape[axis] for part in parts]
    total, room = sum(sizes), with_size(s.room(parts[0].shape), axis, sum(s.room(sizes)))
    shape = with_size(parts[0].shape, axis, total)
    if not any(map(s.counts.varies, sizes[:-1])):
        return [Padded(s.resized(value, room, axis, s.counts.capacity(total)), shape)]
    # Each later part moves up, over the padding of those before it.
    positions = sources = s.positions(total)
    for count, size in enumerate(sizes[:-1], 1):
        if s.counts.varies(size):
            gap = s.b.scalar(s.counts.capacity(size) - size)
            is_before = s.b.op("Less", positions, sum(sizes[:count]))
            sources = s.b.op("Add", sources, s.b.op("Where", is_before, 0, gap))
    return [Padded(s.take(value, room, axis, sources), shape)]


def _split(s: Step) -> list[Padded]:
    source = s.input(0)
    axis = s.axis(source.rank, 0)
    sizes = s.sizes(1) if s.has(1) else []
    if any(map(s.counts.varies, sizes)):
        ends = [sum(sizes[:count]) for count in range(len(sizes) + 1)]
        s.require_equal(ends[-1], source.shape[axis])
        return [_slice_axis(s, source, axis, ends[i], ends[i + 1], 1) for i in range(len(sizes))]
    if s.counts.varies(source.shape[axis]):
        s.refuse_traced_count()
        s.require_whole(source, [axis])
    return s.results(s.copy([source.value]), source.shape)


def _tile(s: Step) -> list[Padded]:
    tensor, repeats = s.input(0), s.sizes(1)
    for axis, times in enumerate(repeats):
        size = tensor.shape[axis]
        if times != 1:
            positions = s.b.remainder(s.positions(size * times), dims.maximum(size, 1))
            tensor = s.taken(tensor, axis, positions, size * times)
    return [tensor]


def _pad(s: Step) -> list[Padded]:
    tensor, pads = s.input(0), s.sizes(1)
    axes = [range(tensor.rank)[axis] for axis in (s.ints(3) if s.has(3) else range(tensor.rank))]
    plain = list(pads)
    for position, axis in enumerate(axes):
        size, before, after = tensor.shape[axis], pads[position], pads[position + len(axes)]
        if (before, after) == (0, 0) or not any(map(s.counts.varies, (size, before, after))):
            continue
        plain[position] = plain[position + len(axes)] = 0
        sources = s.b.op("Sub", s.positions(size + before + after), before)
        if (mode := s.attribute("mode", "constant")) != "constant":
            tensor = s.taken(tensor, axis, _copied_rows(s, mode, sources, size), size + before + after)
            if mode == "reflect":
                s.require_at_most(dims.maximum(before, after) + 1, size, "has more rows than it reflects")
            continue
        inside = s.b.is_between(sources, -1, size)
        moved = s.taken(tensor, axis, sources, size + before + after)
        fill = s.input(2).value if s.has(2) else 0
        tensor = Padded(s.choose(s.along(inside, axis, tensor.rank), moved.value, fill), moved.shape)
    return s.results(s.copy([tensor.value, s.b.sizes(plain)]), tensor.shape)


def _copied_rows(s: Step, mode: str, places: ir.Value, size: Dim) -> ir.Value:
    """Return the row that Pad copies to each place, which may lie before the first row or after the last."""
    b = s.b
    if mode == "wrap":
        return b.floor_divmod(places, dims.maximum(size, 1))[1]
    if mode == "edge":
        return b.op("Min", places, size - 1)
    return b.op("Min", b.op("Abs", places), b.op("Sub", 2 * (size - 1), places))


PADDING.add(
    {
        "Concat": _concat,
        "Pad": _pad,
        "Slice": _slice,
        "Split": _split,
        "Tile": _tile,
    }
)
