"""Elementwise operators and matrix products, from the ones that every TensorRT has."""

import math

import onnx_ir as ir

from trtscatter.emit.builder import Builder
from trtscatter.emit.element_types import widened
from trtscatter.ir.nodes import operand
from trtscatter.legality.judge import Violation
from trtscatter.legality.use import Use
from trtscatter.passes.restating import restates


def _power_obstacle(violation: Violation) -> str | None:
    base, exponent = violation.use.fact(0), violation.use.fact(1)
    times = exponent.uniform
    is_natural = times is not None and 0 <= times < 64 and times == int(times)
    if base.is_integer and not (is_natural and exponent.shape in ((), (1,) * min(violation.use.rank, 1))):
        return "its base is an integer, and its exponent is not one small whole number"
    return None


@restates("power", summary="a power in one type, or a product", obstacle=_power_obstacle)
def power_in_one_type(b: Builder, use: Use) -> list[ir.Value]:
    base = operand(use.node, 0)
    if not use.fact(0).is_integer:
        wide = widened(b, base)
        return [b.cast(b.op("Pow", wide, b.cast(operand(use.node, 1), b.dtype(wide))), b.dtype(base))]
    times = int(use.fact(1).uniform)
    return [b.chain("Mul", [base] * times) if times else b.full(use.shape, 1, b.dtype(base))]


@restates("integer", operators={"Relu", "Sign"}, summary="a Max and a Min")
def clamp_integers(b: Builder, use: Use) -> list[ir.Value]:
    data = operand(use.node, 0)
    return [b.op("Max", data, 0) if use.op == "Relu" else b.op("Min", b.op("Max", data, -1), 1)]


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
    return None if violation.use.target.has_integer_reduce else "this release lists no sum of integers either"


@restates("integer", operators={"MatMul"}, summary="a sum of products", obstacle=_lacks_integer_sum)
def sum_of_products(b: Builder, use: Use) -> list[ir.Value]:
    left, right = operand(use.node, 0), operand(use.node, 1)
    if use.fact(1).rank == 1:
        return [b.reduce("ReduceSum", b.op("Mul", left, right), -1)]
    right = right if use.rank == 1 else b.unsqueeze(right, -3)
    return [b.reduce("ReduceSum", b.op("Mul", b.unsqueeze(left, -1), right), -2)]
