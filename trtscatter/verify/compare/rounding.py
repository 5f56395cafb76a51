"""Build the perturbed model, or twin, in which each result is off by as much as rounding could make it.

The twin draws new errors in each run. How far they move an element is that element's tolerance, which
therefore depends on its own terms and the layers that it went through, and on nothing else in its tensor.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import onnx_ir as ir

from trtscatter.analysis.fact import HALVES
from trtscatter.emit.builder import FLOAT, Builder, Operand
from trtscatter.emit.element_types import recomputed, widened, widened_operands
from trtscatter.ir import plugin
from trtscatter.ir.nodes import attribute, is_own, operand, operator, producer_of, subgraphs
from trtscatter.ir.operators import Trait, having
from trtscatter.options import Settings
from trtscatter.verify.compare.comparison import rounding_of
from trtscatter.verify.compare.exactness import DOUBLE, Summation, exact_products, exact_sums, fits_type

_BFLOAT16 = ir.DataType.BFLOAT16
# Machine epsilon: the distance from 1 to the next number.
_SPACING = {DOUBLE: 2.0**-52, FLOAT: 2.0**-23, ir.DataType.FLOAT16: 2.0**-10, ir.DataType.BFLOAT16: 2.0**-7}
# A library's float32 function is off by a few units in the last place. A 16-bit float is computed in float32
# and rounded once.
_UNITS = 4
# The relative error of each term of a matrix product. TensorRT's default is TF32.
FLOAT32_PRODUCTS, TF32_PRODUCTS, HALF_PRODUCTS = 1e-5, 2e-3, 4e-3
# bfloat16 has three bits fewer than float16.
BFLOAT16_PRODUCTS = 8 * HALF_PRODUCTS
# The reductions that only add their terms, and perhaps divide the total.
_PLAIN_SUMS = ("CumSum", "ReduceL1", "ReduceMean", "ReduceSum")


@dataclass(frozen=True)
class Arithmetic:
    """How the other side of a comparison may compute."""

    products: float = FLOAT32_PRODUCTS
    # Whether an operator on 16-bit floats may round each inner step, as PyTorch's scatter does its additions.
    sums_in_own_type: bool = False
    has_float64: bool = True

    @property
    def floor(self) -> float:
        return 0 if self.has_float64 else rounding_of("float32")


# The arithmetic of the framework that the model came from.
FOREIGN = Arithmetic(sums_in_own_type=True)


def engine_arithmetic(settings: Settings) -> Arithmetic:
    """Return the arithmetic of an engine that is built with these settings."""
    in_float32 = FLOAT32_PRODUCTS if settings.tf32 is False else TF32_PRODUCTS
    products = BFLOAT16_PRODUCTS if settings.bf16 else HALF_PRODUCTS if settings.fp16 else in_float32
    return Arithmetic(products, has_float64=False)


def rounds(b: Builder, node: ir.Node) -> bool:
    """Return whether the node's floating-point result can have a rounding error."""
    op_type, dtype = operator(node), b.facts[node.outputs[0]].dtype
    if dtype not in _SPACING or op_type in having(Trait.EXACT) or any(subgraphs(node)):
        return False
    if op_type in having(Trait.CAST):
        source = b.facts[node.inputs[0]].dtype
        return source != ir.DataType.BOOL and _SPACING.get(source, 0) < _SPACING[dtype]  # type: ignore[arg-type]
    if _is_scatter(node):
        return attribute(node, "reduction", "none") in ("add", "mean", "mul")
    return bool(op_type and node.inputs) and b.facts[node.inputs[0]].dtype in _SPACING


def perturbed(b: Builder, node: ir.Node, arithmetic: Arithmetic, keeps_exact_results: bool) -> list[ir.Value]:
    """Emit the results of a node that `rounds`, each with a random rounding error.

    With `keeps_exact_results`, elements that were computed exactly are left alone. That is for results that
    are compared or ranked later, where a perturbation would pass for a tie.
    """
    results = _PerturbedNode(b, node, arithmetic, keeps_exact_results).results()
    return [b.cast(new, b.dtype(old)) for old, new in zip(node.outputs, results, strict=False)]


def _bits(spacing: float) -> int:
    """Return the number of significant bits of a float type with this machine epsilon."""
    return 1 - round(math.log2(spacing))


def _is_scatter(node: ir.Node) -> bool:
    return operator(node) in ("ScatterElements", "ScatterND") or plugin.layer_of(node) is not None


class _PerturbedNode:
    def __init__(self, b: Builder, node: ir.Node, arithmetic: Arithmetic, keeps_exact_results: bool) -> None:
        self._b, self._node, self._arithmetic = b, node, arithmetic
        self._keeps_exact_results, self._operands = keeps_exact_results, widened_operands(b, node)
        self._dtype = b.dtype(node.outputs[0])
        # The relative errors of the type that the operator computes in, and of the result that it stores.
        self._inner = _SPACING[DOUBLE if self._dtype == DOUBLE and arithmetic.has_float64 else FLOAT]
        self._stored = max(_SPACING[self._dtype], _UNITS * self._inner)

    def results(self) -> Sequence[ir.Value]:
        op_type = self._node.op_type
        if op_type in having(Trait.CAST):
            value = self._b.cast(self._operands[0], FLOAT if self._dtype in HALVES else self._dtype)
            return [self._rounded_once(value)]
        if op_type in having(Trait.ROUNDS_ONCE):
            return [self._rounded_once(self._again(self._operands))]
        if _is_scatter(self._node):
            return [self._scatter()]
        if op_type in having(Trait.ACCUMULATES):
            return [self._reduction()]
        if op_type in having(Trait.INTERPOLATES):
            return [self._scaled(self._interpolation(), self._stored)]
        if op_type in having(Trait.MATRIX_PRODUCT):
            return [self._product()]
        results = self._function()
        if self._keeps_exact_results and op_type in having(Trait.ELEMENTWISE):
            return [self._unless_exact_function(results[0])]
        return results

    def _unless_exact_function(self, moved: ir.Value) -> ir.Value:
        """Keep the elements of an elementwise function that every runtime computes without rounding.

        Those are the short results at 0 and 1, as Sigmoid's 0.5 and Log's 0. A remainder is always exact on
        the CPU. An engine computes it from a quotient, so there its operands must be short.
        """
        b, result = self._b, self._again(self._operands)
        is_short = partial(fits_type, b, dtype=ir.DataType.FLOAT16)
        if self._node.op_type != "Mod":
            at_landmark = (b.op("Or", b.op("Equal", x, 0), b.op("Equal", x, 1)) for x in self._floats)
            tests = [is_short(result), *at_landmark]
        elif self._arithmetic.has_float64:
            return result
        else:
            tests = list(map(is_short, self._floats))
        return b.op("Where", b.chain("And", tests), result, moved)

    def _rounded_once(self, result: ir.Value) -> ir.Value:
        """Perturb the result of an operator that rounds once.

        An element counts as exact if the same operation in float64 gives a number that the result's type
        holds.
        """
        b, node, moved = self._b, self._node, self._scaled(result, self._stored)
        if not self._keeps_exact_results:
            return moved
        if node.op_type in having(Trait.CAST):
            precise = b.cast(self._operands[0], DOUBLE)
        else:
            precise = b.op(node.op_type, *(b.cast(value, DOUBLE) for value in self._operands))
        is_exact = fits_type(b, precise, FLOAT if self._dtype == DOUBLE else self._dtype)
        if self._dtype == DOUBLE:  # There is no wider type, so only whole numbers add to the test.
            tests = [b.op("Equal", value, b.op("Round", value)) for value in (precise, *self._floats)]
            tests.append(b.op("Less", b.op("Abs", precise), 1 / self._inner))
            is_exact = b.op("Or", is_exact, b.chain("And", tests))
        return b.op("Where", is_exact, result, moved)

    @property
    def _floats(self) -> list[ir.Value]:
        return [value for value in self._operands if self._b.dtype(value) in _SPACING]

    def _scatter(self) -> ir.Value:
        """Emit the scatter's perturbed result.

        It is computed in float64: a long sum of like values drifts, and the unperturbed run's drift must
        show.
        """
        b, node = self._b, self._node
        positions = plugin.term_positions(node) if plugin.layer_of(node) else [0, 2]
        data, *updates = terms = [self._operands[position] for position in positions]

        def scattered(values: Sequence[ir.Value], **changes: str) -> ir.Value:
            changed = dict(zip(positions, values, strict=True))
            operands = [changed.get(position, value) for position, value in enumerate(self._operands)]
            dtypes = [b.dtype(values[0]), *map(b.dtype, node.outputs[1:])]
            attributes = {**node.attributes, **changes}
            return b.node(node.op_type, operands, attributes, dtypes, domain=node.domain)[0]

        def like(value: ir.Value, number: int) -> ir.Value:
            return b.op("Expand", b.constant(number, b.dtype(value)), b.op("Shape", value))

        result = b.cast(scattered([b.cast(term, DOUBLE) for term in terms]), b.dtype(data))
        counts = scattered([like(data, 0), *(like(term, 1) for term in updates)], reduction="add")
        if attribute(node, "reduction") == "mul":
            return self._summed(result, result, counts, terms)
        sizes = scattered([b.op("Abs", term) for term in terms])
        moved = self._summed(result, sizes, counts, terms)
        if len(updates) > 1 or not self._keeps_exact_results:  # Several updates are multiplied.
            return moved
        total = partial(scattered, reduction="add")
        return self._unless_exact_sum(result, moved, total, terms, total([b.op("Abs", x) for x in terms]))

    def _reduction(self) -> ir.Value:
        b, (terms, *rest) = self._b, self._operands
        result = self._again(self._operands)
        if self._node.op_type == "CumSum":
            count = b.op("Gather", b.op("Shape", terms), rest[0])
        else:
            count = b.op("Div", b.op("Size", terms), b.op("Max", b.op("Size", result), 1))
        sizes = self._again([b.op("Abs", terms), *rest])
        count = b.cast(count, b.dtype(result))
        moved = self._summed(result, sizes, count, [terms])
        if self._node.op_type not in _PLAIN_SUMS or not self._keeps_exact_results:
            return moved
        total = b.op("Mul", sizes, count) if self._node.op_type == "ReduceMean" else sizes
        return self._unless_exact_sum(result, moved, lambda x: self._again([*x, *rest]), [terms], total)

    def _unless_exact_sum(
        self, result: ir.Value, moved: ir.Value, summed: Summation, terms: Sequence[ir.Value], sizes: ir.Value
    ) -> ir.Value:
        b, node = self._b, self._node
        bits = _bits(max(self._inner, self._spacing_of_steps()))
        # A mean is also divided. That was exact if it left far fewer bits than the type has.
        is_mean = node.op_type == "ReduceMean" or attribute(node, "reduction") == "mean"
        is_held = fits_type(b, result, ir.DataType.FLOAT16 if is_mean else self._dtype)
        return b.op("Where", b.op("And", exact_sums(b, summed, terms, sizes, bits), is_held), result, moved)

    def _summed(
        self, result: ir.Value, sizes: ir.Value, count: ir.Value, terms: Sequence[ir.Value]
    ) -> ir.Value:
        """Perturb a sum of `count` terms whose magnitudes add up to `sizes`.

        The errors of its steps are independent, so they grow with the square root of their number.
        """
        b = self._b
        growth = b.op("Mul", b.op("Sqrt", count), 1.5 * max(self._inner, self._spacing_of_steps()))
        moved = self._shifted(result, b.op("Mul", sizes, growth))
        moved = self._scaled(moved, self._stored) if self._dtype in HALVES else moved
        if not self._keeps_exact_results:
            return moved
        fractions = [b.op("ReduceL1", b.op("Sub", x, b.op("Round", x)), keepdims=0) for x in (result, *terms)]
        return b.op("Where", b.op("Equal", b.op("Sum", *fractions), 0), b.op("Round", moved), moved)

    def _spacing_of_steps(self) -> float:
        """Return the machine epsilon to which the other side may round each step of a scatter, or 0.

        The reference computes a 16-bit scatter between casts, so the type is read before the cast.
        """
        if not self._arithmetic.sums_in_own_type or not _is_scatter(self._node):
            return 0
        cast = producer_of(operand(self._node, 2), "Cast") if is_own(self._node) else None
        return _SPACING.get(self._dtype if cast is None else self._b.dtype(operand(cast, 0)), 0)

    def _product(self) -> ir.Value:
        b, result = self._b, self._again(self._operands)
        squares = self._again([value and b.op("Mul", value, value) for value in self._operands])
        sizes = b.op("Add", b.op("Sqrt", b.op("Abs", squares)), b.op("Abs", result))
        moved = self._shifted(result, b.op("Mul", sizes, self._of_products()))
        if self._node.op_type != "MatMul" or not self._keeps_exact_results:
            return moved
        is_half = self._arithmetic.products >= HALF_PRODUCTS
        is_held = fits_type(b, result, ir.DataType.FLOAT16 if is_half else self._dtype)
        if self._arithmetic.products >= BFLOAT16_PRODUCTS:
            misfits = [b.cast(b.op("Not", fits_type(b, x, _BFLOAT16)), FLOAT) for x in self._operands]
            lost = b.op("Add", *(b.op("ReduceSum", each, keepdims=0) for each in misfits))
            is_held = b.op("And", b.op("Equal", lost, 0), fits_type(b, result, _BFLOAT16))
        is_exact = b.op("And", exact_products(b, self._operands, _bits(self._inner)), is_held)
        return b.op("Where", is_exact, result, moved)

    def _of_products(self) -> float:
        if self._inner < _SPACING[FLOAT]:
            return FLOAT32_PRODUCTS * self._inner / _SPACING[FLOAT]
        return max(self._arithmetic.products, self._stored)

    def _interpolation(self) -> ir.Value:
        """Emit an interpolation with the error that inexact coordinates cause.

        A coordinate is off by a few roundings of its axis's length, which shifts weight between neighbours.
        """
        b, (image, *rest) = self._b, self._operands
        if self._node.op_type == "GridSample":
            grid = self._shifted(rest[0], max(_UNITS * self._inner, self._spacing_inside()))
            return self._again([self._scaled(image, _UNITS * self._inner), grid])
        rank = b.facts[self._node.inputs[0]].rank or 0
        default = "avg" if self._node.op_type == "RoiAlign" else "nearest"
        if rank not in (3, 4, 5) or attribute(self._node, "mode", default) == "nearest":
            return self._again(self._operands)
        window = {"kernel_shape": [3] * (rank - 2), "pads": [1] * 2 * (rank - 2)}
        neighbours = b.op("MaxPool", b.op("Abs", image), **window)
        lengths = b.op("Gather", b.op("Shape", image), b.constant(list(range(2, rank))))
        length = b.op("ReduceMax", b.cast(lengths, b.dtype(image)), keepdims=0)
        share = b.op("Add", b.op("Mul", length, _UNITS * self._inner), self._spacing_inside())
        return self._again([self._shifted(image, b.op("Mul", neighbours, share)), *rest])

    def _spacing_inside(self) -> float:
        return _SPACING[self._dtype] if self._arithmetic.sums_in_own_type else 0

    def _function(self) -> list[ir.Value]:
        """Emit the perturbed results of any other operator, such as a normalisation or an activation.

        Its input is perturbed too: the precision that it loses inside, it would also lose from an inexact
        input.
        """
        b, op_type = self._b, self._node.op_type
        inner = self._of_products() if op_type in having(Trait.HOLDS_PRODUCTS) else _UNITS * self._inner
        count = 3 if op_type == "Attention" else 1
        inexact = [self._scaled(value, inner) for value in self._operands[:count]]
        results = list(recomputed(b, self._node, [*inexact, *self._operands[count:]]))
        # PyTorch rounds its sum, which is near 1, to the type of the result.
        near_one = max(inner, self._spacing_inside()) if op_type == "LogSoftmax" else inner
        is_near_one = op_type in having(Trait.NEAR_ONE) or attribute(self._node, "reduction") == "logaddexp"
        for position, result in enumerate(results):
            if b.dtype(result) in _SPACING:
                moved = self._scaled(result, self._stored)
                results[position] = self._shifted(moved, near_one) if is_near_one else moved
        return results

    def _again(self, operands: Sequence[Any]) -> ir.Value:
        return recomputed(self._b, self._node, operands)[0]

    def _scaled(self, value: ir.Value, share: float) -> ir.Value:
        b, value = self._b, widened(self._b, value)
        return b.op("Mul", value, b.op("Add", b.op("Mul", self._noise(value), share), 1))

    def _shifted(self, value: ir.Value, bound: Operand) -> ir.Value:
        """Add a random error of at most `bound` to each element, unless that error is not finite.

        An infinity among the terms is exact, and a bound that overflows says nothing.
        """
        b = self._b
        error = b.op("Mul", self._noise(value), bound)
        return b.op("Add", value, b.op("Where", b.op("Less", b.op("Abs", error), float("inf")), error, 0))

    def _noise(self, like: ir.Value) -> ir.Value:
        ends = {"low": -1.0, "high": 1.0}
        return self._b.node("RandomUniformLike", [like], ends, [self._b.dtype(like)], salt=self._node)[0]
