"""The largest value that a size really takes within the profile.

`dims.bounds` is a proof, and may be too wide. This is evidence: the size at one choice of shapes and masks.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.domains import folding
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import MAX_ELEMENTS, Inputs
from trtscatter.analysis.facts import Facts
from trtscatter.analysis.transfer import MOST_ROWS
from trtscatter.ir import dims
from trtscatter.ir.dataflow import reachable
from trtscatter.ir.dims import Dim, Shape, Symbol
from trtscatter.ir.nodes import operands, operator, shape_operands
from trtscatter.ir.operators import SELECTORS
from trtscatter.profiles.signature import PROFILE_CORNERS

# What stands for a long axis, where no profile says how long it gets.
LARGE_SIZE = 1 << 16
_MAX_CHOICES = 1 << 12
_MAX_DEPTH = 16
_MOST_SIZES_TRIED = 1 << 10


def largest_attained(size: Dim, facts: Facts) -> int | None:
    """Return the largest value that `size` is known to take, or None if nothing bounds what it depends on."""
    at_corners = [count for (count,) in dims.corners(size).values()]
    return max([*at_corners, *_values(size, facts, 0)], default=None)


def at_corners(facts: Facts, *sizes: Dim) -> dict[str, tuple[int, ...]]:
    """Evaluate the sizes as `dims.corners` does, also those that have no formula, as behind a convolution.

    Those cost one more analysis at each end of the profile.
    """
    found = dims.corners(*sizes)
    if facts.profile.shapes and not im.is_made_of_input_sizes(*sizes):
        for corner in (PROFILE_CORNERS["min"], PROFILE_CORNERS["max"]):
            values = [
                dims.evaluated(size, functools.partial(_static_value, facts.at(corner))) for size in sizes
            ]
            if len(known := [value for value in values if value is not None]) == len(sizes):
                found[corner] = tuple(known)
    return found


def _static_value(facts: Facts, symbol: Symbol) -> int | None:
    kind, value, position = symbol.recipe
    if kind in dims.DERIVED:
        return None
    fact = facts[value]
    held = (fact.shape or ()) if kind == "dim" else () if fact.elements is None else fact.elements.flat
    if position >= len(held):
        return None
    low, high = dims.bounds(held[position])
    return low if low == high else None


def at_smallest_sizes(value: ir.Value, size: Dim, facts: Facts) -> Iterator[tuple[int, int]]:
    """Yield a computed number beside `size`, while the input sizes in that rise from the profile's least.

    It stops at once where the number cannot be computed from those sizes.
    """
    roots = set(im.roots(size))
    if not im.is_made_of_input_sizes(size) or not all(symbol.corners for symbol in roots):
        return
    ends = {symbol: (min(symbol.corners.values()), max(symbol.corners.values())) for symbol in roots}
    longest = max((high - low for low, high in ends.values()), default=0)
    for step in range(min(longest + 1, _MOST_SIZES_TRIED)):
        sizes = {symbol: min(low + step, high) for symbol, (low, high) in ends.items()}
        number, there = _folded(value, sizes, facts), dims.evaluated(size, sizes.get)
        if number is None or number.size != 1 or there is None:
            return
        yield int(number.item()), there


def _folded(value: ir.Value, sizes: Mapping[Symbol, int], facts: Facts) -> np.ndarray | None:
    """Compute a small tensor for these input sizes, or return None if it depends on more."""

    @functools.cache
    def array_of(each: ir.Value, depth: int) -> np.ndarray | None:
        fact, node = facts[each], each.producer()
        if fact.dtype is None or not fact.holds_at_most(MAX_ELEMENTS) or depth > _MAX_DEPTH:
            return None
        if fact.tensor is not None:
            return fact.constant()
        if fact.elements is not None:
            numbers = [dims.evaluated(element, sizes.get) for element in fact.elements.flat]
            if None not in numbers:
                return np.array(numbers).astype(fact.dtype.numpy()).reshape(fact.elements.shape)
        if node is None or operator(node) not in folding.FOLDABLE or None in node.inputs:
            return None
        arrays = [array_of(operand, depth + 1) for operand in operands(node)]
        is_known = all(array is not None for array in arrays)
        return folding.fold(node.op_type, folding.plain_attributes(node), arrays) if is_known else None

    return array_of(value, 0)


def excessive_volume(shape: Shape | None, facts: Facts, limit: int | None) -> int | None:
    """Return the most elements that a tensor of this shape is known to reach, if that is above `limit`."""
    if shape is None or limit is None or math.prod(map(dims.largest, shape)) <= limit:
        return None
    most = largest_attained(dims.product(shape), facts) or 0
    return most if most > limit else None


def is_selected_count(symbol: Symbol) -> bool:
    """Return whether the symbol is the number of rows that a selection, such as NonZero, gives."""
    kind, value, _ = symbol.recipe
    return kind == "dim" and operator(value.producer()) in SELECTORS


def is_read_from_values(size: Dim, facts: Facts) -> bool:
    """Return whether the values of a computed tensor decide the size, so that no profile bounds it."""

    def sources(symbol: Symbol) -> Iterator[Symbol]:
        kind, value, _ = symbol.recipe
        if kind == "dim" and (node := value.producer()) is not None:
            given = (facts[each].elements for each in shape_operands(node))
            yield from im.roots(*(size for each in node.inputs for size in facts[each].shape or ()))
            yield from im.roots(*(size for sizes in given if sizes is not None for size in sizes.flat))

    symbols = reachable(im.roots(size), sources)
    return any(each.recipe[0] == "element" and each.recipe[1].producer() is not None for each in symbols)


def _values(size: Dim, facts: Facts, depth: int) -> list[int]:
    """Evaluate `size` at each combination of its symbols' extremes. A profile's sizes vary independently."""
    if depth > _MAX_DEPTH:
        return []
    roots = sorted(set(im.roots(size)), key=lambda symbol: symbol.name)
    ends = [_ends(symbol, facts, depth) for symbol in roots]
    choices = itertools.product(*([max(found), min(found)] if found else [] for found in ends))
    values = (dims.evaluated(size, dict(zip(roots, at, strict=True)).get) for at in choices)
    return [value for value in itertools.islice(values, _MAX_CHOICES) if value is not None]


def _mask_size(_: ir.Node, inputs: Inputs) -> Dim | None:
    return None if inputs[-1].shape is None else dims.product(inputs[-1].shape)


def _ends(symbol: Symbol, facts: Facts, depth: int) -> list[int]:
    kind, value, position = symbol.recipe
    if is_selected_count(symbol):
        node = value.producer()
        rows = (MOST_ROWS.get(operator(node)) or _mask_size)(node, [facts[each] for each in node.inputs])
        counts = [] if rows is None else _values(rows, facts, depth + 1)
        return [0, max(counts)] if counts else list(symbol.corners.values())
    if kind == "dim":
        return list(symbol.corners.values())
    if value.producer() is None and (given := facts.profile.shape_values.get(value.name)) is not None:
        return [given.min[position], given.max[position]]
    if (interval := facts[value].interval) is None or symbol in im.roots(interval.low, interval.high):
        return []
    lows, highs = (_values(end, facts, depth + 1) for end in (interval.low, interval.high))
    # The limits of a type tell nothing of the values.
    return [min(lows), max(highs)] if lows and highs and max(highs) < dims.MAX_SIZE else []
