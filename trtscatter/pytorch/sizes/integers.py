"""Writing integer arithmetic on sizes into an FX graph, with bounds on every result."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from trtscatter.pytorch.translations.integers import step_function, truncated_quotient


def call_before(anchor: fx.Node, target: Callable[..., Any], *args: Any, like: Any = 0) -> fx.Node:
    """Add a call with the source line of `anchor`. The exporter takes the result's type from `like`."""
    with anchor.graph.inserting_before(anchor):
        node = anchor.graph.call_function(target, args)
    node.meta.update(
        {key: anchor.meta[key] for key in ("stack_trace", "nn_module_stack") if key in anchor.meta}
    )
    node.meta["val"] = like
    return node


@dataclass(frozen=True)
class Integer:
    """A constant or a node, between `low` and `high`. Its operators mean what Python's do.

    ONNX's Div rounds toward zero, so it is given a negative operand only where that is wanted.
    """

    operand: Any
    low: int
    high: int
    # New nodes go before this one.
    anchor: fx.Node
    # The largest magnitude of any step on the way to this number.
    peak: int = 0

    @property
    def constant(self) -> int | None:
        return self.operand if isinstance(self.operand, int) else None

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def __add__(self, other: "Integer | int") -> "Integer":
        other = self._lifted(other)
        if 0 in (self.constant, other.constant):
            return other if self.constant == 0 else self
        return self._call(operator.add, other, [self.low + other.low, self.high + other.high])

    def __sub__(self, other: "Integer | int") -> "Integer":
        other = self._lifted(other)
        if other.constant == 0:
            return self
        return self._call(operator.sub, other, [self.low - other.high, self.high - other.low])

    def __neg__(self) -> "Integer":
        return self._lifted(0) - self

    def __mul__(self, other: "Integer | int") -> "Integer":
        other = self._lifted(other)
        if 1 in (self.constant, other.constant):
            return other if self.constant == 1 else self
        ends = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return self._call(operator.mul, other, ends)

    def __floordiv__(self, other: "Integer | int") -> "Integer":
        other = self._lifted(other)
        if other.constant == 1:
            return self
        if other.low < 0 and other.high <= 0:
            return -self // -other
        if other.low >= 0 and self.low >= 0:
            return self.truncated_by(other)
        if other.low >= 0 and self.high <= 0:
            return -((other - 1 - self).maximum(0) // other)
        quotient = self.truncated_by(other)
        rest_sign = (self - quotient * other).sign()
        # One less where what is left has another sign than the divisor.
        return quotient + (rest_sign if other.low >= 0 else rest_sign * other.sign()).minimum(0)

    def __mod__(self, other: "Integer | int") -> "Integer":
        """Compute the remainder by division, since standard TensorRT gets Mod wrong above 2^24."""
        other = self._lifted(other)
        return (self - self // other * other).known_within(min(other.low + 1, 0), max(other.high - 1, 0))

    def truncated_by(self, other: "Integer") -> "Integer":
        divisors = {other.low, other.high, *(n for n in (-1, 1) if other.low <= n <= other.high)} - {0}
        ends = [truncated_quotient(a, b) for a in (self.low, self.high) for b in divisors]
        return self._call(truncated_quotient, other, ends or [0])

    def minimum(self, other: "Integer | int") -> "Integer":
        other = self._lifted(other)
        if self.high <= other.low:
            return self
        return self._call(torch.sym_min, other, [min(self.low, other.low), min(self.high, other.high)])

    def maximum(self, other: "Integer | int") -> "Integer":
        other = self._lifted(other)
        if self.low >= other.high:
            return self
        return self._call(torch.sym_max, other, [max(self.low, other.low), max(self.high, other.high)])

    def sign(self) -> "Integer":
        return self.maximum(-1).minimum(1)

    def stepped(self, edges: Sequence[int], rises: Sequence[int]) -> "Integer":
        """Return the sum of the `rises` whose edge is at or below this number."""
        node = call_before(self.anchor, step_function, self.operand, list(edges), list(rises))
        low, high = (sum(end(rise, 0) for rise in rises) for end in (min, max))
        return Integer(node, low, high, self.anchor, max(self.peak, self.magnitude))

    def known_within(self, low: int, high: int) -> "Integer":
        return Integer(self.operand, max(self.low, low), min(self.high, high), self.anchor, self.peak)

    def _lifted(self, other: "Integer | int") -> "Integer":
        return other if isinstance(other, Integer) else Integer(other, other, other, self.anchor)

    def _call(self, target: Callable[..., Any], other: "Integer", ends: Sequence[int]) -> "Integer":
        if self.constant is not None and other.constant is not None:
            return self._lifted(target(self.constant, other.constant))
        node = call_before(self.anchor, target, self.operand, other.operand)
        peak = max(self.peak, other.peak, self.magnitude, other.magnitude, *map(abs, ends))
        return Integer(node, min(ends), max(ends), self.anchor, peak)


def power(base: Integer, exponent: int) -> Integer:
    """Raise to a constant power by multiplying, since TensorRT computes Pow in floats."""
    return math.prod([base] * exponent, start=Integer(1, 1, 1, base.anchor))
