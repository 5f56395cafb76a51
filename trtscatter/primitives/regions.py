"""RoiAlign from gathers: the bilinear samples of each bin of each region, averaged or reduced to the largest.

Bilinear sampling is separable. Along each axis a bin has a list of terms, each a cell with a weight, and the
bin combines every pair of a row's and a column's term. An adaptive grid makes those lists as long as the
region needs, so a loop takes a few pairs a round. Only what lies on the map is listed, which bounds the
rounds by the map's area for a region of any size.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from trtscatter.emit.builder import BOOL, FLOAT, INT32, Builder
from trtscatter.emit.element_types import work_type
from trtscatter.emit.loops import while_loop
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.primitives.pixels import blended, pixel_table

# TensorRT's builder takes 1 s for 16 fused terms, and 9 s for 64.
_MOST_UNROLLED = 36
_TERMS_IN_A_ROUND = 12
# Adaptive samples are more than half a cell apart, so at most four lie within one cell of a given one. One
# more on each side allows for rounding.
_SAMPLES_NEAR_A_CELL = 6


@dataclass(frozen=True)
class BinGrid:
    """How a region is divided and sampled."""

    height: int
    width: int
    # The samples along each side of a bin, or 0 for one to each cell that the bin spans.
    ratio: int
    # Whether coordinates count from a cell's corner. If not they count from its centre, and a region is at
    # least one cell wide.
    is_aligned: bool
    # ONNX's maximum is of the four weighted corners of each sample, and not of their sum.
    is_max: bool


def pooled_regions(
    b: Builder,
    grid: BinGrid,
    maps: Sequence[tuple[ir.Value, float]],
    boxes: ir.Value,
    images: ir.Value,
    levels: ir.Value | None,
) -> ir.Value:
    """Pool `boxes` (R, 4) from their `images` (R) of a map, and return (R, C, height, width).

    `maps` has each map with its scale. If there are several, `levels` (R) says which one each region reads.
    """
    count, shapes = b.facts[boxes].sizes[0], [b.facts[each].sizes for each, _ in maps]
    dtype, channels = work_type(b.dtype(maps[0][0])), shapes[0][1]

    def of_level(values: ir.Value) -> ir.Value:
        return values if levels is None else b.unsqueeze(b.op("Gather", values, levels), 1)

    def size_of_level(sizes: Sequence[Dim]) -> ir.Value:
        return of_level(b.cast(b.sizes(sizes), INT32))

    batch, height, width = (size_of_level([shape[axis] for shape in shapes]) for axis in (0, 2, 3))
    areas = [shape[0] * shape[2] * shape[3] for shape in shapes]
    image = b.unsqueeze(images, 1)
    has_image = b.is_between(image, -1, b.cast(batch, b.dtype(image)))
    first_row = b.op("Mul", b.cast(b.op("Where", has_image, image, 0), INT32), b.op("Mul", height, width))
    first_row = b.op("Add", first_row, size_of_level([1 + sum(areas[:at]) for at in range(len(areas))]))

    scales = of_level(b.constant([scale for _, scale in maps], dtype))
    corners = b.op("Mul", b.cast(boxes, dtype), scales)
    corners = b.op("Sub", corners, 0.5) if grid.is_aligned else corners
    is_finite = b.op("Less", b.op("Abs", corners), math.inf)
    corners = b.op("Where", is_finite, corners, 0)
    left, top, right, bottom = (b.slice(corners, 1, at, at + 1) for at in range(4))
    down = _Axis(b, grid, grid.height, top, bottom, height)
    across = _Axis(b, grid, grid.width, left, right, width)
    table, total = pixel_table(b, [each for each, _ in maps]), b.op("Mul", down.terms, across.terms)
    combine = "Max" if grid.is_max else "Add"

    def pairs_from(first: ir.Value, terms: int) -> ir.Value:
        wanted = b.op("Add", first, b.constant(np.arange(terms).reshape(-1, 1, 1), INT32))
        # Past a region's last pair, a maximum repeats that one and a sum adds zeros.
        pair = b.op("Min", wanted, b.op("Sub", total, 1))
        y, y_weight, has_y = down.term(b.op("Div", pair, across.terms))
        x, x_weight, has_x = across.term(b.remainder(pair, across.terms))
        has_y = b.op("And", has_y, has_image)
        has_y = has_y if grid.is_max else b.op("And", has_y, b.op("Less", wanted, total))

        def outer(op_type: str, of_rows: ir.Value, of_columns: ir.Value) -> ir.Value:
            return b.op(op_type, b.unsqueeze(of_rows, 3), b.unsqueeze(of_columns, 2))

        rows = outer("Add", b.op("Add", first_row, b.op("Mul", y, width)), x)
        rows = b.op("Where", outer("And", has_y, has_x), rows, 0)
        return blended(b, table, rows, outer("Mul", y_weight, x_weight), terms, combine)

    def each_round(first: ir.Value, so_far: ir.Value) -> tuple[ir.Value, list[ir.Value]]:
        following = b.op("Add", first, _TERMS_IN_A_ROUND)
        unfinished = b.op("ReduceSum", b.cast(b.op("Less", following, total), FLOAT), keepdims=0)
        result = b.op(combine, so_far, pairs_from(first, _TERMS_IN_A_ROUND))
        return b.op("Greater", unfinished, 0), [following, result]

    if 0 < (fixed_terms := (2 * grid.ratio) ** 2) <= _MOST_UNROLLED:
        pooled = pairs_from(b.constant(0, INT32), fixed_terms)
    else:
        nothing = b.full((count, grid.height, grid.width, channels), -math.inf if grid.is_max else 0, dtype)
        starts = [b.constant(0, INT32), nothing]
        _, pooled = while_loop(b, dims.MAX_SIZE, b.constant(True, BOOL), starts, each_round)
    samples = b.constant(1, dtype) if grid.is_max else b.op("Mul", down.samples, across.samples)
    is_defined = b.chain("And", (b.slice(is_finite, 1, at, at + 1) for at in range(4)))
    pooled = b.op("Div", pooled, b.unsqueeze(b.op("Where", is_defined, samples, math.nan), 2, 3))
    return b.cast(b.op("Transpose", pooled, perm=[0, 3, 1, 2]), b.dtype(maps[0][0]))


class _Axis:
    """The terms of each region's bins along one axis. A tensor has the axes (term, region, bin), or the last.

    A sample's position is computed in torchvision's order of operations, since it counts or not by a
    comparison with the map's edge.
    """

    def __init__(
        self, b: Builder, grid: BinGrid, bins: int, start: ir.Value, end: ir.Value, length: ir.Value
    ) -> None:
        self._b, dtype = b, b.dtype(start)
        self._length = b.cast(length, dtype)
        self._by_cells = not grid.ratio and not grid.is_max
        size = b.op("Sub", end, start)
        size = size if grid.is_aligned else b.op("Max", size, 1)
        self._bin = b.op("Div", size, bins)
        self._starts = b.op("Add", start, b.op("Mul", b.constant(np.arange(bins), dtype), self._bin))
        if grid.ratio:
            self.samples, self._has_samples = b.constant(grid.ratio, dtype), b.constant(True, BOOL)
            self.terms, self._first = b.constant(2 * grid.ratio, INT32), b.constant(0, dtype)
            return
        # This is ceil(size / bins), also if the division is compiled to a product with the reciprocal.
        nearest = b.op("Floor", b.op("Add", self._bin, 0.5))
        samples = b.op("Add", nearest, b.cast(b.op("Less", b.op("Mul", nearest, bins), size), dtype))
        self.samples, self._has_samples = b.op("Max", samples, 1), b.op("Greater", samples, 0)
        # A lone sample needs no step, and that of a region with no area would be zero.
        self._step = b.op("Max", b.op("Div", self._bin, self.samples), 0.5)
        on_map = b.op("Sub", b.op("Min", b.op("Add", start, size), self._length), b.op("Max", start, -1))
        on_map = b.op("Max", on_map, 0)
        if self._by_cells:
            span = b.op("Min", b.op("Mul", b.op("Sub", self.samples, 1), self._step), on_map)
            terms = b.op("Min", b.op("Add", b.op("Ceil", span), 2), b.op("Max", self._length, 1))
            self._first = b.op("Floor", self._clamped(self._position(b.constant(0, dtype))))
        else:
            # The list also takes a sample outside the map at either end, since its zero may be the maximum.
            listed = b.op("Add", b.op("Ceil", b.op("Div", on_map, self._step)), 6)
            terms = b.op("Mul", b.op("Min", listed, self.samples), 2)
            self._first = self._sample_before(b.constant(-2, dtype))
        self.terms = b.cast(terms, INT32)

    def term(self, number: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value]:
        """Return the cell and the weight of each bin's term with this number, and whether it counts."""
        b = self._b
        cell, weight, counts = self._cell(number) if self._by_cells else self._corner(number)
        return b.cast(cell, INT32), weight, b.op("And", counts, self._has_samples)

    def _corner(self, number: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value]:
        """Return a term of the list that has two for each sample: the cells on either side of it."""
        b, dtype = self._b, self._b.dtype(self._bin)
        sample = b.op("Add", self._first, b.cast(b.op("Div", number, 2), dtype))
        position = self._position(b.op("Min", sample, b.op("Sub", self.samples, 1)))
        inside, is_upper = self._clamped(position), b.op("Equal", b.remainder(number, 2), 1)
        lower = b.op("Floor", inside)
        share = b.op("Sub", inside, lower)
        cell = b.op("Where", is_upper, self._clamped(b.op("Add", lower, 1)), lower)
        return cell, b.op("Where", is_upper, share, b.op("Sub", 1, share)), self._is_on_map(position)

    def _cell(self, number: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value]:
        """Return a term of the list that has one for each cell, with the weight of all samples near it."""
        b, dtype = self._b, self._b.dtype(self._bin)
        cell = b.op("Add", self._first, b.cast(number, dtype))
        nearby = b.constant(np.arange(_SAMPLES_NEAR_A_CELL).reshape(-1, 1, 1, 1), dtype)
        samples = b.op("Add", self._sample_before(b.op("Sub", cell, 1)), nearby)
        positions = self._position(samples)
        shares = b.op("Sub", 1, b.op("Abs", b.op("Sub", self._clamped(positions), cell)))
        counts = b.op("And", b.op("Less", samples, self.samples), self._is_on_map(positions))
        weight = b.reduce("ReduceSum", b.op("Where", counts, b.op("Max", shares, 0), 0), 0)
        return cell, weight, b.op("Greater", weight, 0)

    def _position(self, sample: ir.Value) -> ir.Value:
        b = self._b
        offset = b.op("Div", b.op("Mul", b.op("Add", sample, 0.5), self._bin), self.samples)
        return b.op("Add", self._starts, offset)

    def _sample_before(self, position: ir.Value) -> ir.Value:
        """Return the number of each bin's last sample up to `position`, or 0 if it has none."""
        b = self._b
        steps = b.op("Div", b.op("Sub", position, self._starts), self._step)
        return b.op("Max", b.op("Floor", b.op("Sub", steps, 0.5)), 0)

    def _clamped(self, position: ir.Value) -> ir.Value:
        b = self._b
        return b.op("Max", b.op("Min", position, b.op("Sub", self._length, 1)), 0)

    def _is_on_map(self, position: ir.Value) -> ir.Value:
        b = self._b
        return b.op("And", b.op("GreaterOrEqual", position, -1), b.op("LessOrEqual", position, self._length))
