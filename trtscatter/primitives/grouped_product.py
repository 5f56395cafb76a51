"""A product of each row with its group's matrix, as one batched MatMul over blocks of rows of one group.

The rows are sorted by group, and each group's run is cut into blocks. A matrix is then gathered once for each
block instead of each row. There are enough blocks for any grouping, so no row is ever dropped.
"""

import math
from dataclasses import dataclass

import onnx_ir as ir

from trtscatter.emit.builder import INT32, Builder
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.primitives.blocks import blocks_in, power_of_two_from
from trtscatter.primitives.cost import typical
from trtscatter.primitives.scan import prefix_sum
from trtscatter.primitives.search import search_sorted
from trtscatter.primitives.sort import SortKey, stable_order

# A matrix product on the GPU works on tiles of about this many rows.
_SHORTEST_FULL_BLOCK = 64


@dataclass(frozen=True)
class Blocking:
    """The sizes for `rows` rows of `width`, and `groups` matrices of (width, columns)."""

    rows: Dim
    groups: int
    width: Dim
    columns: Dim

    @property
    def longest(self) -> int:
        """The block length that stores the least at the largest shapes.

        Longer blocks gather fewer matrices, and leave more spare rows at the end of each group.
        """
        rows, width, columns = map(typical, (self.rows, self.width, self.columns))
        best = math.isqrt(rows * width * columns // (self.groups * (width + columns)))
        return max(power_of_two_from(best + 1) // 2, _SHORTEST_FULL_BLOCK)

    @property
    def length(self) -> Dim:
        """The rows in a block. No more than a group has on average, which limits the spare rows."""
        return dims.maximum(dims.minimum(blocks_in(self.rows, self.groups), self.longest), 1)

    @property
    def count(self) -> Dim:
        """Enough blocks for any grouping.

        It does not divide by `length`: TensorRT bounds its memory by the extremes of each operand.
        """
        full = dims.maximum(blocks_in(self.rows, self.longest), self.groups)
        return dims.minimum(self.rows, full + (self.groups - 1))

    @property
    def stored_elements(self) -> int:
        """The size of the MatMul's operands and result at the largest shapes."""
        largest = Blocking(typical(self.rows), self.groups, typical(self.width), typical(self.columns))
        width, columns = largest.width, largest.columns
        return dims.largest(largest.count * (width * columns + largest.length * (width + columns)))


def grouped_product(
    b: Builder, rows: ir.Value, matrices: ir.Value, keys: SortKey, sizes: Blocking, *, is_sorted: bool
) -> ir.Value:
    """Return (rows, columns): each row times the matrix that its key names, or zeros for a key past the last.

    `keys` has the shape (1, rows), and no value above `sizes.groups`.
    """
    total, groups, count, length = sizes.rows, sizes.groups, sizes.count, sizes.length
    key, positions = b.reshape(keys.values, (total,)), b.arange(total)
    order = None if is_sorted else b.reshape(stable_order(b, [keys], 1, total), (total,))
    ascending = key if order is None else b.op("Gather", key, order)
    ranks = positions if order is None else b.op("ScatterElements", positions, order, positions, axis=0)

    edges = search_sorted(b, b.unsqueeze(ascending, 0), 1, total, b.arange(groups + 1))
    starts, ends = b.slice(edges, 0, 0, groups), b.slice(edges, 0, 1)
    needed = b.op("Div", b.op("Add", b.op("Sub", ends, starts), length - 1), length)
    last_blocks = prefix_sum(b, b.unsqueeze(needed, 0), 1, groups)
    first_blocks = b.op("Sub", b.reshape(last_blocks, (groups,)), needed)
    # How far each group's rows move from their sorted positions, to start at a block.
    shifts = b.op("Sub", b.op("Mul", first_blocks, length), starts)
    owners = b.op("Min", search_sorted(b, last_blocks, 1, groups, b.arange(count), right=True), groups - 1)

    # A spare place in a block repeats some real row, and its product is never read.
    firsts = b.op("Sub", b.op("Mul", b.arange(count), length), b.op("Gather", shifts, owners))
    sources = _clamped(b, b.op("Add", b.unsqueeze(firsts, 1), b.arange(length)), total)
    sources = sources if order is None else b.op("Gather", order, sources)
    gathered = b.op("Gather", matrices, _once_computed(b, owners, rows, sizes))
    products = b.op("MatMul", b.op("Gather", rows, sources), gathered)

    places = b.op("Add", ranks, b.op("Gather", shifts, b.op("Min", key, groups - 1)))
    flat = b.reshape(products, (count * length, sizes.columns))
    result = b.op("Gather", flat, _clamped(b, places, count * length))
    if keys.largest < groups:
        return result
    return b.op("Where", b.unsqueeze(b.op("Less", key, groups), 1), result, 0)


def _once_computed(b: Builder, owners: ir.Value, rows: ir.Value, sizes: Blocking) -> ir.Value:
    """Return `owners` behind a fusion barrier that waits for `rows`.

    TensorRT would otherwise gather the matrices of all products with one routing at once, and hold them all.
    """
    if not dims.at_most(1, sizes.width):
        return owners
    corner = b.flatten(b.slice(b.slice(rows, 0, 0, 1), 1, 0, 1))
    zero = b.op("Min", b.cast(b.op("Less", corner, 0), INT32), 0)
    return b.op("ScatterElements", owners, zero, b.slice(owners, 0, 0, 1), axis=0)


def _clamped(b: Builder, positions: ir.Value, length: Dim) -> ir.Value:
    return b.op("Max", b.op("Min", positions, b.scalar(length - 1, INT32)), 0)
