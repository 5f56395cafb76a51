"""Unique: the distinct values are a selection of the rows, like those of a mask."""

import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.emit.builder import INT64
from trtscatter.ir import dims
from trtscatter.ir.dims import with_size
from trtscatter.passes.padding.counts import Blocked
from trtscatter.passes.padding.layout import reshape
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import Handler, Step
from trtscatter.primitives.unique import distinct_items, in_order_of_appearance


def _unique(s: Step) -> list[Padded]:
    b, source = s.b, s.input(0)
    if s.attribute("axis") is None:
        source = reshape(s, source, (dims.product(source.shape),))
    axis, fact = s.axis(source.rank, 0), s.facts[s.node.inputs[0]]
    size, width = source.shape[axis], dims.product(with_size(source.shape, axis, 1))
    if not isinstance(width, int) or not width:
        raise Blocked(
            "compares slices that are empty or of no fixed size",
            "make the other axes static, or combine each slice into one integer and deduplicate those",
        )
    # The sort relies on the bounds, which hold only for the real rows.
    value = source.value if fact.interval is None else s.cleared(source, im.static(fact.interval)[0])
    length, interval = s.counts.capacity(size), im.of(fact) if fact.is_integer else None
    table = s.reshaped(_with_axis_last(s, s.widened(value), axis, source.rank), (width, length))
    items = distinct_items(b, table, width, length, real=size, interval=interval)
    if not s.attribute("sorted", 1):
        items = in_order_of_appearance(b, items, length, real=size)
    count = s.counts.new(items.count, length)
    results = [
        Padded(b.op("Gather", source.value, items.firsts, axis=axis), with_size(source.shape, axis, count)),
        Padded(b.cast(items.firsts, INT64), (count,)),
        Padded(b.cast(items.inverse, INT64), (size,)),
        Padded(b.cast(items.occurrences, INT64), (count,)),
    ]
    return results[: len(s.node.outputs)]


def _with_axis_last(s: Step, value: ir.Value, axis: int, rank: int) -> ir.Value:
    others = [other for other in range(rank) if other != axis]
    return value if axis == rank - 1 else s.b.op("Transpose", value, perm=[*others, axis])


HANDLERS: dict[str, Handler] = {"Unique": _unique}
