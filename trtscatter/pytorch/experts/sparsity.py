"""Proving how many experts a token can go to: an abstract interpretation that counts nonzero elements."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import torch
from torch import fx

from trtscatter.pytorch.experts.reading import (
    CASTS,
    TRANSPOSES,
    Column,
    GraphReader,
    argument,
    axes_of,
    behind_reshapes,
    is_reshape,
    operands,
    permutation_of,
    shape_of,
    volume,
)
from trtscatter.pytorch.experts.stacking import are_tensors
from trtscatter.pytorch.values.paths import operator_name

# A result is nonzero only where both operands are, or only where either is.
_BOTH = {"and", "bitwise_and", "logical_and", "mul"}
_EITHER = {"or", "bitwise_or", "logical_or", "add", "maximum"}
_REDUCTIONS = {"any", "sum", "amax"}


def most_selected(read: GraphReader, masks: Column) -> float:
    """Return the most of these tensors that are nonzero at any one position."""
    return min(len(masks), _across(read, masks))


def _across(read: GraphReader, nodes: Column) -> float:
    first, name = nodes[0], operator_name(nodes[0])
    if not are_tensors(nodes) or read.is_shared(nodes) or len(set(map(shape_of, nodes))) > 1:
        return math.inf
    picks = [pick for node in nodes if (pick := read.pick(node))]
    if len(picks) == len(nodes):
        sources = {(read.number(pick.source), pick.axis): pick.source for pick in picks}
        choices = [((read.number(pick.source), pick.axis), pick.position) for pick in picks]
        return _summed(choices, lambda key: _along(read, sources[key], key[1]))
    if not name or len({node.target for node in nodes}) > 1:
        return math.inf
    if name == "eq":
        for own, other in ((0, 1), (1, 0)):
            tests = [(read.number(node.args[own]), read.integer(node.args[other])) for node in nodes]
            if all(number is not None for _, number in tests):
                return _summed(tests, lambda _: 1)
        return math.inf
    if name in _BOTH | _EITHER:
        bounds = [_across(read, operands(nodes, side)) for side in (0, 1)]
        return min(bounds) if name in _BOTH else sum(bounds)
    if all(is_reshape(node) or _keeps_zeros(node) for node in nodes):
        return _across(read, operands(nodes))
    if not read.is_shared([(node.args[1:], sorted(node.kwargs.items())) for node in nodes]):
        return math.inf
    if name in TRANSPOSES:
        return _across(read, operands(nodes))
    return _terms(first) * _across(read, operands(nodes)) if name in _REDUCTIONS else math.inf


def _summed(choices: Sequence[tuple[Hashable, Hashable]], bound: Callable[..., float]) -> float:
    """Add up the bounds of the sources from which the rounds choose. Each must choose differently."""
    by_source = defaultdict[Hashable, list[Hashable]](list)
    for source, choice in choices:
        by_source[source].append(choice)
    return sum(
        min(len(made), bound(source)) if len(set(made)) == len(made) else len(made)
        for source, made in by_source.items()
    )


def _along(read: GraphReader, node: fx.Node, axis: int) -> float:
    """Return the most nonzero elements in any one line of the tensor along `axis`."""
    name, shape = operator_name(node), shape_of(node)
    if name == "one_hot":
        return 1 if axis == len(shape) - 1 else math.inf
    if not name or not are_tensors(node.args[:1]):
        return math.inf
    source = node.all_input_nodes[0]
    before = shape_of(source)
    if name in TRANSPOSES:
        return _along(read, source, permutation_of(node)[axis])
    if is_reshape(node):
        lines = [at for at, n in enumerate(before) if (n, volume(before[:at])) == _line(shape, axis)]
        return _along(read, source, lines[0]) if lines else math.inf
    if _keeps_zeros(node):
        return _along(read, source, axis)
    if name in {*_BOTH, *_EITHER, "div"}:
        left, right = (_along_operand(read, each, axis - len(shape)) for each in node.args[:2])
        return left if name == "div" else min(left, right) if name in _BOTH else left + right
    if name == "eq" and are_tensors(node.args[:2]):
        return 1 if _is_one_hot(read, node, axis - len(shape)) else math.inf
    if name in _REDUCTIONS:
        summed = axes_of(node, len(before))
        kept = [at for at in range(len(before)) if at not in summed or argument(node, "keepdim")]
        return _terms(node) * _along(read, source, kept[axis])
    if name == "softmax" and axes_of(node, len(shape)) == [axis]:
        return _scattered(source, axis, -math.inf)
    if name in ("slice", "select", "index_select") and axes_of(node, len(before)) != [axis]:
        shift = name == "select" and axes_of(node, len(before))[0] < axis
        return _along(read, source, axis + shift)
    return _scattered(node, axis, 0)


def _line(shape: Sequence[object], axis: int) -> tuple[object, object]:
    return shape[axis], volume(shape[:axis])


def _along_operand(read: GraphReader, operand: object, from_end: int) -> float:
    """Return `_along` for an operand of an elementwise operator. One that is broadcast fills the line."""
    if not isinstance(operand, fx.Node) or _size_at(operand, from_end) == 1:
        return math.inf
    return _along(read, operand, len(shape_of(operand)) + from_end)


def _size_at(node: fx.Node, from_end: int) -> object:
    return shape_of(node)[from_end] if len(shape_of(node)) >= -from_end else 1


def _is_one_hot(read: GraphReader, equal: fx.Node, from_end: int) -> bool:
    """Return whether each line compares one number with constants that all differ."""
    for index, classes in (equal.all_input_nodes, equal.all_input_nodes[::-1]) * (
        len(equal.all_input_nodes) == 2
    ):
        values = read.integers(classes)
        if values and _size_at(index, from_end) == 1 and len(set(values)) == len(values):
            return True
    return False


def _scattered(node: fx.Node, axis: int, filler: float) -> float:
    """Return how many elements of a line a scatter sets, in a tensor that is otherwise `filler`."""
    if operator_name(node) not in ("scatter", "scatter_add") or axes_of(node, len(shape_of(node))) != [axis]:
        return math.inf
    base = behind_reshapes(node.all_input_nodes[0])
    kind = operator_name(base).removeprefix("new_").removesuffix("_like")
    filled = 0 if kind == "zeros" else argument(base, "fill_value") if kind == "full" else None
    writes = shape_of(argument(node, "index"))[axis]
    return int(writes) if filled == filler and writes.is_Integer else math.inf


def _keeps_zeros(node: fx.Node) -> bool:
    """Return whether the node is elementwise on one tensor, and gives zero where that is zero."""
    name, other = operator_name(node), argument(node, "other")
    if name not in ("ne", "gt", "ge", "eq"):
        return name in CASTS
    if isinstance(other, fx.Node) and other.target is torch.ops.aten.scalar_tensor.default:
        other = other.args[0]
    if not isinstance(other, int | float):
        return False
    return not {"ne": other != 0, "gt": other < 0, "ge": other <= 0, "eq": other == 0}[name]


def _terms(reduction: fx.Node) -> float:
    shape = shape_of(reduction.all_input_nodes[0])
    count = volume([shape[axis] for axis in axes_of(reduction, len(shape))])
    return int(count) if count.is_Integer else math.inf
