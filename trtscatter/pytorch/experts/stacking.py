"""Stacking a tensor that each round has in the same shape, such as its weights or its mask."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from trtscatter.pytorch.experts.reading import (
    TRANSPOSES,
    Column,
    argument,
    axes_of,
    is_pointwise,
    is_reshape,
    operands,
    permutation_of,
    require,
    shape_of,
)
from trtscatter.pytorch.experts.writing import GraphWriter
from trtscatter.pytorch.values.paths import operator_name

aten = torch.ops.aten


def merged_call(w: GraphWriter, nodes: Column, merge: Callable[[Any], Any]) -> fx.Node:
    """Call the rounds' operator once. `merge` gets the column of each argument that differs between them."""
    leaves, layouts = zip(*(pytree.tree_flatten((node.args, node.kwargs)) for node in nodes), strict=True)
    require(all(layout == layouts[0] for layout in layouts))
    columns = list(zip(*leaves, strict=True))
    merged = [column[0] if w.read.is_shared(column) else merge(column) for column in columns]
    args, kwargs = pytree.tree_unflatten(merged, layouts[0])
    return w.call(nodes[0].target, *args, **kwargs)


def are_tensors(column: Sequence[Any]) -> bool:
    return all(isinstance(x, fx.Node) and torch.is_tensor(x.meta.get("val")) for x in column)


def stacked(w: GraphWriter, nodes: Column) -> fx.Node:
    """Return the tensors along a new first axis. The slices of one tensor give that tensor back."""
    require(are_tensors(nodes) and len({(shape_of(x), x.meta["val"].dtype) for x in nodes}) == 1)
    shape, dtype = shape_of(nodes[0]), nodes[0].meta["val"].dtype
    if w.read.is_shared(nodes):
        return w.expand(w.reshape(nodes[0], [1, *shape]), [len(nodes), *shape])
    numbers: Any = [w.read.integer(node) for node in nodes]
    found = _picked(w, nodes) or _at_once(w, nodes) if None in numbers else w.cast(w.integers(numbers), dtype)
    found = found or w.call(aten.cat.default, [w.reshape(node, [1, *shape]) for node in nodes])
    return w.reshape(found, [len(nodes), *shape])


def _picked(w: GraphWriter, nodes: Column) -> fx.Node | None:
    picks = [pick for node in nodes if (pick := w.read.pick(node))]
    if len(picks) < len(nodes) or not w.read.is_shared([(pick.source, pick.axis) for pick in picks]):
        return None
    source, axis, positions = picks[0].source, picks[0].axis, [pick.position for pick in picks]
    whole = w.permute(source, [axis, *(other for other in range(len(shape_of(source))) if other != axis)])
    if positions != list(range(first := positions[0], end := positions[0] + len(nodes))):
        return w.call(aten.index_select.default, whole, 0, w.integers(positions))
    return whole if len(nodes) == shape_of(whole)[0] else w.call(aten.slice.Tensor, whole, 0, first, end)


def _at_once(w: GraphWriter, nodes: Column) -> fx.Node | None:
    """Apply the rounds' operator to its stacked operands, where that is simple."""
    first, name = nodes[0], operator_name(nodes[0])
    if not name or len({(x.target, *map(shape_of, x.all_input_nodes[:1])) for x in nodes}) > 1:
        return None
    rank = len(shape_of(first))

    def aligned(column: Any) -> fx.Node:
        own = shape_of(column[0])
        return w.reshape(stacked(w, column), [len(nodes), *[1] * (rank - len(own)), *own])

    if is_reshape(first):
        return stacked(w, operands(nodes))
    if name == "eq" and all(type(number) is int for number in operands(nodes, 1)):
        numbers = w.with_rank(w.integers(operands(nodes, 1)), rank + 1)
        source = stacked(w, operands(nodes))
        return w.call(aten.eq.Tensor, source, w.cast(numbers, source.meta["val"].dtype))
    columns = zip(*(pytree.tree_leaves((x.args, x.kwargs)) for x in nodes), strict=False)
    if not all(are_tensors(column) or w.read.is_shared(column) for column in columns):
        return None
    if is_pointwise(first):
        return merged_call(w, nodes, aligned)
    if name in TRANSPOSES:
        return w.permute(stacked(w, operands(nodes)), [0, *(axis + 1 for axis in permutation_of(first))])
    if first.target in (aten.any.dim, aten.sum.dim_IntList):
        axes = [axis + 1 for axis in axes_of(first, len(shape_of(first.all_input_nodes[0])))]
        source = stacked(w, operands(nodes))
        if name == "any":
            return w.call(aten.any.dim, source, *axes)
        return w.call(aten.sum.dim_IntList, source, axes, dtype=argument(first, "dtype"))
    return None
