"""A float expression of sizes, such as `math.ceil(0.6 * n)`, as a formula in integers.

The formula takes each float for the fraction that it stands for. Python rounds after every step, so the
two can differ: `math.floor(90 * 0.7)` is 62. `Ratio.roundings` tells when they provably do not.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import torch
from torch import fx

from trtscatter.pytorch.sizes.integers import Integer, power

_DENOMINATORS = (10**2, 10**4, 10**6)
_LARGEST_EXPONENT = 8
# The value of `Ratio.roundings` for a float with no known error: an operand was already rounded.
_MANY = 2


@dataclass(frozen=True)
class Ratio:
    top: Integer
    bottom: Integer
    # 0: Python's float is this ratio. 1: it is the float nearest to it, which lies on the same side of
    # every whole number and every half while both parts are below 2^52.
    roundings: int

    @property
    def is_faithful(self) -> bool:
        return self.roundings < _MANY


def is_short_binary_fraction(number: float) -> bool:
    """Whether a float multiplies by it without rounding, as by 0.5 or 1.25."""
    return math.isfinite(number) and number.as_integer_ratio()[1] <= 1024


def integer_formula(root: fx.Node, integer: Callable[[Any], Integer]) -> tuple[Integer, Ratio] | None:
    """The formula for a node that rounds a float, and the ratio that it rounds. None if there is none."""
    ratio = ratio_of(root.args[0], integer) if root.target in _ROUNDINGS else None
    if ratio is None or (ratio.bottom.low < 0 and root.target is round):
        return None
    return _ROUNDINGS[root.target](ratio.top, ratio.bottom), ratio


def ratio_of(x: Any, integer: Callable[[Any], Integer], may_approximate: bool = True) -> Ratio | None:
    """The ratio that a node or a constant stands for. None if there is none.

    `integer` gives the `Integer` of a node or a constant that is one. With `may_approximate`, a constant that
    is no short fraction, such as pi, is replaced by one nearby.
    """
    if isinstance(x, float):
        return _constant(x, integer, may_approximate) if math.isfinite(x) else None
    if isinstance(x, int) or isinstance(x.meta["val"], int | torch.SymInt):
        return Ratio(integer(x), integer(1), 0)
    operands = [ratio_of(each, integer, may_approximate) for each in x.args] if x.target in _STEPS else [None]
    return None if None in operands else _STEPS[x.target](*operands)


def _constant(number: float, integer: Callable[[Any], Integer], may_approximate: bool) -> Ratio | None:
    if is_short_binary_fraction(number):
        top, bottom = number.as_integer_ratio()
        return Ratio(integer(top), integer(bottom), 0)
    near = [Fraction(number).limit_denominator(most) for most in _DENOMINATORS]
    meant = next((each for each in near if float(each) == number), near[1])
    if float(meant) != number and not may_approximate:
        return None
    return Ratio(integer(meant.numerator), integer(meant.denominator), _MANY)


def _result(top: Integer, bottom: Integer, *operands: Ratio) -> Ratio:
    is_binary = bottom.constant is not None and bottom.constant.bit_count() == 1
    return Ratio(top, bottom, _MANY if any(each.roundings for each in operands) else int(not is_binary))


def _sum(a: Ratio, b: Ratio) -> Ratio:
    return _result(a.top * b.bottom + b.top * a.bottom, a.bottom * b.bottom, a, b)


def _negated(a: Ratio) -> Ratio:
    return replace(a, top=-a.top)


def _quotient(a: Ratio, b: Ratio) -> Ratio:
    top, bottom = a.top * b.bottom, a.bottom * b.top
    return _result(-top, -bottom, a, b) if bottom.high < 0 else _result(top, bottom, a, b)


def _power(a: Ratio, b: Ratio) -> Ratio | None:
    exponent = b.top.constant
    if b.bottom.constant != 1 or exponent is None or not 0 <= exponent <= _LARGEST_EXPONENT:
        return None
    return _result(power(a.top, exponent), power(a.bottom, exponent), a, b)


def _larger(a: Ratio, b: Ratio) -> Ratio | None:
    if min(a.bottom.low, b.bottom.low) < 0:
        return None
    top = (a.top * b.bottom).maximum(b.top * a.bottom)
    return Ratio(top, a.bottom * b.bottom, max(a.roundings, b.roundings))


def _smaller(a: Ratio, b: Ratio) -> Ratio | None:
    larger = _larger(_negated(a), _negated(b))
    return larger and _negated(larger)


def _ceiling(top: Integer, bottom: Integer) -> Integer:
    return (top + (bottom - 1)) // bottom if bottom.low > 0 else -(-top // bottom)


def _nearest(top: Integer, bottom: Integer) -> Integer:
    """Round `top / bottom` to the nearest integer, with ties to even as in Python's `round`."""
    from_even_tie = (top * 2 + bottom * 3) % (bottom * 4)
    return (top * 2 + bottom - 1 + from_even_tie.minimum(1)) // (bottom * 2)


_STEPS: dict[Any, Callable[..., Ratio | None]] = {
    torch.sym_float: lambda a: a,
    operator.pos: lambda a: a,
    operator.neg: _negated,
    operator.abs: lambda a: _larger(a, _negated(a)),
    operator.add: _sum,
    operator.sub: lambda a, b: _sum(a, _negated(b)),
    operator.mul: lambda a, b: _result(a.top * b.top, a.bottom * b.bottom, a, b),
    operator.truediv: _quotient,
    operator.pow: _power,
    torch.sym_max: _larger,
    torch.sym_min: _smaller,
}
_ROUNDINGS: dict[Any, Callable[[Integer, Integer], Integer]] = {
    math.floor: operator.floordiv,
    math.ceil: _ceiling,
    math.trunc: Integer.truncated_by,
    torch.sym_int: Integer.truncated_by,
    round: _nearest,
}
