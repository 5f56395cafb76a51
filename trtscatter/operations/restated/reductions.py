"""The Reduce operators, ArgMax, ArgMin and Hardmax."""

import numpy as np
import onnx_ir as ir

from trtscatter.emit.builder import FLOAT, INT32, INT64, Builder
from trtscatter.emit.element_types import widened
from trtscatter.emit.respelling import copied
from trtscatter.ir.nodes import operand
from trtscatter.legality.judge import Violation
from trtscatter.legality.use import Use
from trtscatter.operations.restated.layout import is_at
from trtscatter.passes.restating import Restatement, restates

# What each reduction makes of a single element.
_OF_ONE = {"ReduceL1": "Abs", "ReduceL2": "Abs", "ReduceLogSum": "Log"}
_HALF_WORD = 1 << 16


def _unknown_axes(violation: Violation) -> str | None:
    is_known = not violation.use.has(1) or violation.use.fact(1).ints() is not None
    return None if is_known else "its axes are not known before the model runs"


AXES_AS_ATTRIBUTE = Restatement(
    limits={"axes input"},
    summary="the model written in opset 17",
    opset=17,
    obstacle=_unknown_axes,
    needs_facts=False,
)


@restates("no axes", summary="what it computes without axes")
def without_axes(b: Builder, use: Use) -> list[ir.Value]:
    data = operand(use.node, 0)
    if use.rank and not use.get("noop_with_empty_axes"):
        return [*copied(b, use.node, [data])]
    if use.op == "ReduceSumSquare":
        return [b.op("Mul", data, data)]
    return [b.op(_OF_ONE[use.op], data) if use.op in _OF_ONE else data]


@restates("log sum exp", summary="a sum of exponentials below the maximum", obstacle=_unknown_axes)
def shifted_log_sum_exp(b: Builder, use: Use) -> list[ir.Value]:
    data, axes = operand(use.node, 0), use.fact(1).ints() or use.get("axes")
    if not use.rank or (not axes and use.get("noop_with_empty_axes")):
        return [data]
    axes, wide = sorted(axis % use.rank for axis in axes or range(use.rank)), widened(b, data)
    # A finite shift keeps a row of infinities from becoming NaN.
    largest = float(np.finfo(np.float32).max)
    shift = b.op("Min", b.op("Max", reduced(b, "ReduceMax", wide, axes), -largest), largest)
    total = reduced(b, "ReduceSum", b.op("Exp", b.op("Sub", wide, shift)), axes)
    result = b.cast(b.op("Add", b.op("Log", total), shift), b.dtype(data))
    return [result if use.get("keepdims", 1) else b.op("Squeeze", result, b.constant(axes))]


def reduced(b: Builder, op_type: str, value: ir.Value, axes: list[int]) -> ir.Value:
    """Emit a reduction that keeps its axes, as the model's opset spells it."""
    if op_type == "ReduceSum" or b.opset >= 18:
        return b.op(op_type, value, b.constant(axes))
    return b.op(op_type, value, axes=axes)


@restates("boolean", operators={"ReduceMax", "ReduceMin"}, summary="a reduction of ones and zeros")
def reduce_as_floats(b: Builder, use: Use) -> list[ir.Value]:
    (result,) = copied(b, use.node, [b.cast(operand(use.node, 0), FLOAT), *use.node.inputs[1:]], [FLOAT])
    return [b.op("Greater", result, 0)]


@restates("ranked axis", summary="the same along the last axis of two or more")
def rank_along_last_axis(b: Builder, use: Use) -> list[ir.Value]:
    axis = use.get("axis", 0) % use.rank
    data = operand(use.node, 0)
    if use.rank == 1:
        (places,) = copied(b, use.node, [b.unsqueeze(data, 0)], axis=1, keepdims=0)
        return [places if use.get("keepdims", 1) else b.op("Squeeze", places, b.constant([0]))]
    moved = b.op("Transpose", data, perm=[*(at for at in range(use.rank) if at != axis), axis])
    (places,) = copied(b, use.node, [moved], axis=use.rank - 1, keepdims=0)
    return [b.unsqueeze(places, axis) if use.get("keepdims", 1) else places]


@restates(
    "integer", operators={"ArgMax", "ArgMin"}, summary="a ranking by the high half, then by the low half"
)
def rank_by_halves(b: Builder, use: Use) -> list[ir.Value]:
    """Rank 32-bit integers exactly in float32. Only targets that compute them in 32 bits get here."""
    data, axis = operand(use.node, 0), use.get("axis", 0) % use.rank
    high, low = (b.cast(half, FLOAT) for half in b.floor_divmod(data, _HALF_WORD))
    (first,) = b.node(use.op, [high], {"axis": axis}, [INT64])
    is_best = b.op("Equal", high, b.op("GatherElements", high, first, axis=axis))
    return [*copied(b, use.node, [b.op("Where", is_best, low, -1 if use.op == "ArgMax" else _HALF_WORD)])]


@restates("hardmax", "missing operator", operators={"Hardmax"}, summary="a comparison with ArgMax")
def compare_for_hardmax(b: Builder, use: Use) -> list[ir.Value]:
    data, axis = operand(use.node, 0), use.get("axis", -1) % use.rank
    (first,) = b.node("ArgMax", [data], {"axis": axis}, [INT64])
    return [b.cast(is_at(b, first, b.scalar(use.shape[axis], INT32), axis, use.rank), b.dtype(data))]
