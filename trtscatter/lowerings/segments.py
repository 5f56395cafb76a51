"""Reducing rows once their order by bin is known: a segmented scan in log steps."""

from dataclasses import dataclass

import onnx_ir as ir

from trtscatter.graph.builder import INT64, Builder
from trtscatter.lowerings.reductions import combine
from trtscatter.lowerings.rows import Layout, Reduced, Rows

# Without a barrier this often, TensorRT's build time doubles with each step.
_STEPS_BETWEEN_BARRIERS = 6


@dataclass(frozen=True)
class Segments:
    """The rows of each group in a stable order by key. All int32."""

    # (groups, writes): the row at each sorted position.
    order: ir.Value
    # (groups, writes): how many rows of the same bin come before it.
    ranks: ir.Value
    # (groups, bins): one past each bin's last position, or 0; and its number of rows.
    ends: ir.Value
    counts: ir.Value
    # No bin has more than 2^steps rows.
    steps: int


def reduce_segments(b: Builder, rows: Rows, segments: Segments, reduction: str) -> Reduced:
    """`rows` must have no empty group."""
    layout = rows.layout
    total = layout.groups * layout.writes
    updates = b.reshape(rows.updates, (total, layout.width))
    order = b.reshape(_across_groups(b, segments.order, layout), (total,))
    last = _across_groups(b, b.op("Max", b.op("Sub", segments.ends, 1), 0), layout)
    counts = b.unsqueeze(segments.counts, 2)
    if reduction == "none":
        return Reduced(b.op("Gather", updates, b.op("Gather", order, last)), counts)
    values = b.op("Gather", updates, order)
    positions, ranks = b.arange(total), b.reshape(segments.ranks, (total, 1))
    for step in range(segments.steps):
        if step and step % _STEPS_BETWEEN_BARRIERS == 0:
            values = b.op("ScatterND", values, b.unsqueeze(b.cast(positions, INT64), 1), values)
        earlier = b.op("Gather", values, b.op("Max", b.op("Sub", positions, 1 << step), 0))
        values = b.op("Where", b.op("Less", ranks, 1 << step), values, combine(b, reduction, earlier, values))
    return Reduced(b.op("Gather", values, last), counts)


def _across_groups(b: Builder, positions: ir.Value, layout: Layout) -> ir.Value:
    if layout.groups == 1:
        return positions
    return b.op("Add", positions, b.unsqueeze(b.op("Mul", b.arange(layout.groups), layout.writes), 1))
