"""Operators that give the same elements another shape."""

from dataclasses import replace

import onnx_ir as ir

from trtscatter.ir import dims
from trtscatter.ir.dims import Dim, Shape
from trtscatter.ir.nodes import permutation
from trtscatter.passes.padding.counts import Blocked, known
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import PADDING, Step


def reshape(s: Step, tensor: Padded, shape: Shape) -> Padded:
    before, after = ([size for size in sizes if size != 1] for sizes in (tensor.shape, shape))
    if before == after:
        # With one axis longer than 1, each row has one coordinate, so the tensor still lists the selection.
        value, selection = s.reshaped(tensor.value, s.room(shape)), tensor.selection
        return Padded(value, shape, None, selection if len(before) == 1 else None, tensor.progression)
    outer, inner = [], []
    while before and after and before[0] == after[0]:
        outer.append(before.pop(0))
        after.pop(0)
    while before and after and before[-1] == after[-1]:
        inner.append(before.pop())
        after.pop()
    room = tuple(dims.product(s.room(part)) for part in (outer, before, inner))
    value = s.reshaped(tensor.value, room)
    if any(map(s.counts.varies, [*before[1:], *after[1:]])):
        value = s.take(value, room, 1, _sources(s, before, after))
    elif any(map(s.counts.varies, [*before, *after])):
        value = s.resized(value, room, 1, dims.product(s.room(after)))
    return Padded(s.reshaped(value, s.room(shape)), shape)


def _sources(s: Step, before: list[Dim], after: list[Dim]) -> ir.Value:
    """Return the flat position in the padded `before` of each element of the padded `after`.

    A reshape needs this gather when padding lies between the real elements.
    """
    b = s.b
    ordinal = b.constant([0])
    for size in after:
        ordinal = b.op("Add", b.op("Mul", b.unsqueeze(ordinal, -1), size), s.positions(size))
    ordinal = s.reshaped(ordinal, [dims.product(s.room(after))])
    place: ir.Value = b.constant(0)
    stride: Dim = 1
    for size in reversed(before[1:]):
        place = b.op("Add", place, b.op("Mul", b.remainder(ordinal, dims.maximum(size, 1)), stride))
        ordinal, stride = b.op("Div", ordinal, dims.maximum(size, 1)), stride * s.counts.capacity(size)
    return b.op("Add", place, b.op("Mul", ordinal, stride))


def new_shape(s: Step) -> list[Dim]:
    """Return the output sizes of a Reshape, with 0 and -1 resolved."""
    source, sizes = s.input(0), s.sizes(1)
    if not s.attribute("allowzero"):
        sizes = [source.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    if -1 in sizes:
        rest = dims.quotient(dims.product(source.shape), dims.product(size for size in sizes if size != -1))
        sizes[sizes.index(-1)] = known(rest)
    if s.padded_axes(source) and not any(map(s.counts.varies, sizes)):
        s.refuse_traced_count()
    return sizes


def _reshape(s: Step) -> list[Padded]:
    source, sizes = s.input(0), new_shape(s)
    s.counts.require_fit(dims.product(source.shape), dims.product(sizes))
    s.require_equal(dims.product(source.shape), dims.product(sizes))
    return [reshape(s, source, tuple(sizes))]


def _flatten(s: Step) -> list[Padded]:
    source, axis = s.input(0), s.attribute("axis", 1)
    return [reshape(s, source, (dims.product(source.shape[:axis]), dims.product(source.shape[axis:])))]


def _squeeze(s: Step) -> list[Padded]:
    source = s.input(0)
    axes = {range(source.rank)[axis] for axis in s.ints(1)} if s.has(1) else None
    if axes is None or axes & set(s.padded_axes(source)):
        raise Blocked(
            "drops their axis if just one is selected", "name the axis to drop, as in `nonzero().squeeze(1)`"
        )
    return [reshape(s, source, tuple(size for axis, size in enumerate(source.shape) if axis not in axes))]


def _unsqueeze(s: Step) -> list[Padded]:
    source = s.input(0)
    return [reshape(s, source, dims.unsqueezed(source.shape, s.ints(1)))]


def _transpose(s: Step) -> list[Padded]:
    source = s.input(0)
    shape = tuple(source.shape[axis] for axis in permutation(s.node, source.rank))
    return [replace(source, value=s.copy([source.value])[0], shape=shape, core=None)]


PADDING.add(
    {
        "Flatten": _flatten,
        "Reshape": _reshape,
        "Squeeze": _squeeze,
        "Transpose": _transpose,
        "Unsqueeze": _unsqueeze,
    }
)
