"""Nodes that tell, while a model runs, which results were computed without any rounding.

Such a result is the same in every runtime and in every order of summation. A threshold that it meets is
no tie that rounding could turn. Each test is sufficient, not necessary.
"""

import math
from collections.abc import Callable, Sequence

import onnx_ir as ir

from trtscatter.emit.builder import Builder

DOUBLE = ir.DataType.DOUBLE
# TF32 and float16 keep this many bits of each factor of a matrix product.
_FACTOR_BITS = 11
# Keeps each quantum a normal float32.
_LEAST_SIZE = 2.0**-60

# Computes a node's sums from other terms, in the same shapes.
Summation = Callable[[Sequence[ir.Value]], ir.Value]


def fits_type(b: Builder, value: ir.Value, dtype: ir.DataType) -> ir.Value:
    """Emit a test of whether each element survives a cast to `dtype` unchanged."""
    return b.op("Equal", value, b.cast(b.cast(value, dtype), b.dtype(value)))


def exact_sums(
    b: Builder, summed: Summation, terms: Sequence[ir.Value], sizes: ir.Value, bits: int
) -> ir.Value:
    """Test each sum: all its terms are multiples of one power of two, and `bits` bits count their total.

    `sizes` holds the sums of the terms' magnitudes. One quantum is tried for the largest sums of the
    tensor and one for the smallest, so that a large neighbour does not decide.
    """
    smallest = b.op("ReduceMin", b.op("Where", b.op("Greater", sizes, 0), sizes, math.inf), keepdims=0)
    tests = []
    for quantum in (_quantum(b, _largest(b, sizes), bits), _quantum(b, smallest, bits // 2)):
        are_multiples = b.op("Equal", summed([_remainders(b, term, quantum) for term in terms]), 0)
        tests.append(b.op("And", are_multiples, _is_countable(b, sizes, quantum, bits)))
    return b.chain("Or", tests)


def exact_products(b: Builder, factors: Sequence[ir.Value], bits: int) -> ir.Value:
    """Test each element of a MatMul: both factors have few bits, and `bits` bits count its terms' total."""
    magnitudes = [b.op("Abs", factor) for factor in factors]
    quanta = [_quantum(b, _largest(b, each), _FACTOR_BITS) for each in magnitudes]
    rests = [
        b.op("ReduceSum", _remainders(b, x, q), keepdims=0) for x, q in zip(factors, quanta, strict=True)
    ]
    is_countable = _is_countable(b, b.op("MatMul", *magnitudes), b.op("Mul", *quanta), bits)
    return b.op("And", b.op("Equal", b.op("Add", *rests), 0), is_countable)


def _largest(b: Builder, sizes: ir.Value) -> ir.Value:
    """Emit the largest finite element of `sizes`."""
    return b.op("ReduceMax", b.op("Where", b.op("Less", sizes, math.inf), sizes, 0), keepdims=0)


def _quantum(b: Builder, size: ir.Value, bits: int) -> ir.Value:
    """Emit the least power of two q for which `size` < q * 2**bits."""
    logarithm = b.op("Div", b.op("Log", b.cast(b.op("Max", size, _LEAST_SIZE), DOUBLE)), math.log(2))
    exponent = b.op("Add", b.op("Floor", logarithm), 1 - bits)
    return b.cast(b.op("Pow", b.constant(2, DOUBLE), exponent), b.dtype(size))


def _remainders(b: Builder, terms: ir.Value, quantum: ir.Value) -> ir.Value:
    """Emit a tensor that is zero where a term is a multiple of `quantum`, and positive or NaN elsewhere."""
    multiples = b.op("Div", terms, quantum)
    return b.op("Abs", b.op("Sub", multiples, b.op("Round", multiples)))


def _is_countable(b: Builder, sizes: ir.Value, quantum: ir.Value, bits: int) -> ir.Value:
    return b.op("Less", b.op("Div", sizes, quantum), 2.0**bits)
