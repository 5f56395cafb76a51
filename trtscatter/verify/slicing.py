"""Running in slices what TensorRT fuses: elementwise work on a large broadcast, and the reduction after it.

The CPU would store each of those tensors whole.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.emit.builder import INT64
from trtscatter.ir.editing import remove_unused, take_over
from trtscatter.ir.nodes import OWN_MARK, attribute, made_values, operand, operator, opset, permutation
from trtscatter.ir.operators import RESHAPES, Trait, having
from trtscatter.verify.cutting import named_values, node_maker
from trtscatter.verify.inputs.sizes import Point, largest_bytes, value_bytes

# Slice a reduction's input above LARGE_BYTES, into slices small enough to stay in the CPU's cache.
LARGE_BYTES, _SLICE_BYTES = 128 << 20, 8 << 20
# Do not slice a larger tensor: it would take many minutes for each set of inputs.
_MAX_BYTES = 128 << 30
_MAX_SLICES = 2048
# The first opset whose Slice takes its bounds as inputs.
_FIRST_OPSET = 10
# CastLike's second input does not broadcast, and a sliced Dropout would draw other numbers.
_ELEMENTWISE = having(Trait.ELEMENTWISE) - {"CastLike", "Dropout"}


@dataclass(frozen=True)
class _SliceRecipe:
    """How to make a slice of one tensor."""

    # The axis to slice in each operand; None for a whole one.
    axes: tuple[int | None, ...]
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Fusion:
    """The plan for computing one reduction in slices.

    Tensors are identified by name, so that the plan applies to any copy of the model.
    """

    result: str
    # The axis of the reduction's input to slice, its length, the number of slices, and the axis on which
    # their results are concatenated. That is None if the sliced axis is reduced: they are then reduced again.
    axis: int
    length: int
    count: int
    joined_on: int | None
    # The recipe for each tensor that is computed in slices, keyed by its name and the sliced axis.
    steps: tuple[tuple[tuple[str, int], _SliceRecipe], ...]


def fusions(analysis: Analysis, point: Point) -> tuple[Fusion, ...]:
    """Plan the slicing of each reduction whose input is too large to store at these shapes."""
    if opset(analysis.model) < _FIRST_OPSET:
        return ()
    planner = _Planner(analysis, point)
    nodes = (node for node in analysis.model.graph if operator(node) in having(Trait.ASSOCIATIVE))
    return tuple(filter(None, map(planner.fusion, nodes)))


def largest_stored(analysis: Analysis, point: Point) -> int:
    """Return the size in bytes of the largest tensor that a run in slices still stores whole."""
    if not (planned := fusions(analysis, point)):
        return largest_bytes(analysis, point)
    sliced = {name for fusion in planned for (name, _), _ in fusion.steps}
    readers = sliced | {fusion.result for fusion in planned}
    return max(
        value_bytes(analysis, value, point)
        for value in made_values(analysis.model)
        if value.name not in sliced
        or value.is_graph_output()
        or any(user.outputs[0].name not in readers for user in value.consumers())
    )


def in_slices(model: ir.Model, planned: Sequence[Fusion]) -> ir.Model:
    """Return a copy that computes the fusions in slices, valid only at the shapes they were planned for."""
    model = model.clone()
    values, replaced = named_values(model.graph), []
    # Last first, so that no step has been replaced when it is copied.
    for number, fusion in reversed(list(enumerate(planned))):
        old = values[fusion.result]
        reduction = old.producer()
        assert reduction is not None
        add = node_maker(model.graph, f"{OWN_MARK}slice{number}", reduction)
        ends = [fusion.length * part // fusion.count for part in range(fusion.count + 1)]
        parts = [_Slice(add, fusion, ends[i], ends[i + 1]).reduced(reduction) for i in range(fusion.count)]
        if fusion.joined_on is not None:
            new = add("Concat", *parts, axis=fusion.joined_on)
        else:
            joined = add("Concat", *parts, axis=fusion.axis)
            new = add(reduction.op_type, joined, *reduction.inputs[1:], **reduction.attributes)
        take_over(old, new)
        replaced.append(reduction)
    remove_unused(replaced)
    return model


class _Slice:
    def __init__(self, add: Callable[..., ir.Value], fusion: Fusion, start: int, end: int) -> None:
        self._add, self._fusion, self._steps = add, fusion, dict(fusion.steps)
        self._ends = [self._constant(start), self._constant(end)]
        self._length = end - start
        self._made: dict[tuple[ir.Value, int], ir.Value] = {}

    def reduced(self, node: ir.Node) -> ir.Value:
        attributes = {**node.attributes, **({"keepdims": 1} if self._fusion.joined_on is None else {})}
        part = self._part(operand(node, 0), self._fusion.axis)
        return self._add(node.op_type, part, *node.inputs[1:], **attributes)

    def _part(self, value: ir.Value | None, axis: int | None) -> ir.Value | None:
        if value is None or axis is None:
            return value
        if (value, axis) not in self._made:
            self._made[value, axis] = self._make(value, axis)
        return self._made[value, axis]

    def _make(self, value: ir.Value, axis: int) -> ir.Value:
        node, step = value.producer(), self._steps.get((value.name or "", axis))
        if node is None or step is None:
            return self._add("Slice", value, *self._ends, self._constant(axis))
        operands = list(map(self._part, node.inputs, step.axes))
        if node.op_type in RESHAPES or node.op_type == "Expand":
            shape = self._constant(*step.shape[:axis], self._length, *step.shape[axis + 1 :])
            return self._add("Expand" if node.op_type == "Expand" else "Reshape", operands[0], shape)
        return self._add(node.op_type, *operands, **node.attributes)

    def _constant(self, *numbers: int) -> ir.Value:
        return self._add("Constant", value=ir.tensor(list(numbers), INT64))


class _Planner:
    def __init__(self, analysis: Analysis, point: Point) -> None:
        self._analysis, self._point = analysis, point

    def fusion(self, node: ir.Node) -> Fusion | None:
        source = operand(node, 0)
        if not LARGE_BYTES < (size := self._bytes(source)) <= _MAX_BYTES:
            return None
        shape, reduced = self._shape(source), self._reduced_axes(node)
        if shape is None or reduced is None:
            return None
        wanted, result = min(math.ceil(size / _SLICE_BYTES), _MAX_SLICES), self._bytes(node.outputs[0])

        def count_on(at: int) -> int:
            """Return how many slices to cut along axis `at`.

            A reduced axis gets fewer, because each of its slices leaves a partial result of full size.
            """
            return min(shape[at], wanted, math.isqrt(size // result) if at in reduced else wanted)

        # Of the axes that give the most slices take the first, whose slices are the most contiguous.
        axis = max(range(len(shape)), key=count_on)
        if not (steps := dict(self._steps(source, axis, set()))):
            return None
        dropped = 0 if attribute(node, "keepdims", 1) else sum(other < axis for other in reduced)
        joined_on = None if axis in reduced else axis - dropped
        name = node.outputs[0].name or ""
        return Fusion(name, axis, shape[axis], count_on(axis), joined_on, tuple(steps.items()))

    def _steps(self, value: ir.Value, axis: int, seen: set) -> Iterator[tuple]:
        node = value.producer()
        if node is None or (value, axis) in seen or self._bytes(value) <= LARGE_BYTES // 8:
            return
        seen.add((value, axis))
        if (axes := self._operand_axes(node, axis)) is not None:
            yield (value.name, axis), _SliceRecipe(axes, tuple(self._shape(value) or ()))
            for source, at in zip(node.inputs, axes, strict=True):
                if source is not None and at is not None:
                    yield from self._steps(source, at, seen)

    def _operand_axes(self, node: ir.Node, axis: int) -> tuple[int | None, ...] | None:
        known = [
            shape for value in (node.outputs[0], *node.inputs) if (shape := self._shape(value)) is not None
        ]
        if len(known) <= len(node.inputs):
            return None
        result, *shapes = known
        op_type, source, rest = operator(node), next(iter(shapes), []), [None] * (len(shapes) - 1)

        def broadcast(shape: list[int]) -> int | None:
            at = axis - len(result) + len(shape)
            return at if at >= 0 and shape[at] > 1 else None

        if op_type in _ELEMENTWISE:
            return tuple(map(broadcast, shapes))
        if op_type == "Expand":
            return broadcast(source), None
        if op_type in RESHAPES:
            outline = math.prod(result[:axis]), result[axis]
            kept = [at for at, size in enumerate(source) if (math.prod(source[:at]), size) == outline]
            return (kept[0], *rest) if kept else None
        if op_type == "Transpose":
            return (permutation(node, len(result))[axis],)
        if op_type == "Concat" and attribute(node, "axis") % len(result) != axis:
            return (axis,) * len(shapes)
        if op_type == "Gather":
            first, added = attribute(node, "axis", 0) % len(source), len(shapes[1])
            if first <= axis < first + added:
                return None, axis - first
            return axis if axis < first else axis - added + 1, None
        return None

    def _reduced_axes(self, node: ir.Node) -> list[int] | None:
        facts, rank = self._analysis.facts, len(self._shape(node.inputs[0]) or ())
        axes = facts[node.inputs[1]].ints() if len(node.inputs) > 1 else attribute(node, "axes")
        return [axis % rank for axis in axes] if axes and rank else None

    def _shape(self, value: ir.Value | None) -> list[int] | None:
        if (shape := self._analysis.facts[value].shape) is None:
            return None
        sizes = [size for size in map(self._point.size, shape) if size is not None]
        return sizes if len(sizes) == len(shape) else None

    def _bytes(self, value: ir.Value) -> int:
        return value_bytes(self._analysis, value, self._point)
