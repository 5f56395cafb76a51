"""A TopK that the target refuses, as a stable sort of the whole axis."""

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.extremes import is_selected_count, largest_attained
from trtscatter.analysis.fact import type_name
from trtscatter.analysis.facts import Facts
from trtscatter.emit.builder import INT64, Builder
from trtscatter.emit.element_types import type_obstacle, widen
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import (
    STABLE,
    attribute,
    behind,
    is_read,
    is_used,
    nodes_of,
    operand,
    optional_operand,
    producer_of,
)
from trtscatter.options import Settings
from trtscatter.passes.operators.replacement import Matches, Replacement
from trtscatter.primitives.sort_keys import argsort
from trtscatter.target import Target


def refusal(node: ir.Node, facts: Facts, target: Target) -> str | None:
    """Return why the target refuses this TopK, as a phrase to follow the target's name; else None."""
    data, k = facts[optional_operand(node, 0)], optional_operand(node, 1)
    # The builder drops a node that nothing reads before it looks at K.
    if not is_read(node):
        return None
    if excess := _excess(node, facts, target.largest_top_k):
        return f"takes TopK up to K = {target.largest_top_k}, and K {excess}"
    if data.dtype is not None and type_name(data.dtype) not in target.top_k_types:
        return f"has no TopK for {type_name(data.dtype)}"
    if k is not None and not target.takes_computed_k and not _is_stored(k):
        return "takes TopK only with a constant K"
    if data.rank and data.rank - attribute(node, "axis", -1) % data.rank > target.top_k_axes:
        return f"takes TopK only along the last {target.top_k_axes} axes"
    return "promises no order of equal values in TopK, and this sort is stable" if is_stable(node) else None


def is_stable(node: ir.Node) -> bool:
    """Return whether the TopK must be stable: it is marked so, and its indices, which show ties, are used."""
    return STABLE in node.metadata_props and any(map(is_used, node.outputs[1:]))


def _is_stored(value: ir.Value) -> bool:
    value = behind(value, "Identity")
    return value.const_value is not None or producer_of(value, "Constant") is not None


def _k(node: ir.Node, facts: Facts) -> Dim:
    given = facts[optional_operand(node, 1)].elements
    k: Dim = attribute(node, "k", 0) if given is None or given.size != 1 else given.flat[0]
    return k


def _excess(node: ir.Node, facts: Facts, limit: int) -> str | None:
    if (most := _largest_k(node, facts)) is None or most <= limit:
        return None
    k = _k(node, facts)
    for corner, (count,) in dims.corners(k).items():
        if count > limit:
            return f"is {count}" + (corner and f" at {corner}")
    is_selected = any(map(is_selected_count, im.roots(k)))
    when = "if the mask selects all rows" if is_selected else "within the profile and the value ranges"
    return f"reaches {most} {when}"


def _largest_k(node: ir.Node, facts: Facts) -> int | None:
    """Return the largest K that the node can get, capped at the length of its axis; None if unknown."""
    shape, axis = facts[optional_operand(node, 0)].shape or (), attribute(node, "axis", -1)
    most = largest_attained(_k(node, facts), facts)
    length = largest_attained(shape[axis], facts) if -len(shape) <= axis < len(shape) else None
    return most if most is None or length is None else min(most, length)


def _match(analysis: Analysis, settings: Settings) -> Matches:
    given = analysis.facts, settings.target
    return {
        node: _obstacle(node, *given) for node in nodes_of(analysis.model, "TopK") if refusal(node, *given)
    }


def _obstacle(node: ir.Node, facts: Facts, target: Target) -> str | None:
    data = facts[optional_operand(node, 0)]
    if data.shape is not None and not -len(data.shape) <= attribute(node, "axis", -1) < len(data.shape):
        return "its axis does not exist"
    if optional_operand(node, 1) is None and "k" not in node.attributes:
        return "it has no K"
    return type_obstacle(data, target)


def _emit(b: Builder, node: ir.Node) -> list[ir.Value]:
    data, fact = operand(node, 0), b.facts[node.inputs[0]]
    axis = attribute(node, "axis", -1) % len(fact.sizes)
    before, length, after = fact.sizes[:axis], fact.sizes[axis], fact.sizes[axis + 1 :]
    outer, inner = dims.product(before), dims.product(after)
    # Half-precision floats are not widened: their keys take fewer sort passes.
    wide = rows = widen(b, data) if fact.is_integer else data
    if inner != 1:
        rows = b.op("Transpose", b.reshape(rows, (outer, length, inner)), perm=[0, 2, 1])
    is_descending = bool(attribute(node, "largest", 1))
    shape, interval = (outer * inner, length), im.of(fact) if fact.is_integer else None
    order = argsort(b, b.reshape(rows, shape), *shape, descending=is_descending, interval=interval)
    # The Min changes no value, but lets the range analysis bound the positions.
    order = b.op("Min", order, length - 1)
    k = im.only_value(b.facts[node.inputs[1]])
    if k != length:
        order = b.op("Slice", order, b.constant([0]), operand(node, 1), b.constant([1]))
    if inner != 1:
        order = b.op("Transpose", _shaped(b, order, [outer, inner, operand(node, 1)]), perm=[0, 2, 1])
    # This Reshape fails, as TopK does, if K exceeds the length of the axis.
    order = _shaped(b, order, [*before, operand(node, 1), *after])
    return [b.cast(b.op("GatherElements", wide, order, axis=axis), b.dtype(data)), b.cast(order, INT64)]


def _shaped(b: Builder, value: ir.Value, sizes: list[Dim | ir.Value]) -> ir.Value:
    parts = [b.reshape(size, (1,)) if isinstance(size, ir.Value) else b.sizes([size]) for size in sizes]
    return b.op("Reshape", value, b.op("Concat", *parts, axis=0), allowzero=1)


TOP_K = Replacement(
    name="sort",
    summary="a stable sort of the whole axis",
    match=_match,
    emit=_emit,
    widens=True,
    waits_for_rules=True,
)
