"""NonZero and Compress: packing the positions of a mask's true elements."""

import numpy as np
import onnx_ir as ir

from trtscatter.emit.builder import BOOL, INT64
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import operand, producer_of
from trtscatter.ir.operators import RESHAPES
from trtscatter.passes.padding.counts import Blocked
from trtscatter.passes.padding.layout import reshape
from trtscatter.passes.padding.padded import Padded, Selection
from trtscatter.passes.padding.step import Handler, Step
from trtscatter.primitives.compact import compact, count_true


def count_of(s: Step, mask: ir.Value) -> Dim:
    """Return the number of true elements as a size. Equivalent forms of one mask get the same symbol."""
    flat, rows, width = _row_mask(s, mask)
    return s.counts.new(count_true(s.b, flat, rows), rows) * width


def _row_mask(s: Step, value: ir.Value) -> tuple[ir.Value, Dim, Dim]:
    """Return the mask flattened, its length, and how many consecutive elements each value stands for.

    Exporters expand a mask of rows to every element. Counting the rows is cheaper by their width.
    """
    width: Dim = 1
    while value not in s.state.tensors and (node := producer_of(value, "Cast", "Expand", *RESHAPES)):
        source = operand(node, 0)
        if source in s.state.tensors or s.facts[source].dtype != BOOL or s.facts[source].shape is None:
            break
        if node.op_type == "Expand":
            if (repeats := _trailing_repeats(s.tensor(source).shape, s.tensor(value).shape)) is None:
                break
            width *= repeats
        value = source
    mask = s.tensor(value)
    truth, rows = s.b.cast(mask.value, BOOL), dims.product(s.room(mask.shape))
    if (real := s.is_real(mask.shape)) is not None:
        truth = s.b.op("And", truth, real)
    return s.reshaped(truth, [rows]), rows, width


def _trailing_repeats(before: dims.Shape, after: dims.Shape) -> Dim | None:
    kept = [1] * (len(after) - len(before)) + list(before)
    while kept and kept[-1] == 1:
        kept.pop()
    return dims.product(after[len(kept) :]) if tuple(kept) == after[: len(kept)] else None


def _packed(s: Step, mask: ir.Value) -> tuple[Padded, Selection | None]:
    """Return the flat positions of the mask's true elements in order, and its `Selection` unless constant.

    The padding repeats the first row.
    """
    b, fact = s.b, s.facts[mask]
    if (constant := fact.constant()) is not None:
        found = np.flatnonzero(constant)
        return Padded(b.constant(found), (len(found),)), None
    flat, rows, width = _row_mask(s, mask)
    if fact.uniform and mask not in s.state.tensors:
        return Padded(b.arange(rows * width, INT64), (rows * width,)), None
    packed = compact(b, flat, rows)
    count, slots, order = s.counts.new(packed.count, rows), packed.slots, b.cast(packed.positions, INT64)
    if width != 1:
        order = b.op("Add", b.op("Mul", b.unsqueeze(order, 1), width), b.arange(width, INT64))
        order = s.reshaped(order, [rows * width])
    selection = Selection(s.tensor(mask).shape, flat, b.cast(b.op("Max", slots, 0), INT64), rows, width)
    return Padded(order, (count * width,)), selection


def _nonzero(s: Step) -> list[Padded]:
    room = s.room(s.input(0).shape)
    if not room:
        raise Blocked("has a scalar for a mask", "give the mask an axis")
    packed, selection = _packed(s, operand(s.node, 0))
    rest, rows = s.b.unsqueeze(packed.value, 0), []
    for size in reversed(room[1:]):
        rows.append(s.b.remainder(rest, dims.maximum(size, 1)))
        rest = s.b.op("Div", rest, dims.maximum(size, 1))
    value = s.b.op("Concat", rest, *reversed(rows), axis=0) if rows else rest
    return [Padded(value, (len(room), *packed.shape), selection=selection)]


def _compress(s: Step) -> list[Padded]:
    data = s.input(0)
    if s.attribute("axis") is None:
        data = reshape(s, data, (dims.product(data.shape),))
    packed, _ = _packed(s, operand(s.node, 1))
    axis = s.axis(data.rank, 0)
    if not dims.at_most(dims.product(s.input(1).shape), data.shape[axis]):
        s.check(s.b.op("Less", s.cleared(packed, -1), data.shape[axis]), "selects no row past the last")
    return [s.taken(data, axis, packed.value, packed.shape[0])]


HANDLERS: dict[str, Handler] = {"NonZero": _nonzero, "Compress": _compress}
