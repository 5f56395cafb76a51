"""Bitwise operators and shifts, which no TensorRT has.

ONNX shifts only unsigned types, and TensorRT has none but uint8. So an unsigned value of 32 or 64 bits is
computed as the signed one with the same bits, and the casts around it go too.
"""

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import Fact, type_limits
from trtscatter.analysis.facts import Facts
from trtscatter.emit.builder import INT32, INT64, Builder
from trtscatter.emit.element_types import missing_cast, widen, wrapped
from trtscatter.ir.nodes import attribute, is_own, operand, operator, producer_of
from trtscatter.ir.operators import Trait, having
from trtscatter.options import Settings
from trtscatter.passes.replacement import Matches, Moment, Replacement
from trtscatter.primitives.bits import Bits, Logic, bitwise, shift_left, shift_right
from trtscatter.target import Target

_LOGIC: dict[str, Logic] = {"BitwiseAnd": "and", "BitwiseOr": "or", "BitwiseXor": "xor"}
_SIGNED = {ir.DataType.UINT32: INT32, ir.DataType.UINT64: INT64}


def _match(analysis: Analysis, settings: Settings) -> Matches:
    facts, target, found = analysis.facts, settings.target, dict[ir.Node, str | None]()
    for node in analysis.nodes:
        if operator(node) in having(Trait.BITWISE) & target.missing_operators:
            found[node] = _obstacle(node, facts, target)
        elif _leaves_unsigned(node, facts):
            if (source := operand(node, 0).producer()) is not None and found.get(source, "") is None:
                found[node] = None
        elif (shift := _signed_shift(node, facts)) is not None and found.get(shift, "") is None:
            found[node] = None
    return found


def _obstacle(node: ir.Node, facts: Facts, target: Target) -> str | None:
    types = {facts[value].dtype for value in node.inputs}
    if None in types:
        return "the type of an input is unknown; declare it in the model's value_info"
    count = 1 if node.op_type == "BitwiseNot" else 2
    if len(node.inputs) != count or len(types) != 1 or not facts[node.inputs[0]].is_integer:
        return "the node is invalid: it needs integers of one type"
    if node.op_type == "BitShift" and attribute(node, "direction") not in ("LEFT", "RIGHT"):
        return "the node is invalid: its direction is neither LEFT nor RIGHT"
    return missing_cast(types.pop() or INT64, target)


def _leaves_unsigned(node: ir.Node, facts: Facts) -> bool:
    if operator(node) != "Cast" or len(node.inputs) != 1 or facts[node.inputs[0]].dtype not in _SIGNED:
        return False
    return facts[node.outputs[0]].is_integer or facts[node.inputs[0]].dtype == ir.DataType.UINT32


def _signed_shift(node: ir.Node, facts: Facts) -> ir.Node | None:
    """Return the BitShift if `node` is the Where with which dynamo's exporter keeps the sign of `x >> n`."""
    if operator(node) != "Where" or len(node.inputs) != 3 or None in node.inputs:
        return None
    test = producer_of(operand(node, 0), "Less")
    filled, shift = _uncast(operand(node, 1)).producer(), _uncast(operand(node, 2)).producer()
    if test is None or shift is None or filled is None or not _is_right_shift(shift):
        return None
    if operator(filled) != "BitwiseOr" or filled.inputs[0] is not shift.outputs[0]:
        return None
    signed, dtype = operand(test, 0), facts[shift.outputs[0]].dtype
    types = {facts[value].dtype for value in (signed, node.outputs[0])}
    if dtype is None or types != {ir.DataType[dtype.name.removeprefix("U")]}:
        return None
    if _scalar(facts[test.inputs[1]]) != 0 or _uncast(operand(shift, 0)) is not signed:
        return None
    everything, amount, mask = type_limits(dtype)[1], facts[shift.inputs[1]], facts[filled.inputs[1]]
    if (flip := producer_of(operand(filled, 1), "BitwiseNot")) is not None:
        ones = operand(flip, 0).producer()
        if ones is None or not _is_right_shift(ones) or facts[ones.inputs[1]].number != amount.number:
            return None
        return shift if _scalar(facts[ones.inputs[0]]) == everything else None
    bits = _scalar(amount)
    return shift if bits is not None and _scalar(mask) == everything - (everything >> bits) else None


def _scalar(fact: Fact) -> int | None:
    return int(fact.uniform) if fact.uniform is not None and fact.shape == () else None


def _is_right_shift(node: ir.Node) -> bool:
    return operator(node) == "BitShift" and attribute(node, "direction") == "RIGHT" and len(node.inputs) == 2


def _uncast(value: ir.Value) -> ir.Value:
    return value if (cast := producer_of(value, "Cast")) is None else operand(cast, 0)


def _emit(b: Builder, node: ir.Node) -> list[ir.Value]:
    fact = b.facts[node.outputs[0]]
    assert fact.dtype is not None
    if node.op_type == "Cast":
        return [b.cast(_converted(b, operand(node, 0), fact.dtype), fact.dtype)]
    if node.op_type == "Where":
        shift = _signed_shift(node, b.facts)
        assert shift is not None
        x, amount = _bits(b, _uncast(operand(shift, 0))), _bits(b, operand(shift, 1))
        result = shift_right(b, x, amount, keeps_sign=True)
    else:
        result = _computed(b, node, fact.dtype)
    if fact.interval is not None and im.fits(fact.interval, INT32):
        # The clamp changes no value, but keeps the bounds for the range analysis.
        result = b.op("Min", b.op("Max", result, fact.interval.low), fact.interval.high)
    return [b.cast(result, fact.dtype)]


def _computed(b: Builder, node: ir.Node, dtype: ir.DataType) -> ir.Value:
    x, *others = (_bits(b, operand(node, at)) for at in range(len(node.inputs)))
    if node.op_type == "BitwiseNot":
        return b.op("Sub", -1 if dtype.is_signed() or dtype in _SIGNED else type_limits(dtype)[1], x.values)
    if node.op_type in _LOGIC:
        return bitwise(b, _LOGIC[node.op_type], x, *others)
    if attribute(node, "direction") == "RIGHT":
        return shift_right(b, x, *others, keeps_sign=dtype.is_signed())
    result = shift_left(b, x.values, *others)
    return result if dtype in _SIGNED else wrapped(b, result, dtype)


def _bits(b: Builder, value: ir.Value) -> Bits:
    """Return the value and its bounds in int32 or int64: small types widened, wide unsigned as signed."""
    fact, dtype = b.facts[value], b.dtype(value)
    low, high = im.static(im.of(fact))
    if dtype not in _SIGNED:
        return Bits(widen(b, value), low, high)
    signed = _SIGNED[dtype]
    least, most = type_limits(signed)
    low, high = (low, high) if high <= most else (least, most)
    if (constant := fact.constant()) is not None and constant.size:
        constant = constant.astype(signed.numpy())
        return Bits(b.constant(constant, signed), int(constant.min()), int(constant.max()))
    made = b.current(value)
    while (copy := producer_of(made, "Identity")) is not None:
        made = b.current(operand(copy, 0))
    if (cast := producer_of(made, "Cast")) is None:
        return Bits(b.cast(value, signed), low, high)
    return Bits(operand(cast, 0) if is_own(cast) else _converted(b, operand(cast, 0), dtype), low, high)


def _converted(b: Builder, value: ir.Value, dtype: ir.DataType) -> ir.Value:
    """Emit a cast of `value` to `dtype`, holding an unsigned result in a signed type."""
    source = b.dtype(value)
    held = _bits(b, value).values if source.is_integer() else value
    if source == ir.DataType.UINT32 and (dtype.bitwidth > 32 or not dtype.is_integer()):
        held = b.cast(held, INT64)
        held = b.op("Where", b.op("Less", held, 0), b.op("Add", held, 1 << 32), held)
    if not dtype.is_integer():
        return held
    if source.is_floating_point():
        held = b.cast(held, INT64)
    work = INT64 if dtype.bitwidth == 64 else INT32
    return b.cast(held, work) if dtype.bitwidth >= 32 else wrapped(b, b.cast(held, work), dtype)


BIT_OPERATIONS = Replacement(
    name="bits",
    summary="integer arithmetic",
    moment=Moment.BEFORE_PADDING,
    operators=having(Trait.BITWISE),
    match=_match,
    emit=_emit,
    widens=True,
    waits_for_rules=True,
)
