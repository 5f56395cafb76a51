"""Arithmetic on intervals of unbounded integers. The caller checks that a result fits its type.

An interval says nothing of an empty tensor, so its ends may cross: no function relies on low <= high.
"""

import functools
from collections.abc import Iterable, Iterator

import onnx_ir as ir

from trtscatter.analysis.fact import Fact, Interval, type_limits
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim, Symbol

ZERO = Interval(0, 0)


def roots(*values: Dim) -> Iterator[Symbol]:
    """Yield the leaf symbols, sizes and elements, that these expressions are computed from."""
    pending = list(values)
    while pending:
        if isinstance(value := pending.pop(), dims.Expr):
            for symbol in value.symbols:
                if symbol.recipe[0] in ("dim", "element"):
                    yield symbol
                else:
                    pending += symbol.recipe[1:]


def is_made_of_sizes(*values: Dim) -> bool:
    return all(symbol.recipe[0] == "dim" for symbol in roots(*values))


def is_made_of_input_sizes(*values: Dim) -> bool:
    """Return whether only input sizes occur. An inner size may depend on the data, as NonZero's does."""
    return is_made_of_sizes(*values) and all(symbol.recipe[1].producer() is None for symbol in roots(*values))


def only_value(fact: Fact) -> Dim | None:
    """Return the value that all elements are proved to have, or None."""
    if fact.elements is not None and fact.elements.size == 1:
        return fact.elements.item()
    return fact.interval.low if fact.interval and fact.interval.low == fact.interval.high else None


def of(fact: Fact) -> Interval:
    """Return the most useful bounds of an integer or boolean tensor, at worst those of its type."""
    if fact.dtype is None:
        raise TypeError("the type is unknown")
    known = fact.interval or Interval(*type_limits(fact.dtype))
    if (value := only_value(fact)) is not None and within(exact := Interval(value, value), known):
        return exact
    return known


def static(a: Interval) -> tuple[int, int]:
    """Return numeric bounds that enclose the symbolic interval."""
    return dims.bounds(a.low)[0], dims.bounds(a.high)[1]


def within(inner: Interval, outer: Interval) -> bool:
    return dims.at_most(outer.low, inner.low) and dims.at_most(inner.high, outer.high)


def fits(a: Interval, dtype: ir.DataType) -> bool:
    return within(a, Interval(*type_limits(dtype)))


def hull(intervals: Iterable[Interval | None]) -> Interval | None:
    given = list(intervals)
    return functools.reduce(join, filter(None, given)) if given and None not in given else None


def join(a: Interval, b: Interval) -> Interval:
    return simplified(Interval(dims.minimum(a.low, b.low), dims.maximum(a.high, b.high)))


def simplified(a: Interval) -> Interval:
    """Widen each end whose expression has grown too complex to a numeric bound."""
    low = a.low if dims.is_simple(a.low) else dims.bounds(a.low)[0]
    return Interval(low, a.high if dims.is_simple(a.high) else dims.bounds(a.high)[1])


def add(a: Interval, b: Interval) -> Interval:
    return Interval(a.low + b.low, a.high + b.high)


def negate(a: Interval) -> Interval:
    return Interval(-a.high, -a.low)


def subtract(a: Interval, b: Interval) -> Interval:
    return add(a, negate(b))


def minimum(a: Interval, b: Interval) -> Interval:
    return simplified(Interval(dims.minimum(a.low, b.low), dims.minimum(a.high, b.high)))


def maximum(a: Interval, b: Interval) -> Interval:
    return simplified(Interval(dims.maximum(a.low, b.low), dims.maximum(a.high, b.high)))


def absolute(a: Interval) -> Interval:
    if dims.at_most(0, a.low):
        return a
    return negate(a) if dims.at_most(a.high, 0) else Interval(0, dims.maximum(-a.low, a.high))


def multiply(a: Interval, b: Interval) -> Interval:
    if dims.at_most(0, a.low) and dims.at_most(0, b.low):
        return Interval(a.low * b.low, a.high * b.high)
    for x, y in ((a, b), (b, a)):
        if y.low == y.high and dims.at_most(0, y.low):
            return Interval(x.low * y.low, x.high * y.low)
        if y.low == y.high and dims.at_most(y.low, 0):
            return Interval(x.high * y.low, x.low * y.low)
    products = [x * y for x in static(a) for y in static(b)]
    return Interval(min(products), max(products))


def _is_divisor(b: Interval) -> bool:
    """Return whether the divisor is positive. A size counts: dividing by an empty axis has no meaning."""
    is_size = isinstance(b.low, dims.Expr) and b.low == b.high and is_made_of_sizes(b.low)
    return dims.at_most(0 if is_size else 1, b.low)


def divide(a: Interval, b: Interval) -> Interval | None:
    """Bound a / b rounded toward zero. None unless the sign of b is known."""
    if not _is_divisor(b):
        return negate(found) if _is_divisor(negate(b)) and (found := divide(a, negate(b))) else None
    divisors = [max(1, end) for end in static(b)]
    ends = [abs(x) // y * (-1 if x < 0 else 1) for x in static(a) for y in divisors]
    if not dims.at_most(0, a.low) or isinstance(a.high, int):
        return Interval(min(ends), max(ends))
    past = dims.quotient(a.high + 1, b.low)
    if past is not None and past * b.low != a.high + 1:
        past = dims.quotient(a.high + b.low, b.low)
    return Interval(max(0, min(ends)), a.high if past is None else past - 1)


def remainder(a: Interval, b: Interval, *, sign_of_dividend: bool) -> Interval | None:
    if not _is_divisor(b):
        if not _is_divisor(negate(b)):
            return None
        found = remainder(negate(a), negate(b), sign_of_dividend=sign_of_dividend)
        return found and negate(found)
    if dims.at_most(0, a.low):
        return a if dims.at_most(a.high + 1, b.low) else Interval(0, b.high - 1)
    return Interval(1 - b.high if sign_of_dividend else 0, b.high - 1)
