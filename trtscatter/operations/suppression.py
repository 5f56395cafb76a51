"""Our Suppress: which of some ranked boxes greedy non-maximum suppression keeps.

    trtscatter::Suppress(boxes, candidates, threshold, classes; most) -> kept

`boxes` (..., n, 4) holds two low and two high coordinates, the best box first. `candidates`, `kept` and the
optional `classes` are (..., n). A candidate is kept unless its IoU with an earlier kept box of its class is
above `threshold`. Only the first `most` kept boxes of a row need to be right, if that attribute is there.

The lowering is a loop over blocks of boxes. A round settles what it can within one block, and the boxes that
it keeps then suppress all later ones, by comparisons that TensorRT fuses. The loop moves on once the block is
settled, so the result is exact for a chain of overlaps of any length.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.fact import Inputs
from trtscatter.analysis.transfer import OUTLINES, Outline
from trtscatter.emit.builder import BOOL, FLOAT, INT32, Builder
from trtscatter.emit.element_types import widen
from trtscatter.emit.loops import while_loop
from trtscatter.emit.own_operations import EXPANSIONS, Expansion
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import attribute, operand, optional_operand
from trtscatter.ir.operators import Trait, declare_own
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import PADDING, Step
from trtscatter.primitives.blocks import blocks_in, lengthened, power_of_two_from
from trtscatter.primitives.cost import typical

SUPPRESS = declare_own("Suppress", Trait.DISCONTINUOUS | Trait.COMPARES_BOXES)

_DROPPED, _KEPT, _OPEN = 0, 1, 2
# A block has as many boxes as make a round compare about `_PAIRS` pairs, within these limits.
_PAIRS, _SMALLEST_BLOCK, _LARGEST_BLOCK = 1 << 24, 16, 256
# The steps that a round takes within its block. It must be odd: see `_surely_kept`.
_STEPS = 7


@OUTLINES.of(SUPPRESS)
def _outlines(node: ir.Node, inputs: Inputs) -> list[Outline]:
    return [(BOOL, inputs[1].shape)]


@PADDING.of(SUPPRESS)
def _padded(s: Step) -> list[Padded]:
    candidates = s.input(1)

    def alike(position: int) -> ir.Value:
        tensor = s.input(position)
        for axis, size in enumerate(candidates.shape):
            s.require_equal(tensor.shape[axis], size)
            tensor = s.fitted(tensor, axis, size)
        return tensor.value

    operands = [alike(0), s.cleared(candidates, 0), s.input(2).value, *([alike(3)] if s.has(3) else [])]
    return [Padded(s.copy(operands)[0], candidates.shape)]


@dataclass(frozen=True)
class _Boxes:
    """Boxes as one tensor for each of their numbers, all of one shape."""

    # The two low coordinates, the two high ones, the area and, if there are classes, the class.
    columns: Sequence[ir.Value]

    def gathered(self, b: Builder, block: ir.Value) -> "_Boxes":
        return _Boxes([b.op("Gather", each, block, axis=1) for each in self.columns])

    def unsqueezed(self, b: Builder, *axes: int) -> "_Boxes":
        return _Boxes([b.unsqueeze(each, *axes) for each in self.columns])

    def overlap(self, b: Builder, other: "_Boxes", threshold: ir.Value) -> ir.Value:
        """Emit `IoU > threshold` as torchvision and onnxruntime round it. With no area it is false."""
        pairs = list(zip(self.columns, other.columns, strict=True))
        sides = [b.op("Sub", b.op("Min", *pairs[axis + 2]), b.op("Max", *pairs[axis])) for axis in (0, 1)]
        shared = b.op("Mul", *(b.op("Max", side, 0) for side in sides))
        union = b.op("Sub", b.op("Add", *pairs[4]), shared)
        is_above = b.op("Greater", b.op("Div", shared, union), threshold)
        return b.chain("And", [is_above, *(b.op("Equal", *classes) for classes in pairs[5:])])


def _expand(b: Builder, node: ir.Node) -> list[ir.Value]:
    shape = b.facts[node.outputs[0]].sizes
    groups, length = dims.product(shape[:-1]), shape[-1]
    # A lone box has no rival, and TensorRT-RTX's builder crashes on a loop over blocks of one.
    if dims.largest(length) <= 1:
        return [operand(node, 1)]
    fitting = power_of_two_from(_PAIRS // typical(groups * length) + 1) // 2
    # TensorRT-RTX's builder does not finish on blocks of 4.
    whole_row = max(power_of_two_from(dims.largest(length)), 8)
    block = min(max(fitting, _SMALLEST_BLOCK), _LARGEST_BLOCK, whole_row)
    blocks = dims.maximum(blocks_in(length, block), 1)

    def in_blocks(value: ir.Value) -> ir.Value:
        rows = lengthened(b, b.reshape(value, (groups, length)), (groups, length), 1, blocks * block, 0)
        return b.reshape(rows, (groups, blocks, block))

    table = widen(b, operand(node, 0))
    corners = [in_blocks(b.op("Gather", table, b.constant(at), axis=len(shape))) for at in range(4)]
    area = b.op("Mul", *(b.op("Sub", corners[axis + 2], corners[axis]) for axis in (0, 1)))
    classes = [in_blocks(widen(b, given))] if (given := optional_operand(node, 3)) is not None else []
    states = in_blocks(b.op("Mul", b.cast(operand(node, 1), INT32), _OPEN))
    threshold = b.cast(operand(node, 2), b.dtype(table))
    states = _settled(
        b, _Boxes([*corners, area, *classes]), states, threshold, blocks, block, attribute(node, "most")
    )
    kept = b.slice(b.reshape(states, (groups, blocks * block)), 1, 0, length)
    return [b.op("Equal", b.reshape(kept, shape), _KEPT)]


def _settled(
    b: Builder,
    boxes: _Boxes,
    states: ir.Value,
    threshold: ir.Value,
    blocks: Dim,
    block: int,
    most: int | None,
) -> ir.Value:
    """Return the `states` (groups, blocks, block) once no box is open."""
    numbers, everyone = b.unsqueeze(b.arange(blocks), 1), boxes.unsqueezed(b, 3)

    def each_round(current: ir.Value, states: ir.Value) -> tuple[ir.Value, list[ir.Value]]:
        own, is_open = boxes.gathered(b, current), b.op("Equal", states, _OPEN)
        is_earlier = b.constant(np.tri(block, k=-1), BOOL)
        rivals = b.op("And", own.unsqueezed(b, 2).overlap(b, own.unsqueezed(b, 1), threshold), is_earlier)
        kept = _surely_kept(b, rivals, b.op("Equal", b.op("Gather", states, current, axis=1), _OPEN))
        # This may hit an earlier open box of the block too. Rightly: the two cannot both be kept.
        hits = b.op("And", everyone.overlap(b, own.unsqueezed(b, 1, 2), threshold), b.unsqueeze(kept, 1, 2))
        is_here, is_later = b.op("Equal", numbers, current), b.op("Greater", numbers, current)
        states = b.op("Where", b.op("And", is_open, _any(b, hits, 3)), _DROPPED, states)
        states = b.op("Where", b.op("And", is_here, b.unsqueeze(kept, 1)), _KEPT, states)
        if most is not None:
            is_full = b.op("GreaterOrEqual", _count(b, b.op("Equal", states, _KEPT), 1, 2), most)
            states = b.op("Where", b.op("And", b.unsqueeze(is_full, 1, 2), is_later), _DROPPED, states)
        is_open = b.op("Equal", states, _OPEN)
        stays = _any(b, b.op("And", is_open, is_here), 0, 1, 2)
        return _any(b, is_open, 0, 1, 2), [b.op("Where", stays, current, b.op("Add", current, 1)), states]

    # A round settles a box or leaves a block, so the bound is never what ends the loop.
    rounds, goes_on = blocks * (block + 1), _any(b, b.op("Equal", states, _OPEN), 0, 1, 2)
    return while_loop(b, rounds, goes_on, [b.constant(0, INT32), states], each_round)[1]


def _surely_kept(b: Builder, rivals: ir.Value, is_open: ir.Value) -> ir.Value:
    """Return some of the open boxes (groups, block) that the greedy method keeps, among them the first.

    `rivals` (groups, block, block) tells for each box which earlier ones overlap it. Dropping the rivals of
    too many boxes leaves too few, and dropping those of too few leaves too many. So, starting from all open
    boxes, each odd step gives a lower bound, which is exact for two more links of every chain.
    """
    kept = is_open
    for _ in range(_STEPS):
        kept = b.op("And", is_open, b.op("Not", _any(b, b.op("And", rivals, b.unsqueeze(kept, 1)), 2)))
    return kept


def _count(b: Builder, flags: ir.Value, *axes: int) -> ir.Value:
    """Count in float32, the one reduction that every target has at every opset."""
    return b.op("ReduceSum", b.cast(flags, FLOAT), b.constant(axes), keepdims=0)


def _any(b: Builder, flags: ir.Value, *axes: int) -> ir.Value:
    return b.op("Greater", _count(b, flags, *axes), 0)


EXPANSIONS.add({SUPPRESS: Expansion(name="suppress", summary="greedy suppression by blocks", emit=_expand)})
