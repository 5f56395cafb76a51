"""Values of any type as the small integers that the counting sort takes.

TensorRT cannot read a number's bits, so they are taken apart by arithmetic that never rounds.
"""

import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import Interval, type_limits
from trtscatter.emit.builder import INT32, Builder
from trtscatter.emit.element_types import widen
from trtscatter.ir.dims import Dim
from trtscatter.primitives.sort import LARGEST_KEY, SortKey, is_short, order_by_comparison, stable_order

# The bits of each part of a wide value: a whole number of passes at either radix, and exact in float32.
_PART_BITS = 24
_HALVINGS = (32, 16, 8, 4, 2, 1)
# For each type: the bits of its fraction, and the steps of a binary search for its exponent, whose sum
# exceeds any exponent, a subnormal's too. No step is above 64, since an engine holds a float64 constant in
# float32.
_FLOATS = {
    ir.DataType.FLOAT16: (10, _HALVINGS[1:]),
    ir.DataType.BFLOAT16: (7, (64,) * 2 + _HALVINGS),
    ir.DataType.FLOAT: (23, (64,) * 2 + _HALVINGS),
    ir.DataType.DOUBLE: (52, (64,) * 16 + _HALVINGS),
}


def argsort(
    b: Builder,
    values: ir.Value,
    groups: Dim,
    length: Dim,
    *,
    descending: bool = False,
    interval: Interval | None = None,
) -> ir.Value:
    """Return PyTorch's stable argsort of each row of `values` (groups, length), as int32."""
    if b.dtype(values).is_floating_point() and is_short(length, b.target):
        # Taking floats apart is a long chain, which the builder would fuse into each pair, for many seconds.
        wide = widen(b, values)
        is_nan = b.op("IsNaN", wide)
        parts = [b.cast(is_nan, INT32), b.op("Where", is_nan, 0, wide)]
        return order_by_comparison(
            b, [b.op("Neg", each) if descending else each for each in parts], groups, length
        )
    keys = sort_keys(b, values, descending=descending, interval=interval)
    return stable_order(b, keys, groups, length)


def sort_keys(
    b: Builder, values: ir.Value, *, descending: bool = False, interval: Interval | None = None
) -> list[SortKey]:
    """Return keys of the values' shape that order them as PyTorch does, the most significant key first.

    All NaNs are equal and above infinity, and -0.0 equals 0.0. An integer's `interval` saves passes.
    """
    dtype, wide = b.dtype(values), widen(b, values)
    if dtype.is_floating_point():
        keys = _float_keys(b, wide, *_FLOATS[dtype])
    else:
        least, most = type_limits(dtype)
        low, high = (least, most) if interval is None else im.static(interval)
        low, high = (min(max(end, least), most) for end in (low, high))
        keys = _integer_keys(b, wide, low, max(low, high))
    return [SortKey(b.op("Sub", k.largest, k.values), k.largest) for k in keys] if descending else keys


def _integer_keys(b: Builder, values: ir.Value, low: int, high: int) -> list[SortKey]:
    if high - low <= LARGEST_KEY:
        return [SortKey(b.cast(b.op("Sub", values, low) if low else values, INT32), high - low)]
    base = 1 << _PART_BITS
    upper, part = b.floor_divmod(values, base, may_be_negative=low < 0)
    return [*_integer_keys(b, upper, low // base, high // base), SortKey(b.cast(part, INT32), base - 1)]


def _float_keys(b: Builder, values: ir.Value, bits: int, steps: tuple[int, ...]) -> list[SortKey]:
    is_nan, is_negative = b.op("IsNaN", values), b.op("Less", values, 0)
    level, scaled = _normalised(b, b.op("Abs", values), steps)
    nan = 2 * sum(steps) + 1
    signed = b.op("Where", is_nan, nan, b.op("Where", is_negative, b.op("Neg", level), level))
    keys = [SortKey(b.op("Add", signed, nan), 2 * nan)]
    is_ordinary = b.op("And", b.op("GreaterOrEqual", scaled, 1), b.op("Less", scaled, 2))
    fraction = b.op("Where", is_ordinary, b.op("Sub", scaled, 1), 0)
    for done in range(0, bits, _PART_BITS):
        largest = (1 << min(bits - done, _PART_BITS)) - 1
        shifted = b.op("Mul", fraction, largest + 1)
        part = b.cast(shifted, INT32)
        keys.append(SortKey(b.op("Where", is_negative, b.op("Sub", largest, part), part), largest))
        fraction = b.op("Sub", shifted, b.cast(part, b.dtype(values)))
    return keys


def _normalised(b: Builder, size: ir.Value, steps: tuple[int, ...]) -> tuple[ir.Value, ir.Value]:
    """Split the magnitude `size` into a biased exponent and a mantissa.

    The exponent is 0 for zero. The mantissa lies in [1, 2) unless `size` is 0 or infinite.
    """
    level, one = b.constant(sum(steps), INT32), b.constant(1, b.dtype(size))
    for step in steps:
        is_large, is_small = b.op("GreaterOrEqual", size, 2.0**step), b.op("Less", size, 2.0 ** (1 - step))
        size = b.op("Mul", size, b.op("Where", is_large, 2.0**-step, b.op("Where", is_small, 2.0**step, one)))
        change = b.op("Where", is_large, step, b.op("Where", is_small, -step, b.constant(0, INT32)))
        level = b.op("Add", level, change)
    return level, size
