"""Matching a tensor as a product of rows of smaller tensors: `x[source] * weight`, or an outer product.

This only reads the graph. A lowering that fuses these reads into its own never has to store the rows.
"""

from dataclasses import dataclass, replace

import onnx_ir as ir

from trtscatter.analysis.fact import HALVES
from trtscatter.analysis.facts import Facts
from trtscatter.analysis.site_search import site_of
from trtscatter.analysis.sites import Site
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim, Shape
from trtscatter.ir.nodes import operand, operator, optional_operand, producer_of
from trtscatter.ir.operators import GATHERS, RESHAPES

# The types that every layer takes. TensorRT has no inner tensors of most others.
_TYPES = (*HALVES, ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.INT32, ir.DataType.INT64)
# Each factor and each step is one more read for every element.
_MAX_FACTORS = _MAX_STEPS = 4


@dataclass(frozen=True)
class RowIndex:
    """A gather step: row r is the row that the r-th point of `index` names, before wrapping or checking."""

    # The gather's index or, if that is an Expand, its input.
    index: ir.Value
    # The gather, with the size and bounds of each coordinate.
    site: Site


@dataclass(frozen=True)
class RowBroadcast:
    """A broadcast step: rows laid out as `source` are repeated to fill `target`, a shape of the same rank."""

    source: Shape
    target: Shape


@dataclass(frozen=True)
class Factor:
    """One operand of the product: `table`, viewed as (*leading, rows, *trailing).

    The steps of `path`, applied in order, map a row of the product to a row of `table`.
    """

    table: ir.Value
    leading: Shape
    rows: Dim
    trailing: Shape
    path: tuple[RowIndex | RowBroadcast, ...] = ()


@dataclass(frozen=True)
class Producer:
    """A tensor, viewed as (*leading, rows, *trailing), as the product of `factors` from left to right.

    The factors' `leading` and `trailing` have the same ranks, and broadcast. Each factor is widened to
    `dtype`, in which they are multiplied; the tensor's own type may be wider still.
    """

    factors: tuple[Factor, ...]
    dtype: ir.DataType
    leading: Shape
    trailing: Shape


def producer_of_updates(site: Site, index_shape: Shape) -> Producer | None:
    """Match a scatter's updates with one row for each write. None unless the writes' axes are adjacent.

    `index_shape` has 1 on each axis along which a ScatterElements' index only repeats.
    """
    if site.updates is None or site.form == "cache":
        return None
    if site.form == "nd":
        return match_producer(site.facts, site.updates, 0, len(site.index_shape) - 1)
    first = min([site.axis, *(axis for axis, size in enumerate(index_shape) if size != 1)])
    writes = site.index_shape[first : site.axis + 1]
    is_adjacent = index_shape[first:] == (*writes, *[1] * (len(index_shape) - site.axis - 1))
    if not is_adjacent or site.updates_shape != site.index_shape:
        return None
    return match_producer(site.facts, site.updates, first, site.axis + 1)


def match_producer(facts: Facts, value: ir.Value, first: int, end: int) -> Producer | None:
    """Match `value` as a product whose rows are the axes [first, end). Any other tensor is one factor."""
    shape, dtype = facts[value].shape, facts[value].dtype
    if shape is None or dtype not in _TYPES:
        return None
    rows = dims.product(shape[first:end])
    whole = _traced(facts, Factor(value, shape[:first], rows, shape[end:]))
    dtype = facts[whole.table].dtype or dtype
    if (factors := _operands(facts, whole, rows)) is None:
        return Producer((whole,), dtype, whole.leading, whole.trailing)
    leading, _, trailing = _split(facts[whole.table].shape or (), whole) or ((), (), ())

    def operands_of(factor: Factor) -> list[Factor] | None:
        """Split a factor that is a full-width product. A narrower product is cheaper to store."""
        found = _split(facts[factor.table].shape or (), factor)
        is_wide = found is not None and found[::2] == (factor.leading, factor.trailing) == (leading, trailing)
        return _operands(facts, factor, rows) if is_wide and facts[factor.table].dtype == dtype else None

    # Only the innermost two factors may change places, or the rounding would differ.
    while len(factors) < _MAX_FACTORS:
        if inner := operands_of(factors[0]):
            factors = [*inner, *factors[1:]]
        elif inner := operands_of(factors[1]):
            factors = [*inner, factors[0], *factors[2:]]
        else:
            break
    return Producer(tuple(factors), dtype, leading, trailing)


def _operands(facts: Facts, product: Factor, reads: Dim) -> list[Factor] | None:
    """Split a Mul into its two factors, or return None. `reads` is how many of its rows will be read."""
    node, shape = producer_of(product.table, "Mul"), facts[product.table].shape
    if node is None or shape is None or (parts := _split(shape, product)) is None:
        return None
    first, end = len(parts[0]), len(parts[0]) + len(parts[1])
    factors = []
    for value in (operand(node, 0), operand(node, 1)):
        if (own := _aligned(facts[value].shape, shape)) is None:
            return None
        factor = Factor(value, own[:first], product.rows, own[end:], product.path)
        factors.append(_repeated(factor, own[first:end], parts[1]))
    # Keep `(x * scale)[source]` whole: it multiplies each of the few rows of x only once.
    is_reused = dims.largest(product.rows) < dims.largest(reads)
    if is_reused and any(
        factor.rows == product.rows and _width(factor) == _width(product) for factor in factors
    ):
        return None
    return [_traced(facts, factor) for factor in factors]


def _traced(facts: Facts, factor: Factor) -> Factor:
    """Trace the factor back through all operators that only move whole rows."""
    while len(factor.path) < _MAX_STEPS and (earlier := _step_back(facts, factor)) is not None:
        factor = earlier
    return factor


def _step_back(facts: Facts, factor: Factor) -> Factor | None:
    node = producer_of(factor.table, "Cast", "Expand", "Slice", *RESHAPES, *GATHERS)
    if node is None or not node.inputs or (source := node.inputs[0]) is None:
        return None
    before, after = facts[source], facts[factor.table]
    if before.shape is None or after.shape is None or before.dtype not in _TYPES:
        return None
    earlier = replace(factor, table=source)
    if operator(node) in RESHAPES:
        return earlier
    if operator(node) == "Slice":  # TorchScript cuts the updates of each scatter_add to its index
        steps = optional_operand(node, 4)
        is_forward = steps is None or min(facts[steps].ints() or [0]) > 0
        return earlier if is_forward and before.shape == after.shape else None
    if operator(node) == "Cast":
        is_exact = before.dtype == after.dtype or (
            before.dtype in HALVES and after.dtype == ir.DataType.FLOAT
        )
        return earlier if is_exact else None
    if operator(node) in GATHERS:
        return _looked_up(site_of(node, source, facts), earlier)
    parts, own = _split(after.shape, factor), _aligned(before.shape, after.shape)
    if parts is None or own is None:
        return None
    first, end = len(parts[0]), len(parts[0]) + len(parts[1])
    return _repeated(earlier, own[first:end], parts[1]) if (own[:first], own[end:]) == parts[::2] else None


def _looked_up(site: Site, factor: Factor) -> Factor | None:
    """Extend the factor's path through the gather `site`. None unless it takes whole rows of its data."""
    if not site.is_sound or site.index is None or (site.form == "nd" and site.axis):
        return None
    index, points = site.index, site.index_shape[:-1] if site.form == "nd" else site.index_shape
    leading, trailing = site.data_shape[: site.axis], site.data_shape[site.axis + len(site.coordinates) :]
    if site.form == "elements":
        if (expand := producer_of(index, "Expand")) is None:
            return None
        index, length = operand(expand, 0), site.index_shape[site.axis]
        points = (*[1] * len(leading), length, *[1] * len(trailing))
        spans_rows = site.index_shape == (*leading, length, *trailing)
        if not spans_rows or _aligned(site.facts[index].shape, site.index_shape) != points:
            return None
    if _volumes(leading, points, trailing) != _volumes(factor.leading, (factor.rows,), factor.trailing):
        return None
    return replace(factor, rows=site.bins, path=(*factor.path, RowIndex(index, site)))


def _repeated(factor: Factor, source: Shape, target: Shape) -> Factor:
    if source == target:
        return factor
    return replace(factor, rows=dims.product(source), path=(*factor.path, RowBroadcast(source, target)))


def _aligned(shape: Shape | None, result: Shape) -> Shape | None:
    """Pad an operand's shape to the result's rank. None unless each axis is 1 or the result's size."""
    if shape is None:
        return None
    aligned = (1,) * (len(result) - len(shape)) + shape
    is_known = len(aligned) == len(result) and all(a in (1, b) for a, b in zip(aligned, result, strict=True))
    return aligned if is_known else None


def _split(shape: Shape, factor: Factor) -> tuple[Shape, Shape, Shape] | None:
    """Split `shape` into the axes that make up the factor's leading part, its rows and its trailing part."""
    wanted = _volumes(factor.leading, (factor.rows,), factor.trailing)
    cuts = [(first, end) for first in range(len(shape) + 1) for end in range(first, len(shape) + 1)]
    parts = ((shape[:first], shape[first:end], shape[end:]) for first, end in cuts)
    return next((found for found in parts if _volumes(*found) == wanted), None)


def _volumes(*shapes: Shape) -> list[Dim]:
    return [dims.product(shape) for shape in shapes]


def _width(factor: Factor) -> Dim:
    return dims.product((*factor.leading, *factor.trailing))
