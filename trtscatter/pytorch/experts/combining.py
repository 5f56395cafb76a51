"""The scatter with which a round adds or writes its rows to the result, and its merged form."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import fx

from trtscatter.pytorch.experts.merging import RowMerger, row_axis
from trtscatter.pytorch.experts.reading import (
    GraphReader,
    argument,
    behind_reshapes,
    is_reshape,
    require,
    shape_of,
    volume,
)
from trtscatter.pytorch.experts.routing import Routing
from trtscatter.pytorch.values.paths import operator_name

aten = torch.ops.aten


@dataclass(frozen=True)
class RoundScatter:
    """`before[indices] += rows`, or the like, on the first axes."""

    node: fx.Node
    before: fx.Node
    indices: tuple[fx.Node, ...]
    rows: fx.Node
    # "update" is Python's `x[i] += y`: of the rows that one round sends to a place, only the last is added.
    kind: Literal["add", "update", "write"]

    @staticmethod
    def of(node: fx.Node, read: GraphReader | None = None) -> "RoundScatter | None":
        """Read a node as such a scatter. Without `read`, an update is taken for a write."""
        name = operator_name(node)
        if name not in ("index_add", "index_copy", "scatter_add", "index_put"):
            return None
        before = node.all_input_nodes[0]
        if name == "index_put":
            indices, rows = tuple(argument(node, "indices")), argument(node, "values")
            if None in indices:
                return None
            if argument(node, "accumulate"):
                return RoundScatter(node, before, indices, rows, "add")
            added = read and _added_to(read, behind_reshapes(rows), before, indices)
            return RoundScatter(node, before, indices, added or rows, "update" if added else "write")
        index, rows = argument(node, "index"), argument(node, "src") or argument(node, "source")
        if argument(node, "dim") not in (0, -len(shape_of(node))) or argument(node, "alpha") not in (None, 1):
            return None
        if name == "scatter_add":
            if shape_of(index) != shape_of(rows):
                return None
            index = index.all_input_nodes[0] if operator_name(index) in ("expand", "repeat") else index
            while len(shape_of(index)) > 1 and is_reshape(index):
                index = index.all_input_nodes[0]
        return RoundScatter(node, before, (index,), rows, "write" if name == "index_copy" else "add")


def _added_to(read: GraphReader, total: fx.Node, before: fx.Node, indices: Sequence[Any]) -> fx.Node | None:
    """Return `rows` if `total` is `before[indices] + rows`."""
    if total.target is aten.add.Tensor and not total.kwargs and len(terms := total.all_input_nodes) == 2:
        for old, rows in (terms, terms[::-1]):
            if old.target is aten.index.Tensor and read.is_shared([old.args, (before, indices)]):
                return rows
    return None


def combined(routing: Routing, merger: RowMerger, scatters: Sequence[RoundScatter]) -> fx.Node:
    """Return the result after all rounds. It takes no scatter if the indices are the masks' coordinates."""
    w, before, kind = routing.w, scatters[0].before, scatters[0].kind
    require(len({(each.kind, len(each.indices), shape_of(each.node)) for each in scatters}) == 1)
    column, shape = tuple(each.rows for each in scatters), shape_of(before)
    require(row_axis(column) == 0 and column[0].meta["val"].dtype == before.meta["val"].dtype)
    rows, indices = merger.rows(column), list(zip(*(each.indices for each in scatters), strict=True))
    require(all(len(shape_of(x[0])) == 1 or x[0].meta["val"].dtype == torch.bool for x in indices))
    found = [routing.axes_in(each) for each in indices]
    axes = [1 + axis for each in found for axis in each or ()]
    places, rest = [routing.grid[axis] for axis in axes], shape_of(rows)[1:]
    if None in found or len(set(axes)) < len(axes) or (*places, *rest) != shape:
        merged = [each for index in indices for each in merger.index(index)]
        require(kind == "add" and rest == shape[len(merged) :])
        return w.call(aten.index_put.default, before, merged, w.kept(routing.is_routed, rows), True)

    # The slots that go to one place are moved to the first axes.
    order = [*(axis for axis in range(len(routing.grid)) if axis not in axes), *axes]
    slots = list(range(len(order) - len(axes)))
    groups = w.permute(w.reshape(routing.groups, routing.grid), order)
    is_kept = w.call(aten.lt.Scalar, groups, routing.rounds)
    if kind == "write" or (kind == "update" and len(slots) > 1):
        is_kept = _without_overwritten(routing, groups, is_kept, len(slots), kind == "write")
    rows = w.reshape(rows, [*routing.grid, *rest])
    rows = w.kept(is_kept, w.permute(rows, [*order, *range(len(order), len(order) + len(rest))]))
    total = w.cast(w.call(aten.sum.dim_IntList, rows, slots), before.meta["val"].dtype)
    if kind != "write":
        return w.call(aten.add.Tensor, before, total)
    is_written = w.call(
        aten.any.dim, w.reshape(is_kept, [volume(shape_of(groups)[: len(slots)]), *places]), 0
    )
    return w.call(aten.where.self, w.with_rank(is_written, len(shape)), total, before)


def _without_overwritten(
    routing: Routing, groups: fx.Node, is_kept: fx.Node, slot_axes: int, by_any_round: bool
) -> fx.Node:
    """Clear each slot whose place a later row writes too: one of its round or, with `by_any_round`, any."""
    w, shape = routing.w, shape_of(groups)
    positions, places = volume(shape[1:slot_axes]), shape[slot_axes:]
    require(positions.is_Integer)
    if (count := shape[0] * positions) == 1:
        return is_kept
    within = w.with_rank(w.reshape(w.arange(positions), shape[1:slot_axes]), len(shape) - 1)
    times = w.call(aten.add.Tensor, w.call(aten.mul.Tensor, groups, w.integers([int(positions)])), within)

    def own(x: fx.Node) -> fx.Node:
        return w.reshape(x, [count, 1, *places])

    def other(x: fx.Node) -> fx.Node:
        return w.reshape(x, [1, count, *places])

    is_rival = other(is_kept) if by_any_round else w.call(aten.eq.Tensor, own(groups), other(groups))
    is_later = w.call(aten.logical_and.default, w.call(aten.gt.Tensor, other(times), own(times)), is_rival)
    is_last = w.call(aten.logical_not.default, w.call(aten.any.dim, is_later, 1))
    return w.call(aten.logical_and.default, is_kept, w.reshape(is_last, shape))
