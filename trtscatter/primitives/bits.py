"""Bit operations on int32 and int64, from arithmetic and small tables.

No constant passes 2^30 unless an operand does, since TensorRT 8 computes int64 in 32 bits.
"""

import operator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx_ir as ir

from trtscatter.emit.builder import INT32, Builder, Operand

Logic = Literal["and", "or", "xor"]
LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}

# A digit has 6 bits, so that the lookup table for a pair of digits takes 16 KB.
_DIGIT_BITS = 6
_LONGEST_SHIFT = 30


@dataclass(frozen=True)
class Bits:
    """A tensor of two's complement integers that are known to lie in [low, high]."""

    values: ir.Value
    low: int
    high: int

    @property
    def length(self) -> int:
        """The number of significant bits: all higher bits equal the sign."""
        return max(self.high, ~self.low, 0).bit_length()


def bitwise(b: Builder, logic: Logic, x: Bits, y: Bits) -> ir.Value:
    for values, mask in ((x, y), (y, x)):
        if mask.low == mask.high and (shared := _field(b, values, mask)) is not None:
            if logic == "and":
                return shared
            own = b.op("Add", b.op("Sub", values.values, shared), mask.values)
            return own if logic == "or" else b.op("Sub", own, shared)
    return _by_digits(b, logic, x, y)


def shift_left(b: Builder, x: ir.Value, amount: Bits) -> ir.Value:
    """Return `x << amount`, which is zero if the amount is negative or at least the bit width."""
    for power in _powers(b, amount, b.dtype(x)):
        x = b.op("Mul", x, power)
    return x


def shift_right(b: Builder, x: Bits, amount: Bits, *, keeps_sign: bool) -> ir.Value:
    """Return `x >> amount`. An amount that is negative or at least the bit width shifts every bit out."""
    result, dtype = x.values, b.dtype(x.values)
    for power in _powers(b, amount, dtype):
        result, _ = b.floor_divmod(result, power, may_be_negative=x.low < 0)
    if keeps_sign or x.low >= 0:
        return result
    # Make the shift logical: adding 2^(width - amount) overflows the sign-extended ones to zeros.
    rest = Bits(b.op("Sub", dtype.bitwidth, _limited(b, amount, dtype).values), 0, dtype.bitwidth)
    carry = shift_left(b, b.constant(1, dtype), rest)
    return b.op("Where", b.op("Less", x.values, 0), b.op("Add", result, carry), result)


def _limited(b: Builder, amount: Bits, dtype: ir.DataType) -> Bits:
    width = dtype.bitwidth
    if amount.low >= 0 and amount.high <= width:
        return amount
    limited = b.op("Where", b.op("Less", amount.values, 0), width, b.op("Min", amount.values, width))
    return Bits(limited, 0, width)


def _powers(b: Builder, amount: Bits, dtype: ir.DataType) -> list[ir.Value]:
    """Return factors whose product is 2^amount. There is at least one, to carry the amount's shape."""
    amount, table = _limited(b, amount, dtype), b.constant(1 << np.arange(_LONGEST_SHIFT + 1), dtype)
    exponents = (
        b.op("Min", b.op("Max", b.op("Sub", amount.values, done), 0), _LONGEST_SHIFT)
        for done in range(0, max(amount.high, 1), _LONGEST_SHIFT)
    )
    return [b.op("Gather", table, exponent) for exponent in exponents]


def _field(b: Builder, x: Bits, mask: Bits) -> ir.Value | None:
    """Return `x & mask` for a constant mask whose ones, or whose zeros, are all adjacent; else None."""
    ones = mask.low if mask.low >= 0 else ~mask.low
    start, end = max((ones & -ones).bit_length() - 1, 0), ones.bit_length()
    if ones != (1 << end) - (1 << start) or end in (31, 63):
        return None

    def below(bit: int) -> ir.Value:
        # Give the divisor the mask's shape, so that the result broadcasts as `x & mask` does.
        size: Operand = b.op("Add", b.op("Mul", mask.values, 0), 1 << bit)
        return b.floor_divmod(x.values, size, may_be_negative=x.low < 0)[1]

    field = b.op("Sub", below(end), below(start)) if start else below(end)
    return field if mask.low >= 0 else b.op("Sub", x.values, field)


def _by_digits(b: Builder, logic: Logic, x: Bits, y: Bits) -> ir.Value:
    dtype, base, function = b.dtype(x.values), 1 << _DIGIT_BITS, LOGIC[logic]
    table = b.constant(function(*np.indices((base, base))).ravel(), INT32)
    # An AND has no more significant bits than any non-negative operand.
    bounding = [each.length for each in (x, y) if logic == "and" and each.low >= 0]
    count = max(-(-min(bounding, default=max(x.length, y.length)) // _DIGIT_BITS), 1)

    def digits(bits: Bits) -> list[ir.Value]:
        """Return the sign bit, then the digits from the highest down."""
        rest, found = bits.values, []
        for _ in range(count):
            rest, digit = b.floor_divmod(rest, base, may_be_negative=bits.low < 0)
            found.append(b.cast(digit, INT32))
        return [b.cast(b.op("Less", bits.values, 0), INT32), *reversed(found)]

    sign, *combined = (
        b.cast(b.op("Gather", table, b.op("Add", b.op("Mul", one, base), other)), dtype)
        for one, other in zip(digits(x), digits(y), strict=True)
    )
    result = b.op("Neg", sign)
    for digit in combined:
        result = b.op("Add", b.op("Mul", result, base), digit)
    return result
