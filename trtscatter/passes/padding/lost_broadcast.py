"""The broadcast in `x[mask] = v` and `x[positions] = v`, which TorchScript's exporter leaves out.

It gives `v` the updates' shape with a Reshape, or flattens it and cuts it to their count with a Slice. Both
fail unless `v` has that many elements already. The repair takes the place of that node.
"""

import itertools

import onnx_ir as ir

from trtscatter.ir import dims
from trtscatter.ir.dims import Shape
from trtscatter.ir.nodes import is_from_dynamo, operand, operator, producer_of
from trtscatter.passes.padding import layout, slicing
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.scatters import selection_of
from trtscatter.passes.padding.step import Step


def repaired(s: Step) -> list[Padded] | None:
    """Return the broadcast value if the node only makes a ScatterND's updates in this way; else None."""
    if (form := _FORMS.get(operator(s.node))) is None:
        return None
    uses = list(s.node.outputs[0].uses())
    if {(operator(user), position) for user, position in uses} != {("ScatterND", 2)}:
        return None
    updates = form(s, [user for user, _ in uses])
    return None if updates is None else [updates]


def _reshaped(s: Step, _: list[ir.Node]) -> Padded | None:
    source, sizes = s.input(0), layout.new_shape(s)
    if s.padded_axes(source) or source.rank > len(sizes):
        return None
    if any(size not in (1, wanted) for size, wanted in zip(source.shape[::-1], sizes[::-1], strict=False)):
        return None
    return Padded(s.b.expand(source.value, s.room(sizes)), tuple(sizes))


def _cut(s: Step, scatters: list[ir.Node]) -> Padded | None:
    """Repair the form with a Slice, broadcasting a source that is shorter than the count.

    `masked_scatter` is exported as the same nodes, so only the length at run time tells the two apart.
    """
    source, scatter = s.input(0), scatters[0]
    index = s.state.tensors.get(operand(scatter, 1))
    if index is None or (selection := selection_of(scatter, index)) is None or is_from_dynamo(scatter):
        return None
    data, count = s.facts[scatter.inputs[0]].shape, index.shape[0]
    if source.rank != 1 or len(data or ()) != index.shape[1] or not _is_cut_to(s, count):
        return None
    (length,), (room,) = source.shape, s.room([count])
    if dims.at_most(count, length) or dims.at_most(room, length):
        return None
    if dims.largest(length) > dims.largest(dims.product((data or ())[1:])):
        slicing.refuse_traced_head(s, source, 0, count)
    flatten = producer_of(operand(s.node, 0), "Reshape")
    sizes = source.shape if flatten is None else s.tensor(operand(flatten, 0)).shape
    sizes = tuple(itertools.dropwhile(lambda size: size == 1, sizes)) or (1,)
    if len(sizes) == 1 and length in (1, selection.width):
        return Padded(
            s.reshaped(s.b.expand(source.value, (selection.rows, selection.width)), [room]), (count,)
        )
    if len(sizes) > len(selection.shape):
        return None
    positions = s.positions(count)
    is_short = s.b.op("Less", s.b.scalar(length), s.b.scalar(count))
    is_valid = s.b.op("Or", s.b.op("Not", is_short), _can_broadcast(s, sizes, selection.shape, count))
    s.check(is_valid, "has a value for each selected place")
    positions = s.b.op("Where", is_short, _broadcast(s, positions, sizes, selection.shape), positions)
    return Padded(s.take(source.value, s.room(source.shape), 0, positions), (count,))


def _is_cut_to(s: Step, count: dims.Dim) -> bool:
    return s.sizes(1) == [0] and s.sizes(2) == [count] and (not s.has(4) or s.ints(4) == [1])


def _can_broadcast(s: Step, sizes: Shape, wanted: Shape, count: dims.Dim) -> ir.Value:
    """Emit whether a tensor of `sizes` broadcasts to `count` selected elements of one of shape `wanted`."""

    def are_equal(first: dims.Dim, second: dims.Dim) -> ir.Value:
        return s.b.op("Equal", s.b.scalar(first), s.b.scalar(second))

    fits = []
    for axis in range(-len(sizes), 0):
        size, inner = sizes[axis], dims.product(wanted[len(wanted) + axis + 1 :])
        choices = [are_equal(size, 1)]
        # The value's first axis may have one entry for each selected row.
        if axis == -len(sizes):
            choices.append(are_equal(size * inner, count))
        if axis > -len(wanted):
            rest = s.b.remainder(s.b.scalar(count), dims.maximum(wanted[axis] * inner, 1))
            choices.append(s.b.op("And", are_equal(size, wanted[axis]), s.b.op("Equal", rest, 0)))
        fits.append(s.b.chain("Or", choices))
    return s.b.chain("And", fits)


def _broadcast(s: Step, positions: ir.Value, sizes: Shape, wanted: Shape) -> ir.Value:
    """Map flat positions to those in a tensor of `sizes` that is broadcast to the last axes of `wanted`."""
    b, parts, rest = s.b, [], positions
    for axis in range(-1, -len(sizes) - 1, -1):
        own = b.remainder(rest, dims.maximum(sizes[axis], 1))
        parts.append(b.op("Mul", own, dims.product(sizes[len(sizes) + axis + 1 :])))
        rest = b.op("Div", rest, dims.maximum(wanted[axis], 1))
    return b.chain("Add", parts)


_FORMS = {"Reshape": _reshaped, "Slice": _cut}
