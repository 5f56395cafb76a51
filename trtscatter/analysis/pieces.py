"""Tiling: how a node that reads tensors too large for the target can compute its result in pieces.

A slice of the result is pushed back through every large tensor that it is made of, up to tensors that fit.
Each rule says which axis of each operand a slice along one axis of the result needs. Nothing is edited here.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.extremes import excessive_volume, largest_attained
from trtscatter.analysis.facts import MALFORMED, Facts
from trtscatter.ir import dims
from trtscatter.ir.dims import Shape
from trtscatter.ir.nodes import attribute, operand, operator, optional_operand, permutation
from trtscatter.ir.operators import RANKINGS, RESHAPES, Trait, having
from trtscatter.ir.tables import ByOperator

# The pieces are unrolled, so their number is a factor in the size of the graph.
MOST_PIECES = 256


class Cut(NamedTuple):
    """A tensor that is sliced along `axis`, with `scale` positions for each one of the tiled axis."""

    value: ir.Value
    axis: int
    scale: int = 1


# The cut of each operand, by its position. An operand that is not listed is read whole.
OperandCuts: TypeAlias = Mapping[int, Cut]


@dataclass(frozen=True)
class Tiling:
    # The axis of the node's result along which the pieces are joined; None if they are partial reductions.
    axis: int | None
    operands: OperandCuts
    # For each cut of a large tensor, those of its producer's operands. Producers come first.
    inner: Mapping[Cut, OperandCuts]
    count: int
    # The length of each piece but the last, which takes the rest.
    step: int
    # The elements of the tensors that fit and are sliced all the same, which the engine may have to copy.
    copied: int


class Tiler:
    def __init__(self, facts: Facts, limit: int) -> None:
        self._facts, self._limit = facts, limit
        self._large: dict[Shape | None, bool] = {}

    def is_large(self, value: ir.Value | None) -> bool:
        if (shape := self._facts[value].shape) not in self._large:
            self._large[shape] = excessive_volume(shape, self._facts, self._limit) is not None
        return self._large[shape]

    def is_computable(self, shape: Shape) -> bool:
        """Return whether these sizes can be computed once the large tensors are gone."""
        return not any(self.is_large(symbol.recipe[1]) for symbol in im.roots(*shape))

    def tiling(self, node: ir.Node) -> Tiling | None:
        """Return the way to tile the node with the fewest pieces and copies, or None if there is none."""
        if (shape := self._facts[node.outputs[0]].shape) is None or not self.is_computable(shape):
            return None
        found = [
            self._along(node, axis, self._cuts(Cut(node.outputs[0], axis))) for axis in range(len(shape))
        ]
        if not any(found) and operator(node) in having(Trait.ASSOCIATIVE):
            axes = reduced_axes(node, self._facts) or ()
            found = [self._along(node, None, {0: Cut(operand(node, 0), axis)}) for axis in axes]
        return min(filter(None, found), key=lambda each: (each.count, each.copied), default=None)

    def _cuts(self, cut: Cut) -> OperandCuts | None:
        node = cut.value.producer()
        if node is None or operator(node) not in _RULES:
            return None
        try:
            found = _RULES[operator(node)](node, self._facts, cut.axis)
        except MALFORMED:
            return None
        if found is None:
            return None
        return {at: each._replace(scale=each.scale * cut.scale) for at, each in found.items()}

    def _along(self, node: ir.Node, axis: int | None, operands: OperandCuts | None) -> Tiling | None:
        if operands is None or not self._covers(node, operands):
            return None
        inner: dict[Cut, OperandCuts] = {}
        pending = [cut for cut in operands.values() if self.is_large(cut.value)]
        while pending:
            maker = (cut := pending[-1]).value.producer()
            if maker is None or (cuts := self._cuts(cut)) is None or not self._covers(maker, cuts):
                return None
            if not self.is_computable(self._facts[cut.value].sizes):
                return None
            if earlier := [each for each in cuts.values() if self.is_large(each.value) and each not in inner]:
                pending += earlier
            else:
                inner[pending.pop()] = cuts
        length, longest = 0, self._limit
        for cut in inner:
            shape = self._facts[cut.value].sizes
            length = max(length, -(-self._most(shape[cut.axis : cut.axis + 1]) // cut.scale))
            longest = min(
                longest, self._limit // (self._most(dims.with_size(shape, cut.axis, cut.scale)) or 1)
            )
        if not longest or not 1 < (count := -(-length // longest)) <= MOST_PIECES:
            return None
        sliced = {cut for cuts in (operands, *inner.values()) for cut in cuts.values()} - inner.keys()
        copied = sum(self._most(self._facts[cut.value].sizes) for cut in sliced)
        return Tiling(axis, operands, inner, count, -(-length // count), copied)

    def _covers(self, node: ir.Node, cuts: OperandCuts) -> bool:
        """Return whether every large operand is cut."""
        return all(at in cuts for at, value in enumerate(node.inputs) if self.is_large(value))

    def _most(self, shape: Shape) -> int:
        return largest_attained(dims.product(shape), self._facts) or 0


def reduced_axes(node: ir.Node, facts: Facts) -> list[int] | None:
    """Return the axes that a reduction, an ArgMax or an ArgMin reduces, or None if they are unknown."""
    rank = len(facts[operand(node, 0)].sizes)
    if operator(node) not in having(Trait.REDUCES):
        return [attribute(node, "axis", 0) % rank]
    given = optional_operand(node, 1)
    if (axes := attribute(node, "axes", []) if given is None else facts[given].ints()) is None:
        return None
    return sorted(
        {axis % rank for axis in axes or range(rank * (not attribute(node, "noop_with_empty_axes")))}
    )


def _on_axes(node: ir.Node, axes: Mapping[int, int]) -> OperandCuts:
    return {at: Cut(operand(node, at), axis) for at, axis in axes.items()}


def _aligned(node: ir.Node, facts: Facts, axis: int, positions: range) -> OperandCuts | None:
    """Cut the operands that broadcast to the result, except those that only repeat along its axis."""
    shape, axes = facts[node.outputs[0]].sizes, {}
    for at in (at for at in positions if node.inputs[at] is not None):
        own = facts[node.inputs[at]].sizes
        if (own_axis := axis - len(shape) + len(own)) >= 0 and own[own_axis] != 1:
            if own[own_axis] != shape[axis]:  # it may be 1 in one run and not in another
                return None
            axes[at] = own_axis
    return _on_axes(node, axes)


def _elementwise(node: ir.Node, facts: Facts, axis: int) -> OperandCuts | None:
    has_one_operand = operator(node) not in having(Trait.BROADCASTS)
    return _aligned(node, facts, axis, range(1 if has_one_operand else len(node.inputs)))


def _reshape(node: ir.Node, facts: Facts, axis: int) -> OperandCuts | None:
    before, after = facts[operand(node, 0)].sizes, facts[node.outputs[0]].sizes
    for own, size in enumerate(before):
        is_aligned = dims.product(before[:own]) == dims.product(after[:axis])
        scale = dims.quotient(size, after[axis]) if is_aligned else None
        if isinstance(scale, int) and scale > 0 and after[axis] * scale == size:
            return {0: Cut(operand(node, 0), own, scale)}
    return None


def _reduce(node: ir.Node, facts: Facts, axis: int) -> OperandCuts | None:
    if (axes := reduced_axes(node, facts)) is None:
        return None
    if not attribute(node, "keepdims", 1):
        axis = [own for own in range(len(facts[operand(node, 0)].sizes)) if own not in axes][axis]
    return None if axis in axes else _on_axes(node, {0: axis})


def _across(default: int, operands: int | None = 1) -> "_Rule":
    """Return the rule of an operator that works along its `axis`, and so can be cut along any other."""

    def rule(node: ir.Node, facts: Facts, axis: int) -> OperandCuts | None:
        if axis == attribute(node, "axis", default) % len(facts[operand(node, 0)].sizes):
            return None
        return _on_axes(node, dict.fromkeys(range(operands or len(node.inputs)), axis))

    return rule


def _along_operand(position: int) -> "_Rule":
    """Return the rule of an operator that works along the axes which this operand lists."""

    def rule(node: ir.Node, facts: Facts, axis: int) -> OperandCuts | None:
        axes, rank = facts[operand(node, position)].ints(), len(facts[operand(node, 0)].sizes)
        return None if axes is None or axis in {own % rank for own in axes} else _on_axes(node, {0: axis})

    return rule


def _gather(node: ir.Node, facts: Facts, axis: int) -> OperandCuts:
    rank, points = (len(facts[value].sizes) for value in node.inputs)
    first = attribute(node, "axis", 0) % rank
    if first <= axis < first + points:
        return _on_axes(node, {1: axis - first})
    return _on_axes(node, {0: axis if axis < first else axis - points + 1})


def _gather_elements(node: ir.Node, facts: Facts, axis: int) -> OperandCuts | None:
    return _across(0, 2)(node, facts, axis) or _on_axes(node, {1: axis})


def _gather_nd(node: ir.Node, facts: Facts, axis: int) -> OperandCuts:
    data, index, result = (len(facts[value].sizes) for value in (*node.inputs, node.outputs[0]))
    if axis < attribute(node, "batch_dims", 0):
        return _on_axes(node, {0: axis, 1: axis})
    return _on_axes(node, {1: axis} if axis < index - 1 else {0: axis - result + data})


def _scatter_nd(node: ir.Node, facts: Facts, axis: int) -> OperandCuts | None:
    data, index, updates = (len(facts[value].sizes) for value in node.inputs)
    own = axis - data + updates
    return _on_axes(node, {0: axis, 2: own}) if own >= index - 1 else None


def _matrix_product(node: ir.Node, facts: Facts, axis: int) -> OperandCuts | None:
    left, right, result = (len(facts[value].sizes) for value in (*node.inputs, node.outputs[0]))
    if min(left, right) < 2:
        return None
    if axis < result - 2:
        return _aligned(node, facts, axis, range(2))
    return _on_axes(node, {0: left - 2} if axis == result - 2 else {1: right - 1})


def _transpose(node: ir.Node, facts: Facts, axis: int) -> OperandCuts:
    return _on_axes(node, {0: permutation(node, len(facts[operand(node, 0)].sizes))[axis]})


_Rule: TypeAlias = Callable[[ir.Node, Facts, int], OperandCuts | None]
_RULES = ByOperator[_Rule](
    {
        having(Trait.ELEMENTWISE) - {"Dropout"} | {"Expand"}: _elementwise,
        RESHAPES: _reshape,
        having(Trait.REDUCES) | {"ArgMax", "ArgMin"}: _reduce,
        RANKINGS | {"LogSoftmax", "Softmax"}: _across(-1),
        "Concat": _across(0, None),
        "ConstantOfShape": lambda *_: {},
        "CumSum": _along_operand(1),
        "Gather": _gather,
        "GatherElements": _gather_elements,
        "GatherND": _gather_nd,
        "MatMul": _matrix_product,
        "ScatterElements": _across(0, 3),
        "ScatterND": _scatter_nd,
        "Slice": _along_operand(3),
        "Transpose": _transpose,
    }
)
