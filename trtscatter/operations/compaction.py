"""NonZero and Compress, whose sizes depend on the data, and our Compact, their form at full length.

    trtscatter::Compact(mask, count) -> positions, slots

`mask` has one axis, and `count` true elements. Both results have its length, and are those of
`primitives.compact.Compaction`.
"""

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import Along, Fact, Inputs, Interval
from trtscatter.analysis.transfer import OUTLINES, PROPERTIES, Outline, Properties
from trtscatter.emit.builder import INT32, INT64, Builder
from trtscatter.emit.own_operations import EXPANSIONS, Expansion
from trtscatter.ir import dims
from trtscatter.ir.nodes import operand
from trtscatter.ir.operators import Trait, declare, declare_own
from trtscatter.passes.padding.counts import Blocked
from trtscatter.passes.padding.layout import reshape
from trtscatter.passes.padding.padded import Padded, Selection
from trtscatter.passes.padding.selection import row_mask
from trtscatter.passes.padding.step import PADDING, Step
from trtscatter.primitives.compact import compact, count_true

NON_ZERO = declare("NonZero", Trait.SELECTS | Trait.DISCONTINUOUS)
COMPRESS = declare("Compress", Trait.MOVES | Trait.EXACT | Trait.SELECTS)
COMPACT = declare_own("Compact", Trait.DISCONTINUOUS)


@PROPERTIES.of(NON_ZERO)
def _coordinates(node: ir.Node, inputs: Inputs, position: int, output: Fact) -> Properties:
    mask = inputs[0]
    interval = im.hull(Interval(0, size - 1) for size in mask.shape or (dims.MAX_SIZE,))
    # The first row of coordinates ascends.
    order = Along() if mask.shape is None else Along(parts=frozenset({(0, 0, 1)}))
    return Properties(interval, Along(mask.rank == 1), order)


@PROPERTIES.of(COMPRESS)
def _kept_values(node: ir.Node, inputs: Inputs, position: int, output: Fact) -> Properties:
    return Properties(inputs[0].interval, Along(inputs[0].distinct.everywhere))


@OUTLINES.of(COMPACT)
def _outlines(node: ir.Node, inputs: Inputs) -> list[Outline]:
    return [(INT32, inputs[0].shape or [None])] * 2


@PROPERTIES.of(COMPACT)
def _places(node: ir.Node, inputs: Inputs, position: int, output: Fact) -> Properties:
    last = output.sizes[0] - 1
    return Properties(Interval(-1, last), order=Along(True)) if position else Properties(Interval(0, last))


def _packed(s: Step, mask: ir.Value) -> tuple[Padded, Selection | None]:
    """Return the flat positions of the mask's true elements in order, and its `Selection` unless constant.

    The padding repeats the first row.
    """
    b, fact = s.b, s.facts[mask]
    if (constant := fact.constant()) is not None:
        found = np.flatnonzero(constant)
        return Padded(b.constant(found), (len(found),)), None
    flat, rows, width = row_mask(s, mask)
    if fact.uniform and mask not in s.state.tensors:
        return Padded(b.arange(rows * width, INT64), (rows * width,)), None
    total = count_true(b, flat, rows)
    positions, slots = b.node(COMPACT, [flat, total], {}, [INT32, INT32])
    count, order = s.counts.new(total, rows), b.cast(positions, INT64)
    if width != 1:
        order = b.op("Add", b.op("Mul", b.unsqueeze(order, 1), width), b.arange(width, INT64))
        order = s.reshaped(order, [rows * width])
    selection = Selection(s.tensor(mask).shape, flat, b.cast(b.op("Max", slots, 0), INT64), rows, width)
    return Padded(order, (count * width,)), selection


@PADDING.of(NON_ZERO)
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


@PADDING.of(COMPRESS)
def _compress(s: Step) -> list[Padded]:
    data = s.input(0)
    if s.attribute("axis") is None:
        data = reshape(s, data, (dims.product(data.shape),))
    packed, _ = _packed(s, operand(s.node, 1))
    axis = s.axis(data.rank, 0)
    if not dims.at_most(dims.product(s.input(1).shape), data.shape[axis]):
        s.check(s.b.op("Less", s.cleared(packed, -1), data.shape[axis]), "selects no row past the last")
    return [s.taken(data, axis, packed.value, packed.shape[0])]


def _expand(b: Builder, node: ir.Node) -> list[ir.Value]:
    packed = compact(b, operand(node, 0), b.facts[node.outputs[0]].sizes[0], operand(node, 1))
    return [packed.positions, packed.slots]


EXPANSIONS.add({COMPACT: Expansion(name="mask", summary="a prefix sum and a scatter", emit=_expand)})
