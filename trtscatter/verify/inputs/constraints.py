"""Working back from each index to the values that the model's inputs may have.

A constraint is a guess at what is valid, never a proof: the reference has the last word on each set.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.axis_indices import unproved_indices
from trtscatter.analysis.facts import Facts
from trtscatter.ir import dims, plugin
from trtscatter.ir.dataflow import reachable
from trtscatter.ir.nodes import (
    attribute,
    fed_inputs,
    is_own,
    nodes_of,
    operator,
    optional_operand,
    permutation,
    producer_of,
)
from trtscatter.ir.operators import Trait, having
from trtscatter.operations.pooling import unpooled_shape
from trtscatter.operations.roi_align import ROI_ALIGN
from trtscatter.verify.inputs.sizes import Point

# The size assumed for an axis whose length depends on the indices themselves.
_OPEN_SIZE = 8
# Limit the constraints on one tensor, since arithmetic can reach it with ever new ones.
_MAX_PER_VALUE = 32
_MAX_MARKERS = 16
_MAX_COORDINATES = 4
_MOVES = having(Trait.MOVES | Trait.GATHER | Trait.CAST) | {"Pad"}


@dataclass(frozen=True)
class Constraint:
    """The range of values that a tensor should hold for the indices computed from it to be valid.

    Integers run from `low` to `high`. Floats lie between the two, and round to `cells` different indices.
    """

    low: float
    high: float
    cells: int
    # (axis counted from the last, position on it), if the range holds for only one coordinate of several.
    column: tuple[int, int] | None = None
    # Whether the values arrive unchanged, so that negative ones count from the end.
    is_direct: bool = True
    # Whether the model may clamp or mask values outside the range.
    is_guarded: bool = False
    # Whether values below the range, and above it, are safe to try. torchvision reads past its buffers.
    may_leave: tuple[bool, bool] = (True, True)
    # Whether a quotient follows that must not be negative. Two variables that meet then each get a range.
    decides_sign: bool = False

    def moved(self, low: float, high: float) -> "Constraint":
        return replace(self, low=min(low, high), high=max(low, high), is_direct=False)


_Steps = Iterator[tuple[ir.Value | None, Constraint]]


def constraints(
    analysis: Analysis, point: Point, never_negative: Collection[ir.Value] = ()
) -> dict[str, list[Constraint]]:
    """Propagate each index's valid range back to the inputs, and return the constraints by input name.

    An input is absent if it feeds no index, and none of the tensors that are to be `never_negative`.
    """
    propagator = _Propagator(analysis.facts, point)
    seen: dict[ir.Value, list[Constraint]] = {}
    # These get a range of their own only if no index has given them one by then.
    small = Constraint(0, _OPEN_SIZE - 1, _OPEN_SIZE, is_direct=False)
    pending = [*_roots(analysis, point), *((value, small) for value in never_negative)][::-1]
    while pending:
        value, constraint = pending.pop()
        if value in never_negative:
            if constraint is small and value in seen:
                continue
            constraint = constraint.moved(max(constraint.low, 0), max(constraint.high, 0))
            constraint = replace(constraint, decides_sign=True)
        if value is None or analysis.facts[value].tensor is not None:
            continue
        if analysis.facts[value].dtype == ir.DataType.BOOL:
            continue
        earlier = seen.setdefault(value, [])
        if constraint not in earlier and (len(earlier) < _MAX_PER_VALUE or value.producer() is None):
            earlier.append(constraint)
            pending.extend(propagator.step(value, constraint))
    return {name: seen[value] for name, value in fed_inputs(analysis.model).items() if value in seen}


def index_inputs(analysis: Analysis) -> set[str]:
    """Return the names of the inputs whose values become indices unchanged."""
    return sources(analysis, [site.index for site in analysis.sites if site.is_sound])


def sources(analysis: Analysis, values: list[ir.Value | None]) -> set[str]:
    """Return the names of the inputs whose elements reach these tensors by being moved, cast or sorted."""

    def moved_from(value: ir.Value) -> Sequence[ir.Value | None]:
        node = producer_of(value, *_MOVES, "Concat") or _sort_of(value)
        return () if node is None else node.inputs if node.op_type == "Concat" else node.inputs[:1]

    seen = set(reachable(values, moved_from))
    return {name for name, value in fed_inputs(analysis.model).items() if value in seen}


def _sort_of(value: ir.Value) -> ir.Node | None:
    return producer_of(value, *having(Trait.SORTS)) if value.index() == 0 else None


def markers(analysis: Analysis) -> dict[str, set[int]]:
    """Return, by input, the integers that the model tests it for, such as an image token.

    A random draw would seldom hit one.
    """
    found: dict[str, set[int]] = {}
    for node in itertools.filterfalse(is_own, nodes_of(analysis.model, "Equal")):
        for value, other in zip(node.inputs, node.inputs[::-1], strict=True):
            constant = analysis.facts[other].constant(_MAX_MARKERS)
            if constant is not None and constant.dtype.kind in "iu":
                for name in sources(analysis, [value]):
                    found.setdefault(name, set()).update(constant.ravel().tolist())
    return found


def _roots(analysis: Analysis, point: Point) -> _Steps:
    def below(size: int | None, column: tuple[int, int] | None = None, wraps: bool = True) -> Constraint:
        count = _OPEN_SIZE if size is None else max(size, 1)
        return Constraint(0, count - 1, count, column, is_direct=wraps and size is not None)

    for site in analysis.sites:
        # An index that a rewrite computes, as in a sort, is valid whatever the inputs hold.
        if not site.is_sound or not _is_users(site.index):
            continue
        if site.form == "cache":
            yield site.index, below(point.size(site.bins - site.writes + 1), wraps=False)
        else:
            for position, coordinate in enumerate(site.coordinates):
                column = (-1, position) if len(site.coordinates) > 1 else None
                yield site.index, below(point.size(coordinate.size), column, coordinate.wraps)
    for each in unproved_indices(analysis):
        if _is_users(each.index):
            yield each.index, below(point.size(each.coordinate.size), wraps=False)
    for node in plugin.plugin_nodes(analysis.model):
        for index, target, axis in plugin.index_uses(node):
            if (shape := analysis.facts[target].shape) and -len(shape) <= axis < len(shape):
                yield index, below(point.size(shape[axis]))
    for node in nodes_of(analysis.model, ROI_ALIGN):
        yield from _regions(node, analysis, point)
    for node in nodes_of(analysis.model, "MaxUnpool"):
        if (shape := unpooled_shape(node, analysis.facts)) is not None:
            yield optional_operand(node, 1), below(point.size(dims.product(shape)), wraps=False)
    # In a model that is already fixed, the guard is what is left of a site.
    for node in nodes_of(analysis.model, "Less"):
        if is_own(node) and _is_users(node.inputs[0]):
            limit = analysis.facts[node.inputs[1]].elements
            if limit is not None and limit.size == 1 and (size := point.size(limit.flat[0]) or 0) > 0:
                yield node.inputs[0], replace(below(size), is_guarded=True)


def _regions(node: ir.Node, analysis: Analysis, point: Point) -> _Steps:
    """Keep a RoiAlign's boxes on its map. Each holds the centre, so that its corners are in order."""
    shape, scale = analysis.facts[optional_operand(node, 0)].shape, attribute(node, "spatial_scale", 1.0)
    if shape is None or len(shape) != 4 or not scale > 0:
        return
    batch, _, height, width = (point.size(size) or 1 for size in shape)
    yield optional_operand(node, 2), Constraint(0, batch - 1, batch, None, False, may_leave=(False, False))
    for column, cells in enumerate((width, height) * 2):
        is_end, half = column >= 2, cells / scale / 2
        ends = is_end * half, (is_end + 1) * half
        corner = Constraint(*ends, -(-cells // 2), (-1, column), False, may_leave=(not is_end, is_end))
        yield optional_operand(node, 1), corner


def _is_users(value: ir.Value | None) -> bool:
    """Return whether a tensor holds the original model's values, which a rewrite has at most moved."""
    while value is not None and (node := value.producer()) is not None and is_own(node):
        if node.op_type not in _MOVES:
            return False
        value = node.inputs[0]
    return True


class _Propagator:
    """Propagates a constraint backwards through one node. Each step yields constraints on the operands."""

    def __init__(self, facts: Facts, point: Point) -> None:
        self.facts, self.point = facts, point
        self._steps: dict[str, Callable[[ir.Node, Constraint], _Steps]] = {
            **dict.fromkeys(_MOVES, self._move),
            **dict.fromkeys(("Cast", "CastLike", "Floor", "Ceil", "Round"), self._round),
            **dict.fromkeys(("Add", "Sub"), self._add),
            **dict.fromkeys(("Mul", "Div"), self._scale),
            **dict.fromkeys(("Clip", "Min", "Max", "Mod", "Relu", "Abs", "Where"), self._guard),
            "Concat": self._concat,
        }

    def step(self, value: ir.Value, constraint: Constraint) -> _Steps:
        node = value.producer()
        if node is not None and node.inputs and operator(node) in self._steps:
            if self.facts[value].is_integer:
                constraint = replace(
                    constraint, low=math.ceil(constraint.low), high=math.floor(constraint.high)
                )
            yield from self._steps[node.op_type](node, constraint)
        elif (node := _sort_of(value)) is not None:
            yield optional_operand(node, 0), constraint

    def _move(self, node: ir.Node, constraint: Constraint) -> _Steps:
        width = (self.facts[node.outputs[0]].shape or (0,))[-1]
        is_split = constraint.decides_sign and not constraint.column and node.op_type == "Slice"
        if is_split and isinstance(width, int) and 1 < width <= _MAX_COORDINATES:  # As `boxes[:, 2:]`.
            for position in range(width):
                yield from self._move(node, replace(constraint, column=(-1, position)))
        else:
            yield node.inputs[0], replace(constraint, column=self._column(node, constraint))

    def _column(self, node: ir.Node, constraint: Constraint) -> tuple[int, int] | None:
        before, after = self.facts[node.inputs[0]].shape, self.facts[node.outputs[0]].shape
        if not before or after is None:
            return None
        rank, operands = len(before), [self.facts[value].ints() for value in node.inputs[1:]]
        if node.op_type == "Gather" and operands and (picked := operands[0]) and len(picked) == 1:
            return attribute(node, "axis", 0) % rank - rank, picked[0]
        if node.op_type == "Slice" and operands and (starts := operands[0]) and len(starts) == 1:
            axis = ((operands[2] if len(operands) > 2 else None) or [0])[0] % rank - rank
            if len(after) == rank and after[axis] == 1:
                return axis, starts[0]
            if constraint.column and constraint.column[0] == axis and operands[3:] in ([], [[1]]):
                return axis, starts[0] + constraint.column[1]
        if constraint.column is None:
            return None
        axis, position = constraint.column
        if node.op_type == "Transpose":
            return permutation(node, rank)[axis] - rank, position
        return constraint.column if before[axis:] == after[axis:] and -axis <= rank else None

    def _concat(self, node: ir.Node, constraint: Constraint) -> _Steps:
        rank = self.facts[node.outputs[0]].rank
        joined = attribute(node, "axis", 0) % rank - rank if rank else None
        if constraint.column is None or constraint.column[0] != joined:
            yield from ((value, constraint) for value in node.inputs)
            return
        axis, position = constraint.column
        for value in node.inputs:
            shape = self.facts[value].shape
            if not shape or (width := self.point.size(shape[axis])) is None:
                return
            if 0 <= position < width:
                yield value, replace(constraint, column=None if width == 1 else (axis, position))
            position -= width

    def _round(self, node: ir.Node, constraint: Constraint) -> _Steps:
        source = node.inputs[0]
        is_cast = node.op_type.startswith("Cast")
        if is_cast and (self.facts[source].is_integer or not self.facts[node.outputs[0]].is_integer):
            yield source, constraint
            return
        # A cast of what is already rounded must not widen the range twice.
        low, high = math.ceil(constraint.low), math.floor(constraint.high)
        start = low + {"Ceil": -1, "Round": -0.5}.get(node.op_type, 0)
        cells = max(high - low + 1, 1)
        yield source, replace(constraint.moved(start, start + cells - 1e-6), cells=cells)

    def _add(self, node: ir.Node, constraint: Constraint) -> _Steps:
        a, b = node.inputs
        sign = 1 if node.op_type == "Add" else -1
        if (known := self._bounds(b, constraint)) is not None:
            low, high = sorted(sign * end for end in known)
            yield a, constraint.moved(constraint.low - low, max(constraint.high - high, constraint.low - low))
        elif (known := self._bounds(a, constraint)) is not None:
            low, high = constraint.low - known[0], max(constraint.high - known[1], constraint.low - known[0])
            yield b, constraint.moved(sign * low, sign * high)
        elif sign == 1:
            # In `row * width + column` the column stays below the width. Other sums share the range.
            (_, minor), (stride, major) = sorted(((self._stride(v), v) for v in (a, b)), key=lambda s: s[0])
            share = min(stride - 1, constraint.high) if stride > 1 else constraint.high // 2
            yield minor, constraint.moved(0, share)
            yield major, constraint.moved(constraint.low, constraint.high - share)
        elif constraint.decides_sign:
            # The gap keeps one input that gives both operands from being left with the value that they share.
            share = (constraint.high - constraint.low) / 2
            yield a, constraint.moved(constraint.low + share, constraint.high)
            yield b, constraint.moved(0, share / 2)

    def _stride(self, value: ir.Value | None) -> float:
        while value is not None and (node := producer_of(value, "Add", *_MOVES)) is not None:
            value = node.inputs[-1 if node.op_type == "Add" else 0]
        if value is not None and (node := producer_of(value, "Mul")) is not None:
            return max((known[0] for v in node.inputs if (known := self._bounds(v, None))), default=1)
        return 1

    def _scale(self, node: ir.Node, constraint: Constraint) -> _Steps:
        for value, other in (node.inputs, node.inputs[::-1])[: 1 + (node.op_type == "Mul")]:
            if (known := self._bounds(other, constraint)) is None or not (factor := max(known, key=abs)):
                continue
            if node.op_type == "Mul":
                yield value, constraint.moved(constraint.low / factor, constraint.high / factor)
            else:
                remainder = factor - 1 if self.facts[value].is_integer else 0
                yield value, constraint.moved(constraint.low * factor, constraint.high * factor + remainder)
            return
        if constraint.decides_sign and node.op_type == "Div":
            yield node.inputs[0], constraint
            yield node.inputs[1], constraint.moved(1, 2)

    def _guard(self, node: ir.Node, constraint: Constraint) -> _Steps:
        if node.op_type == "Clip":
            least, most = (self._bounds(optional_operand(node, i), constraint) for i in (1, 2))
            low, high = max(constraint.low, least[0] if least else -math.inf), constraint.high
            constraint = constraint.moved(low, min(high, most[1]) if most and most[1] >= low else high)
        operands = {"Where": node.inputs[1:], "Min": node.inputs, "Max": node.inputs}
        for value in operands.get(node.op_type, node.inputs[:1]):
            if not self._is_wrapped(value, node):
                yield value, replace(constraint, is_guarded=True)

    def _is_wrapped(self, value: ir.Value | None, node: ir.Node) -> bool:
        """Return whether `value` is the `x + size` of `Where(x < 0, x + size, x)`. Only `x` gives a range."""
        shifted = None if value is None else producer_of(value, "Add")
        return (
            node.op_type == "Where" and shifted is not None and bool({*shifted.inputs} & {*node.inputs[1:]})
        )

    def _bounds(self, value: ir.Value | None, constraint: Constraint | None) -> tuple[float, float] | None:
        """Return the least and greatest value of a constant or a tensor computed from shapes, or None."""
        fact = self.facts[value]
        if (constant := fact.constant(1 << 16)) is not None and constant.size:
            axis, position = constraint.column if constraint and constraint.column else (0, 0)
            if axis and -axis <= constant.ndim and -constant.shape[axis] <= position < constant.shape[axis]:
                constant = np.take(constant, position, axis)
            ends = float(constant.min()), float(constant.max())
            return ends if all(map(math.isfinite, ends)) else None
        if fact.interval is None or value is None or self._comes_from_input(value):
            return None
        low, high = self.point.size(fact.interval.low), self.point.size(fact.interval.high)
        # Bounds this wide come from a type, as those of `index // 2` do, and tell nothing.
        return None if low is None or high is None or high - low > dims.MAX_SIZE else (low, high)

    def _comes_from_input(self, value: ir.Value | None) -> bool:
        """Return whether the tensor is an input, moved or scaled.

        Its bounds are then only those of its type, or of --val-range.
        """
        while value is not None and (node := producer_of(value, *_MOVES, "Mul")) is not None:
            value = next((v for v in node.inputs if self.facts[v].tensor is None), None)
        return value is not None and value.producer() is None
