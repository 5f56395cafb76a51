"""The element types that a rewrite computes in, and the casts to and from them."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from trtscatter.analysis.domains.folding import plain_attributes
from trtscatter.analysis.fact import HALVES, Fact, type_limits, type_name
from trtscatter.emit.builder import BOOL, FLOAT, INT32, INT64, Builder
from trtscatter.ir.editing import remove_unused, take_over
from trtscatter.ir.nodes import OWN_MARK, attribute, is_own, label, nodes_in, operand, operator, producer_of
from trtscatter.ir.operators import Trait, having
from trtscatter.target import Target

_MOVES = having(Trait.VIEW) - {"Split"}  # the views with one output
SMALL_INTEGERS = {ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT16, ir.DataType.UINT16}
_WORK_TYPES = {
    **dict.fromkeys(SMALL_INTEGERS | {BOOL, INT32}, INT32),
    **dict.fromkeys({ir.DataType.UINT32, INT64}, INT64),
    **dict.fromkeys({ir.DataType.FLOAT16, ir.DataType.BFLOAT16, FLOAT}, FLOAT),
    ir.DataType.DOUBLE: ir.DataType.DOUBLE,
}


def is_supported(dtype: ir.DataType) -> bool:
    return dtype in _WORK_TYPES


def type_obstacle(fact: Fact, target: Target) -> str | None:
    """Return why no rewrite can compute on the tensor for this target, or None if one can."""
    if fact.dtype is None or fact.shape is None:
        return "the type or rank of one of its inputs is unknown; declare it in the model's value_info"
    if not is_supported(fact.dtype):
        return "no TensorRT layer computes this in its element type"
    return missing_cast(fact.dtype, target)


def missing_cast(dtype: ir.DataType, target: Target) -> str | None:
    if (name := type_name(dtype)) in target.gather_types - target.cast_types:
        return f"{target.title} has no cast for {name}; pass and return these values as int32"
    return None


def work_type(dtype: ir.DataType) -> ir.DataType:
    """Return the type to compute in: one that holds every value of `dtype` and that every layer takes."""
    return _WORK_TYPES[dtype]


def widen(b: Builder, value: ir.Value) -> ir.Value:
    """Convert the value to its work type.

    TensorRT has no inner tensors of most small integer types, so such a value is widened at its source.
    """
    if b.dtype(value) not in SMALL_INTEGERS:
        return b.cast(value, work_type(b.dtype(value)))
    moves = []
    while (move := producer_of(b.current(value), *_MOVES)) is not None and None not in move.inputs:
        moves.append(move)
        value = operand(move, 0)
    wide = _widened_source(b, value)
    for move in reversed(moves):
        wide = b.op(move.op_type, wide, *filter(None, move.inputs[1:]), **plain_attributes(move))
    return wide


def _widened_source(b: Builder, value: ir.Value) -> ir.Value:
    if (cast := producer_of(b.current(value), "Cast")) is not None:
        source = b.cast(operand(cast, 0), INT32)
        return source if is_own(cast) else wrapped(b, source, b.dtype(value))
    if (constant := b.constant_of(value)) is not None:
        return b.constant(constant, INT32)
    if (fill := producer_of(value, "ConstantOfShape")) is not None:
        return b.op("Expand", b.constant(b.facts[value].uniform, INT32), operand(fill, 0))
    return b.cast(value, INT32)


def wrapped(b: Builder, value: ir.Value, dtype: ir.DataType) -> ir.Value:
    """Wrap a widened value into the range of `dtype`, as PyTorch overflows. A narrowing cast may saturate."""
    if not dtype.is_integer() or dtype == work_type(dtype):
        return value
    least, most = type_limits(dtype)
    span = most - least + 1
    # Take the remainder twice, since the first one may be negative.
    remainder = b.remainder(b.op("Add", b.remainder(value, span), span - least), span)
    return b.op("Add", remainder, least) if least else remainder


def narrow_late(model: ir.Model) -> None:
    """Sink each rewrite's cast to a small integer type below the views that follow it.

    TensorRT has no inner tensors of most such types.
    """
    pending = [node for node in nodes_in(model.graph) if _narrows(node)]
    spent = []
    while pending:
        spent.append(cast := pending.pop())
        for user, position in list(cast.outputs[0].uses()):
            if position == 0 and operator(user) in _MOVES | {"Cast"}:
                user.replace_input_with(0, cast.inputs[0])
                pending += [_cast_after(user, attribute(cast, "to"))] if user.op_type != "Cast" else []
    remove_unused(spent)


def _narrows(node: ir.Node) -> bool:
    return operator(node) == "Cast" and is_own(node) and attribute(node, "to") in SMALL_INTEGERS


def _cast_after(node: ir.Node, to: int) -> ir.Node:
    assert node.graph is not None
    cast = ir.node("Cast", [None], {"to": to}, name=f"{label(node)}{OWN_MARK}narrow")
    node.graph.insert_after(node, cast)
    take_over(node.outputs[0], cast.outputs[0])
    node.outputs[0].type = ir.TensorType(INT32)
    cast.replace_input_with(0, node.outputs[0])
    return cast


def widened(b: Builder, value: ir.Value) -> ir.Value:
    """Cast a float16 or bfloat16 value to float32, and return any other value as it is."""
    return b.cast(value, FLOAT) if b.dtype(value) in HALVES else value


def widened_operands(b: Builder, node: ir.Node) -> list[Any]:
    return [value and widened(b, value) for value in node.inputs]


def recomputed(b: Builder, node: ir.Node, operands: Sequence[Any]) -> Sequence[ir.Value]:
    """Emit a copy of the node on widened operands, with float32 outputs in place of half-precision ones."""
    dtypes = [FLOAT if b.dtype(value) in HALVES else b.dtype(value) for value in node.outputs]
    attributes = dict(node.attributes)
    if "dtype" in attributes and attributes["dtype"].value in HALVES:
        attributes["dtype"] = ir.AttrInt64("dtype", FLOAT)
    return b.node(node.op_type, operands, attributes, dtypes, domain=node.domain, salt=node)
