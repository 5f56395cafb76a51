"""Following the arithmetic on counts that the analysis of the original graph could not.

There a length may be any integer, so `2 * n` may overflow and is a new unknown. Here it has a capacity.
"""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.domains import elements, integer_bounds
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import Fact, Interval
from trtscatter.analysis.lengths import LARGEST_DERIVED, is_capacity
from trtscatter.emit.builder import INT64
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim, Symbol
from trtscatter.ir.nodes import operand, operator
from trtscatter.ir.operators import RESHAPES, Trait, having
from trtscatter.passes.padding.counts import Blocked, known
from trtscatter.passes.padding.step import Step

# The denominator to which a factor such as 1.3 is rounded up.
_STEPS = 1024


def define_results(s: Step, *, are_sizes: bool) -> None:
    """Give a meaning, where one is found, to each element of the node's result that is an unknown of its own.

    If the results `are_sizes`, one that is no polynomial in the counts becomes a count itself.
    """
    value = s.node.outputs[0]
    fact = s.facts[value]
    if fact.elements is None:
        return
    own = {at: Symbol(("element", value, at), "") for at in range(fact.elements.size)}
    own = {at: symbol for at, symbol in own.items() if fact.elements.flat[at] == symbol.dim}
    if not own:
        return
    try:
        inputs = [_resolved(s, each) for each in s.node.inputs]
        found = elements.infer(s.node, inputs, fact)
        for at, symbol in own.items():
            if found is not None and found.shape == fact.elements.shape and found.flat[at] is not None:
                s.counts.define(symbol, found.flat[at])
            elif are_sizes and fact.is_integer:
                s.counts.define(symbol, _as_count(s, at))
    except Blocked:  # That is an obstacle only once a shape needs the value.
        pass


def _resolved(s: Step, value: ir.Value | None) -> Fact:
    fact = s.facts[value]
    if fact.elements is None or fact.tensor is not None:
        return fact
    sizes = [s.counts.resolve(size) for size in fact.elements.flat]
    interval = im.hull(map(s.counts.interval, sizes)) if fact.is_integer else None
    return replace(fact, elements=elements.as_objects(sizes).reshape(fact.elements.shape), interval=interval)


def _as_count(s: Step, position: int) -> Dim:
    b, value = s.b, s.node.outputs[0]

    def bounded(each: ir.Value | None) -> Fact:
        return replace(_resolved(s, each), elements=None)

    # The node itself stays, and comes after what is drafted here.
    number = b.op("Gather", b.flatten(b.cast(_again(s), INT64)), position)
    if operator(s.node) in having(Trait.CAST) and not s.facts[s.node.inputs[0]].is_integer:
        top, bottom = _estimate(s, operand(s.node, 0))
        interval = Interval(0, known(dims.quotient(top, bottom)) + 1)
        s.check(b.is_between(number, -1, interval.high + 1), "gives a length within its capacity")
    elif (found := integer_bounds.infer(s.node, bounded, 0, s.facts[value])) is not None:
        interval = found
    else:
        raise Blocked("has no bounds")
    least = min(dims.bounds(interval.low)[0], 0)
    if least < -LARGEST_DERIVED or not is_capacity(interval.high):
        raise Blocked("has no bounds")
    return s.clamped(number, least, interval.high)


def _again(s: Step) -> ir.Value:
    node = s.node
    inputs: list[ir.Value] = list(node.inputs)  # type: ignore[arg-type]
    return s.b.node(operator(node), inputs, dict(node.attributes), [s.b.dtype(node.outputs[0])])[0]


def _estimate(s: Step, value: ir.Value) -> tuple[Dim, int]:
    """Return a numerator and a denominator that a float such as `floor(n * 1.5)` should not exceed."""
    fact, node = s.facts[value], value.producer()
    if fact.is_integer and (interval := _resolved(s, value).interval) is not None:
        return dims.maximum(interval.high, 0), 1
    if (number := _constant(fact)) is not None:
        return max(math.ceil(number * _STEPS), 0), _STEPS
    if node is None:
        raise Blocked("has no bounds")
    op_type = operator(node)
    if op_type in RESHAPES | having(Trait.CAST) | {"Floor", "Abs", "Sub"}:
        extra = -(_constant(s.facts[node.inputs[1]]) or 0) if op_type == "Sub" else 0
        top, bottom = _estimate(s, operand(node, 0))
        return top + max(math.ceil(extra), 0) * bottom, bottom
    if op_type in ("Ceil", "Round"):
        top, bottom = _estimate(s, operand(node, 0))
        return top + bottom, bottom
    if op_type == "Div" and (divisor := _constant(s.facts[node.inputs[1]])) and divisor > 0:
        top, bottom = _estimate(s, operand(node, 0))
        return top * math.ceil(_STEPS / divisor), bottom * _STEPS
    if op_type in ("Add", "Max", "Mul") and len(node.inputs) == 2:
        (a, b), (c, d) = (_estimate(s, operand(node, at)) for at in (0, 1))
        return a * c if op_type == "Mul" else a * d + c * b, b * d
    raise Blocked("has no bounds")


def _constant(fact: Fact) -> Fraction | None:
    is_number = fact.uniform is not None and np.isfinite(fact.uniform)
    return Fraction(float(fact.uniform)) if is_number else None
