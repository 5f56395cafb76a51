"""The types that a rewrite computes in, and the way back."""

import onnx_ir as ir

from trtscatter.graph.builder import BOOL, FLOAT, INT32, INT64, Builder
from trtscatter.graph.fact import type_limits
from trtscatter.graph.nodes import attribute, is_own, operand, operator, producer_of

_SMALL_INTEGERS = {ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT16, ir.DataType.UINT16}
_WORK_TYPES = {
    **dict.fromkeys(_SMALL_INTEGERS | {BOOL, INT32}, INT32),
    **dict.fromkeys({ir.DataType.UINT32, INT64}, INT64),
    **dict.fromkeys({ir.DataType.FLOAT16, ir.DataType.BFLOAT16, FLOAT}, FLOAT),
    ir.DataType.DOUBLE: ir.DataType.DOUBLE,
}


def is_supported(dtype: ir.DataType) -> bool:
    return dtype in _WORK_TYPES


def work_type(dtype: ir.DataType) -> ir.DataType:
    """A type that holds every value of `dtype` and that every layer takes."""
    return _WORK_TYPES[dtype]


def widen(b: Builder, value: ir.Value) -> ir.Value:
    """The value in its work type. It skips a cast to a small type, which TensorRT may refuse."""
    dtype = b.dtype(value)
    wide = work_type(dtype)
    if dtype in _SMALL_INTEGERS and (cast := producer_of(b.current(value), "Cast")) is not None:
        source = b.cast(operand(cast, 0), wide)
        return source if is_own(cast) else wrapped(b, source, dtype)
    if dtype in _SMALL_INTEGERS and (uniform := b.facts[value].uniform) is not None:
        return b.full(b.facts[value].shape or (), int(uniform), wide)
    if dtype in _SMALL_INTEGERS and (constant := b.constant_of(value)) is not None:
        return b.constant(constant, wide)
    return b.cast(value, wide)


def wrapped(b: Builder, value: ir.Value, dtype: ir.DataType) -> ir.Value:
    """Overflow as `dtype` does in PyTorch. A narrowing cast may saturate instead."""
    if not dtype.is_integer() or dtype == work_type(dtype):
        return value
    least, most = type_limits(dtype)
    span = most - least + 1
    # Twice, so that the result is the same whichever sign Mod gives to a negative operand.
    remainder = b.op("Mod", b.op("Add", b.op("Mod", value, span), span - least), span)
    return b.op("Add", remainder, least) if least else remainder


def deliver(b: Builder, old: ir.Value, result: ir.Value) -> None:
    """Replace `old` by a result in the work type. A cast of `old` reads the result, for `widen`'s reason."""
    dtype = b.dtype(old)
    b.replace(old, b.cast(result, dtype))
    if dtype in _SMALL_INTEGERS:
        for user in old.consumers():
            if operator(user) == "Cast" and attribute(user, "to") != dtype:
                user.replace_input_with(0, result)
