"""A table's distinct columns, packed to the front at full length: a sort, and a compaction of its runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from trtscatter.analysis.fact import Interval
from trtscatter.emit.builder import INT32, Builder
from trtscatter.emit.element_types import widen
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.primitives.blocks import lengthened
from trtscatter.primitives.compact import compact
from trtscatter.primitives.scan import prefix_sum
from trtscatter.primitives.search import taken
from trtscatter.primitives.sort import SortKey, stable_order
from trtscatter.primitives.sort_keys import sort_keys


@dataclass(frozen=True)
class DistinctItems:
    """The result of `distinct_items`. All tensors are int32.

    Entries past `count`, and in `inverse` past the real items, mean nothing but are safe as indices.
    """

    # (length,): where each distinct item first occurs.
    firsts: ir.Value
    # (length,): for each item, which of the distinct ones it is.
    inverse: ir.Value
    # (length,): how often each distinct item occurs.
    occurrences: ir.Value
    # A scalar: the number of distinct items.
    count: ir.Value
    # (1, length), if known: the permutation that sorts `inverse` stably.
    order: ir.Value | None = None


def distinct_items(
    b: Builder, table: ir.Value, width: int, length: Dim, *, real: Dim, interval: Interval | None = None
) -> DistinctItems:
    """Find the distinct columns among the first `real` of `table` (width, length), in lexicographic order.

    As in PyTorch, no NaN equals another, and they come last.
    """
    compared, keys = [widen(b, table)], sort_keys(b, table, interval=interval)
    # All rows are ranked at once, and then pairs of ranks, so the number of sorts grows with log(width).
    while width > 1:
        ranks, width = _dense_ranks(b, compared, keys, width, length), width + width % 2
        pairs = b.reshape(ranks, (width // 2, 2, length))
        compared = [b.op("Gather", pairs, b.constant(side), axis=1) for side in (0, 1)]
        keys, width = [SortKey(part, max(dims.largest(length) - 1, 0)) for part in compared], width // 2
    positions = b.arange(length)
    is_real = b.op("Less", positions, real)
    if real != length:
        keys = [SortKey(b.unsqueeze(b.cast(b.op("Not", is_real), INT32), 0), 1), *keys]
    order = stable_order(b, keys, 1, length)
    is_start = b.reshape(_starts_a_run(b, compared, order, 1, length), (length,))
    runs, flat = compact(b, b.op("And", is_start, is_real), length), b.reshape(order, (length,))
    following = b.op("Add", positions, 1)
    next_starts = b.op("Gather", runs.positions, b.op("Min", following, length - 1))
    ends = b.op("Where", b.op("Less", following, runs.count), next_starts, real)
    return DistinctItems(
        firsts=b.op("Gather", flat, runs.positions),
        inverse=b.op("ScatterElements", positions, flat, b.op("Max", runs.slots, 0), axis=0),
        occurrences=b.op("Sub", ends, runs.positions),
        count=runs.count,
        order=order,
    )


def in_order_of_appearance(b: Builder, items: DistinctItems, length: Dim, *, real: Dim) -> DistinctItems:
    positions, own_first = b.arange(length), b.op("Gather", items.firsts, items.inverse)
    is_first = b.op("And", b.op("Equal", own_first, positions), b.op("Less", positions, real))
    packed = compact(b, is_first, length)
    return DistinctItems(
        firsts=packed.positions,
        inverse=b.op("Gather", b.op("Max", packed.slots, 0), own_first),
        occurrences=b.op("Gather", items.occurrences, b.op("Gather", items.inverse, packed.positions)),
        count=items.count,
    )


def _dense_ranks(
    b: Builder, compared: Sequence[ir.Value], keys: Sequence[SortKey], rows: int, length: Dim
) -> ir.Value:
    """Return, for each value, how many distinct values of its row are below it.

    A row of zeros is appended to an odd number of rows, so that they can be paired.
    """
    order = stable_order(b, keys, rows, length)
    starts = b.cast(_starts_a_run(b, compared, order, rows, length), INT32)
    ranks = b.op("Sub", prefix_sum(b, starts, rows, length), 1)
    ranks = b.op("ScatterElements", order, order, ranks, axis=1)
    return lengthened(b, ranks, (rows, length), 0, rows + rows % 2, 0)


def _starts_a_run(
    b: Builder, compared: Sequence[ir.Value], order: ir.Value, rows: int, length: Dim
) -> ir.Value:
    """Return (rows, length) flags in sorted order: whether any of `compared` differs from the item before."""
    positions = b.arange(length)
    before = b.op("Gather", order, b.op("Max", b.op("Sub", positions, 1), 0), axis=1)
    changes = [
        b.op("Not", b.op("Equal", *(taken(b, values, rows, length, at) for at in (order, before))))
        for values in compared
    ]
    return b.chain("Or", [b.op("Equal", positions, 0), *changes])
