"""Bounds on floating-point tensors, for the indices that are cast from them.

Arithmetic is widened by a few roundings, since an engine may fuse or reorder it.
"""

import functools
import math
import operator as python
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import Fact, FloatInterval, Inputs
from trtscatter.ir.nodes import attribute, operand, operator, optional_operand, producer_of
from trtscatter.ir.operators import GATHERS, Trait, having
from trtscatter.ir.tables import ByOperator

TYPES = (ir.DataType.FLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE)
_ANY = FloatInterval(-math.inf, math.inf, True)


def of(fact: Fact) -> FloatInterval:
    return fact.float_interval or _ANY


def may_be_nan(fact: Fact) -> bool:
    return fact.dtype is not None and fact.dtype.is_floating_point() and of(fact).may_be_nan


def of_constant(array: np.ndarray, dtype: ir.DataType) -> FloatInterval | None:
    """Return bounds that hold for the constant as stored and as rounded to `dtype`. None if it has a NaN."""
    return None if np.isnan(array).any() else promised(float(array.min()), float(array.max()), dtype)


def promised(low: float, high: float, dtype: ir.DataType) -> FloatInterval:
    """Return the bounds for an input's stated range, whose ends may round either way in `dtype`."""
    return _converted(FloatInterval(low, high, False), dtype)


def infer(node: ir.Node, inputs: Inputs, output: Fact, dtype: ir.DataType) -> FloatInterval | None:
    """Return the bounds of a float output. `dtype` is the narrowest type in which it may be computed."""
    op_type = operator(node)
    if op_type == "ConstantOfShape":
        return of_constant(np.asarray(output.uniform), dtype)
    if op_type in having(Trait.CAST):
        is_whole = inputs[0].is_integer or inputs[0].dtype == ir.DataType.BOOL
        source = FloatInterval(*im.static(im.of(inputs[0])), False) if is_whole else of(inputs[0])
        found = _converted(source, dtype)
    elif op_type in _ARITHMETIC:
        found = _widened(_arithmetic(op_type, *map(of, inputs)), dtype)
    elif op_type == "Clip" and node.attributes:  # its limits are float32, whatever it computes in
        found = _converted(_clip(node, [of(fact) for fact in inputs]), dtype)
    elif op_type in _RULES:
        found = _RULES[op_type](node, [of(fact) for fact in inputs])
    else:
        return None
    # Clip's default limits turn an infinity into the largest finite value.
    most = float(np.finfo(dtype.numpy()).max)
    low, high = min(found.low, most), max(found.high, -most)
    return None if found == _ANY else FloatInterval(low, high, found.may_be_nan)


def _converted(a: FloatInterval, dtype: ir.DataType) -> FloatInterval:
    with np.errstate(over="ignore", under="ignore"):
        is_exact = [float(dtype.numpy().type(float(end))) == end for end in (a.low, a.high)]
    wide = _widened(a, dtype)
    return FloatInterval(
        a.low if is_exact[0] else wide.low, a.high if is_exact[1] else wide.high, a.may_be_nan
    )


def _widened(a: FloatInterval, dtype: ir.DataType) -> FloatInterval:
    limits = np.finfo(dtype.numpy())
    tiny, most, slack = float(limits.tiny), float(limits.max), 4 * float(limits.eps)

    def above(end: float) -> float:
        if abs(end) < tiny:  # a subnormal may be flushed
            return tiny if end > 0 else 0.0
        end *= 1 + math.copysign(slack, end)
        return math.inf if end > most else max(end, -most)

    return FloatInterval(-above(-a.low), above(a.high), a.may_be_nan)


_ARITHMETIC = {"Add": python.add, "Sub": python.sub, "Mul": python.mul, "Div": python.truediv}


def _arithmetic(op_type: str, a: FloatInterval, b: FloatInterval) -> FloatInterval:
    if op_type == "Div" and b.low <= 0 <= b.high:
        return _ANY
    ends = [_ARITHMETIC[op_type](float(x), float(y)) for x in a[:2] for y in b[:2]]
    zero_meets_infinity = op_type == "Mul" and any(
        x.low <= 0 <= x.high and math.inf in (-y.low, y.high) for x, y in ((a, b), (b, a))
    )
    if zero_meets_infinity or any(map(math.isnan, ends)):
        return _ANY
    return FloatInterval(min(ends), max(ends), a.may_be_nan or b.may_be_nan)


def _join(a: FloatInterval, b: FloatInterval) -> FloatInterval:
    return FloatInterval(min(a.low, b.low), max(a.high, b.high), a.may_be_nan or b.may_be_nan)


def _extreme(choose: Callable[[float, float], float], a: FloatInterval, b: FloatInterval) -> FloatInterval:
    found = FloatInterval(choose(a.low, b.low), choose(a.high, b.high), a.may_be_nan or b.may_be_nan)
    # If one operand is NaN, some runtimes return the other.
    for x, y in ((a, b), (b, a)):
        found = _join(found, y) if x.may_be_nan else found
    return found


def _clip(node: ir.Node, operands: list[FloatInterval]) -> FloatInterval:
    low, high, may_be_nan = operands[0]
    for position, name, choose in ((1, "min", max), (2, "max", min)):
        if optional_operand(node, position) is not None:
            limit = operands[position]
        elif (written := attribute(node, name)) is not None:
            limit = FloatInterval(written, written, False)
        else:
            continue
        low, high, may_be_nan = _extreme(choose, FloatInterval(low, high, may_be_nan), limit)
        if limit.may_be_nan:
            return _ANY
    return FloatInterval(low, high, may_be_nan)


def _where(node: ir.Node, operands: list[FloatInterval]) -> FloatInterval:
    condition, (_, chosen, otherwise) = operand(node, 0), operands
    if (test := producer_of(condition, "IsNaN")) is not None and node.inputs[2] in test.inputs:
        otherwise = otherwise._replace(may_be_nan=False)
    if (test := producer_of(condition, "Greater", "Less")) is not None and node.inputs[1] in test.inputs:
        chosen = chosen._replace(may_be_nan=False)
    return _join(chosen, otherwise)


def _rising(function: Callable[[float], float]) -> Callable[[ir.Node, list[FloatInterval]], FloatInterval]:
    return lambda _, x: FloatInterval(float(function(x[0].low)), float(function(x[0].high)), x[0].may_be_nan)


def _between(low: float, high: float) -> Callable[[ir.Node, list[FloatInterval]], FloatInterval]:
    """Return a transfer function for a fixed range, with slack: onnxruntime's Sigmoid can exceed 1."""
    return lambda _, x: FloatInterval(low - 1e-3, high + 1e-3, x[0].may_be_nan)


_RULES = ByOperator[Callable[[ir.Node, list[FloatInterval]], FloatInterval]](
    {
        having(Trait.MOVES): lambda _, x: x[0],
        GATHERS: lambda _, x: _join(x[0], FloatInterval(0, 0, False)),
        "Abs": lambda _, x: FloatInterval(0, max(-x[0].low, x[0].high), x[0].may_be_nan),
        "Ceil": _rising(lambda end: np.ceil(float(end))),
        "Clip": _clip,
        "Concat": lambda _, x: functools.reduce(_join, x),
        "Floor": _rising(lambda end: np.floor(float(end))),
        "Max": lambda _, x: functools.reduce(functools.partial(_extreme, max), x),
        "Min": lambda _, x: functools.reduce(functools.partial(_extreme, min), x),
        "Neg": lambda _, x: FloatInterval(-x[0].high, -x[0].low, x[0].may_be_nan),
        "Relu": lambda _, x: _extreme(max, x[0], FloatInterval(0, 0, False)),
        "Round": _rising(lambda end: np.rint(float(end))),
        "Sigmoid": _between(0, 1),
        "Tanh": _between(-1, 1),
        "Where": _where,
    }
)
