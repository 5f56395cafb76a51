"""Unique, whose results are a selection like a mask's, and our Distinct, its form at full length.

    trtscatter::Distinct(table, real; sorted, width, bounds) -> firsts, inverse, occurrences, count

The items are the first `real` columns of `table`, or without that operand all. `bounds` holds the least and
the greatest of their integers. The results are those of `primitives.unique.DistinctItems`.
"""

from typing import Any

import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import Along, Fact, Inputs, Interval
from trtscatter.analysis.transfer import MOST_ROWS, OUTLINES, PROPERTIES, Outline, Properties
from trtscatter.emit.builder import FLOAT, INT32, INT64, Builder
from trtscatter.emit.cpu_corrections import CORRECTIONS, Correction
from trtscatter.emit.own_operations import EXPANSIONS, Expansion
from trtscatter.emit.torch_operators import FROM_TORCH, Exporter
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim, Symbol, with_size
from trtscatter.ir.nodes import attribute, operand, optional_operand
from trtscatter.ir.operators import Trait, declare, declare_own
from trtscatter.passes.padding.counts import Blocked
from trtscatter.passes.padding.layout import reshape
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import PADDING, Step
from trtscatter.primitives.unique import DistinctItems, distinct_items, in_order_of_appearance

UNIQUE = declare("Unique", Trait.SELECTS | Trait.SORTS | Trait.EXACT | Trait.DISCONTINUOUS)
DISTINCT = declare_own("Distinct", Trait.DISCONTINUOUS)

_DOUBLE = ir.DataType.DOUBLE
# Finite doubles above every float32, which stand in for infinity and, as multiples, for each NaN.
_INFINITY, _FIRST_NAN = 1e289, 1e290


@FROM_TORCH.of("aten._unique2.default")
def _flat_from_torch(
    t: Exporter, self: Any, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    """Translate a flat `unique`. `sorted` is ignored, since PyTorch sorts even if it is not asked to."""
    values, inverse, counts = _from_torch(t, self, None)
    inverse = inverse if t.rank(self) == 1 else t.reshape(inverse, t.sizes(self))
    return values, inverse if return_inverse else t.unused(), counts if return_counts else t.unused()


@FROM_TORCH.of("aten.unique_dim.default")
def _slices_from_torch(t: Exporter, self: Any, dim: int, *_: bool, **__: bool) -> Any:
    return _from_torch(t, self, None if t.rank(self) == 1 else dim % t.rank(self))


def _from_torch(t: Exporter, x: Any, axis: int | None) -> Any:
    """Emit Unique in a type that onnxruntime supports; return the values, the inverse and the counts."""
    wide = x.dtype if x.dtype.bitwidth == 64 else FLOAT if x.dtype.is_floating_point() else INT64
    values, _, inverse, counts = t.op.Unique(
        x if wide == x.dtype else t.op.Cast(x, to=wide), axis=axis, sorted=1
    )
    return values if wide == x.dtype else t.op.Cast(values, to=x.dtype), inverse, counts


@MOST_ROWS.of(UNIQUE)
def _item_count(node: ir.Node, inputs: Inputs) -> Dim | None:
    shape, axis = inputs[0].shape, attribute(node, "axis")
    if shape is None:
        return None
    return dims.product(shape if axis is None else shape[axis:][:1])


@PROPERTIES.of(UNIQUE)
def _properties(node: ir.Node, inputs: Inputs, position: int, output: Fact) -> Properties:
    if position == 0:
        is_flat = "axis" not in node.attributes
        return Properties(
            im.of(inputs[0]), Along(is_flat), Along(is_flat and bool(attribute(node, "sorted", 1)))
        )
    count = _item_count(node, inputs)
    # The last output counts items; the others name one.
    least = int(position == 3 and count is not None and dims.at_most(1, count))
    return Properties(Interval(least, dims.MAX_SIZE if count is None else count - int(position != 3)))


@OUTLINES.of(DISTINCT)
def _outlines(node: ir.Node, inputs: Inputs) -> list[Outline]:
    length = inputs[0].shape[1] if inputs[0].shape else None
    return [(INT32, [length]), (INT32, [length]), (INT32, [length]), (INT32, [])]


@PROPERTIES.of(DISTINCT)
def _bounds(node: ir.Node, inputs: Inputs, position: int, output: Fact) -> Properties:
    length = inputs[0].sizes[1]
    return Properties(Interval(0, length - 1 if position < 2 else length))


@PADDING.of(UNIQUE)
def _padded(s: Step) -> list[Padded]:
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
    bounds = s.bounds(0)
    value = source.value if bounds is None else s.cleared(source, bounds[0])
    length = s.counts.capacity(size)
    table = s.reshaped(_with_axis_last(s, s.widened(value), axis, source.rank), (width, length))
    options = {"sorted": s.attribute("sorted", 1), "width": width}
    if fact.is_integer:
        options["bounds"] = bounds or im.static(im.of(fact))
    operands = [table, b.scalar(size)] if size != length else [table]
    items = DistinctItems(*b.node(DISTINCT, operands, options, [INT32] * 4))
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


def _expand(b: Builder, node: ir.Node) -> list[ir.Value]:
    table, given = operand(node, 0), optional_operand(node, 1)
    length, bounds = b.facts[node.outputs[0]].sizes[0], attribute(node, "bounds")
    real = length if given is None else Symbol(("element", given, 0), "", 0, dims.largest(length)).dim
    interval = bounds and Interval(*bounds)
    items = distinct_items(b, table, attribute(node, "width"), length, real=real, interval=interval)
    if not attribute(node, "sorted"):
        items = in_order_of_appearance(b, items, length, real=real)
    if items.order is not None:
        b.sorted_by[node.outputs[1]] = items.order
    return [items.firsts, items.inverse, items.occurrences, items.count]


EXPANSIONS.add({DISTINCT: Expansion(name="mask", summary="a sort, and the first of each run", emit=_expand)})


def _on_cpu(b: Builder, node: ir.Node) -> list[ir.Value]:
    """Run Unique on int64 or double keys: onnxruntime lacks most types, and equates NaN with any number."""
    dtype = b.facts[optional_operand(node, 0)].dtype
    if dtype in (None, INT64, ir.DataType.UINT64, ir.DataType.STRING):
        return []
    items, axis = operand(node, 0), attribute(node, "axis", 0)
    items = items if "axis" in node.attributes else b.flatten(items)
    keys = _without_nans(b, items, axis) if b.dtype(items).is_floating_point() else b.cast(items, INT64)
    _, *positions = b.node(UNIQUE, [keys], dict(node.attributes), [b.dtype(keys), *[INT64] * 3])
    return [b.op("Identity", new) for new in (b.op("Gather", items, positions[0], axis=axis), *positions)]


def _without_nans(b: Builder, items: ir.Value, axis: int) -> ir.Value:
    numbers = b.cast(items, _DOUBLE)
    is_nan = b.op("IsNaN", numbers)
    stand_ins = b.op("Mul", b.op("CumSum", b.cast(is_nan, _DOUBLE), b.constant(axis)), _FIRST_NAN)
    finite = b.op("Where", b.op("Equal", numbers, float("inf")), _INFINITY, numbers)
    return b.op("Where", is_nan, stand_ins, finite)


CORRECTIONS.add({UNIQUE: Correction(_on_cpu)})
