"""Bounds on the values of integer tensors. Each rule must be sound: a guard is dropped on its word."""

from collections.abc import Callable

import onnx_ir as ir

from trtscatter.graph import dims
from trtscatter.graph.fact import Fact, Interval, type_limits
from trtscatter.graph.nodes import RESHAPES, attribute, operator
from trtscatter.graph.shapes import Inputs

# Operators whose outputs hold only values of their first input.
SELECTIONS = RESHAPES | {
    "Expand",
    "Gather",
    "GatherElements",
    "GatherND",
    "Slice",
    "Split",
    "Tile",
    "Transpose",
}


def hull(intervals: list[Interval | None]) -> Interval | None:
    result = intervals[0] if intervals else None
    for other in intervals[1:]:
        if result is None or other is None:
            return None
        result = Interval(dims.minimum(result.low, other.low), dims.maximum(result.high, other.high))
    return result


def _position(node: ir.Node, inputs: Inputs, default_axis: int) -> Interval | None:
    shape = inputs[0].shape
    return Interval(0, dims.MAX_SIZE if shape is None else shape[attribute(node, "axis", default_axis)] - 1)


def _range(_: ir.Node, inputs: Inputs) -> Interval | None:
    start, end, step = (fact.interval for fact in inputs)
    if start and end and step and dims.at_most(1, step.low):
        return Interval(start.low, end.high - 1)
    return None


def _add(_: ir.Node, inputs: Inputs) -> Interval | None:
    a, b = (fact.interval for fact in inputs)
    return Interval(a.low + b.low, a.high + b.high) if a and b else None


_RULES: dict[str, Callable[[ir.Node, Inputs], Interval | None]] = {
    **dict.fromkeys(SELECTIONS | {"Cast", "CastLike"}, lambda _, inputs: inputs[0].interval),
    "Add": _add,
    "ArgMax": lambda node, inputs: _position(node, inputs, 0),
    "ArgMin": lambda node, inputs: _position(node, inputs, 0),
    "Concat": lambda _, inputs: hull([fact.interval for fact in inputs]),
    "Range": _range,
    "Where": lambda _, inputs: hull([inputs[1].interval, inputs[2].interval]),
}


def infer(node: ir.Node, inputs: Inputs, position: int, output: Fact) -> Interval | None:
    """Bounds of the node's integer output at `position`."""
    op_type = operator(node)
    if op_type == "TopK":
        found = _position(node, inputs, -1) if position == 1 else inputs[0].interval
    else:
        found = _RULES[op_type](node, inputs) if op_type in _RULES else None
    if (
        found is None
        or output.dtype is None
        or not (dims.is_simple(found.low) and dims.is_simple(found.high))
    ):
        return None
    least, most = type_limits(output.dtype)
    return found if dims.at_most(least, found.low) and dims.at_most(found.high, most) else None
