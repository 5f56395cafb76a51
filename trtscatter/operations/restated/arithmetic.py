"""Elementwise operators and matrix products, from the ones that every TensorRT has."""

import math

import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.emit.builder import Builder
from trtscatter.emit.element_types import widened
from trtscatter.ir import dims
from trtscatter.ir.nodes import operand
from trtscatter.legality.judge import Violation
from trtscatter.legality.use import Use
from trtscatter.passes.restating import restates

# From this exponent on, only the powers of -1, 0 and 1 fit an integer.
_OVERFLOWING_EXPONENT = 64
_MOST_TERMS = 64


def _has_small_exponent(use: Use) -> bool:
    times = use.fact(1).uniform
    is_natural = times is not None and 0 <= times < _OVERFLOWING_EXPONENT and times == int(times)
    return is_natural and use.fact(1).shape in ((), (1,) * min(use.rank, 1))


def _power_obstacle(violation: Violation) -> str | None:
    use = violation.use
    if use.fact(0).is_integer and not (use.fact(1).is_integer or _has_small_exponent(use)):
        return "its base is an integer, and its exponent is a float other than one small whole number"
    return None


def _by_squaring(b: Builder, use: Use) -> ir.Value:
    """Emit an integer power, one bit of the exponent at a time. A negative one gives 1 / base, truncated."""
    base, exponent = operand(use.node, 0), operand(use.node, 1)
    rest, square, result = b.op("Abs", exponent), base, b.constant(1, b.dtype(base))
    parity = b.remainder(rest, 2)
    rest = b.op("Min", rest, b.op("Add", parity, _OVERFLOWING_EXPONENT - 2))
    for _ in range((_OVERFLOWING_EXPONENT - 1).bit_length()):
        result = b.op("Mul", result, b.op("Where", b.op("Equal", b.remainder(rest, 2), 1), square, 1))
        rest, square = b.op("Div", rest, 2), b.op("Mul", square, square)
    if dims.at_most(0, im.of(use.fact(1)).low):
        return result
    vanishes = b.op("And", b.op("Less", exponent, 0), b.op("Greater", b.op("Abs", base), 1))
    return b.op("Where", vanishes, 0, result)


@restates("power", summary="a power in one type, or a product", obstacle=_power_obstacle)
def power_in_one_type(b: Builder, use: Use) -> list[ir.Value]:
    base = operand(use.node, 0)
    if not use.fact(0).is_integer:
        wide = widened(b, base)
        return [b.cast(b.op("Pow", wide, b.cast(operand(use.node, 1), b.dtype(wide))), b.dtype(base))]
    if not _has_small_exponent(use):
        return [_by_squaring(b, use)]
    times = int(use.fact(1).uniform)
    return [b.chain("Mul", [base] * times) if times else b.full(use.shape, 1, b.dtype(base))]


@restates("integer", operators={"Relu", "Sign"}, summary="a Max and a Min")
def clamp_integers(b: Builder, use: Use) -> list[ir.Value]:
    data = operand(use.node, 0)
    return [b.op("Max", data, 0) if use.op == "Relu" else b.op("Min", b.op("Max", data, -1), 1)]


@restates("integer", operators={"PRelu"}, summary="a Where and a product")
def select_slope(b: Builder, use: Use) -> list[ir.Value]:
    data = operand(use.node, 0)
    return [b.op("Where", b.op("Less", data, 0), b.op("Mul", data, operand(use.node, 1)), data)]


@restates("infinite bound", summary="a Max and a Min")
def clamp_in_two_steps(b: Builder, use: Use) -> list[ir.Value]:
    result = operand(use.node, 0)
    for op_type, bound in zip(("Max", "Min"), use.node.inputs[1:], strict=False):
        result = b.op(op_type, result, bound) if bound is not None else result
    return [result]


def _by_blocks(violation: Violation) -> str | None:
    return "it has a scale for each block" if violation.use.get("block_size") else None


@restates("quantised bias", summary="a cast and a product", obstacle=_by_blocks)
def scale_as_floats(b: Builder, use: Use) -> list[ir.Value]:
    """ONNX gives int32 no zero point other than 0."""
    scale = widened(b, operand(use.node, 1))
    if use.fact(1).sizes not in ((), (1,)):
        scale = b.unsqueeze(scale, *range(1, use.rank - use.get("axis", 1) % use.rank))
    product = b.op("Mul", b.cast(operand(use.node, 0), b.dtype(scale)), scale)
    return [b.cast(product, b.dtype(use.node.outputs[0]))]


@restates("floored remainder", summary="a remainder with the sign of the divisor")
def floored_remainder(b: Builder, use: Use) -> list[ir.Value]:
    divisor = operand(use.node, 1)
    rest = b.op("Mod", operand(use.node, 0), divisor, fmod=1)
    differs = b.op("Less", b.op("Mul", b.op("Sign", rest), b.op("Sign", divisor)), 0)
    return [b.op("Where", differs, b.op("Add", rest, divisor), rest)]


@restates("missing operator", operators={"IsInf"}, summary="a comparison with infinity")
def compare_with_infinity(b: Builder, use: Use) -> list[ir.Value]:
    data = operand(use.node, 0)
    signs = {"detect_positive": math.inf, "detect_negative": -math.inf}
    tests = [b.op("Equal", data, end) for name, end in signs.items() if use.get(name, 1)]
    return [b.chain("Or", tests) if tests else b.op("Less", data, -math.inf)]


@restates("vector product", summary="a product of matrices")
def vector_as_row(b: Builder, use: Use) -> list[ir.Value]:
    product = b.op("MatMul", b.unsqueeze(operand(use.node, 0), 0), operand(use.node, 1))
    return [b.op("Squeeze", product, b.constant([len(use.fact(1).sizes) - 2]))]


def _lacks_integer_sum(violation: Violation) -> str | None:
    terms = violation.use.shape[-1]
    if violation.use.target.has_integer_reduce or (isinstance(terms, int) and 0 < terms <= _MOST_TERMS):
        return None
    return "this release lists no sum of integers either, and it is too long to write out"


def _sum(b: Builder, use: Use, products: ir.Value, axis: int) -> ir.Value:
    if use.target.has_integer_reduce:
        return b.reduce("ReduceSum", products, axis)
    places = range(dims.largest(use.shape[-1]))
    return b.chain("Add", (b.op("Gather", products, b.constant(at), axis=axis) for at in places))


@restates("integer", operators={"MatMul"}, summary="a sum of products", obstacle=_lacks_integer_sum)
def sum_of_products(b: Builder, use: Use) -> list[ir.Value]:
    left, right = operand(use.node, 0), operand(use.node, 1)
    if use.fact(1).rank == 1:
        return [_sum(b, use, b.op("Mul", left, right), -1)]
    right = right if use.rank == 1 else b.unsqueeze(right, -3)
    return [_sum(b, use, b.op("Mul", b.unsqueeze(left, -1), right), -2)]
