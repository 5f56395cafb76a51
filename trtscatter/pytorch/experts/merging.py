"""Running a loop's body once, on the rows of all rounds. Each operator must treat its rows one by one."""

import operator
from typing import Any

import torch
from torch import fx

from trtscatter.pytorch.experts.reading import (
    TRANSPOSES,
    Column,
    UnlikeRoundsError,
    argument,
    axes_of,
    is_pointwise,
    is_reshape,
    operands,
    require,
    shape_of,
    volume,
)
from trtscatter.pytorch.experts.routing import Routing
from trtscatter.pytorch.experts.stacking import are_tensors, merged_call, stacked
from trtscatter.pytorch.substitutes.grouped_products import grouped_matmul
from trtscatter.pytorch.values.paths import operator_name

aten = torch.ops.aten

# Operators that mix elements only along their `dim`.
_ALONG_AXES = {
    *("slice", "select", "split", "split_with_sizes", "chunk", "unbind", "cat", "stack", "glu", "gather"),
    *("sum", "mean", "amax", "amin", "max", "min", "any", "all", "var", "logsumexp", "linalg_vector_norm"),
    *("softmax", "log_softmax", "cumsum", "argmax", "topk"),
}
# The names of each product's rows, matrix and bias.
_PRODUCTS = {
    "linear": ("input", "weight", "bias"),
    "mm": ("self", "mat2", ""),
    "matmul": ("self", "other", ""),
    "addmm": ("mat1", "mat2", "self"),
}
_NORMS = {"layer_norm", "native_layer_norm", "rms_norm"}


def row_axis(column: Any) -> int | None:
    """Return the axis on which each round has its own number of rows, or None if all have one shape."""
    require(all(isinstance(each, fx.Node) for each in column))
    shapes = list(map(shape_of, column))
    require(len(set(map(len, shapes))) == 1)
    axes = [axis for axis, sizes in enumerate(zip(*shapes, strict=True)) if len(set(sizes)) > 1]
    require(len(axes) <= 1 and all(shape[axis].is_Symbol for shape in shapes for axis in axes))
    return axes[0] if axes else None


class RowMerger:
    def __init__(self, routing: Routing) -> None:
        self._routing, self._w = routing, routing.w
        self._merged: dict[Column, fx.Node] = {}

    @property
    def lengths(self) -> dict[Any, int]:
        """The round of each symbol that has been found to be a round's number of rows."""
        found = ((nodes, row_axis(nodes) or 0) for nodes in self._merged)
        return {shape_of(node)[axis]: at for nodes, axis in found for at, node in enumerate(nodes)}

    def rows(self, nodes: Column) -> fx.Node:
        """Return the rows of all rounds, on the axis on which each round has its own."""
        if nodes not in self._merged:
            if (axis := row_axis(nodes)) is None or len({node.target for node in nodes}) > 1:
                raise UnlikeRoundsError
            shape = list(shape_of(nodes[0]))
            shape[axis] = self._routing.length
            start = self._routing.start(nodes)
            merged = self._computed(nodes, axis, shape) if start is None else self._w.reshape(start, shape)
            kinds = {getattr(each.meta["val"], "dtype", None) for each in (*nodes, merged)}
            require(list(shape_of(merged)) == shape and len(kinds) == 1)
            self._merged[nodes] = merged
        return self._merged[nodes]

    def index(self, column: Column) -> list[fx.Node]:
        """Return a merged index, as one tensor for each axis. It is 0 for a row that belongs to no round."""
        is_mask_or_list = row_axis(column) is None or len(shape_of(column[0])) == 1
        if is_mask_or_list and (coordinates := self._routing.indices(column)) is not None:
            return coordinates
        require(row_axis(column) == 0 and column[0].meta["val"].dtype != torch.bool)
        return [self._w.kept(self._routing.is_routed, self.rows(column))]

    def _computed(self, nodes: Column, axis: int, shape: list[Any]) -> fx.Node:
        w, first, name = self._w, nodes[0], operator_name(nodes[0])
        if name in ("index", "index_select", "embedding"):
            return self._gathered(nodes)
        if name in _PRODUCTS:
            return self._product(nodes, axis, shape)
        if is_pointwise(first):
            return merged_call(w, nodes, lambda column: self._broadcast(column, axis, len(shape)))
        if first.target is operator.getitem or name in TRANSPOSES:
            return merged_call(w, nodes, self.rows)
        require(first.all_input_nodes)
        sources = tuple(node.all_input_nodes[0] for node in nodes)
        if (before := row_axis(sources)) is None:
            raise UnlikeRoundsError
        rank = len(shape_of(sources[0]))
        if all(map(is_reshape, nodes)):
            require(volume(shape_of(sources[0])[:before]) == volume(shape[:axis]))
            return w.reshape(self.rows(sources), shape)
        if name == "expand":
            return w.expand(self.rows(sources), shape)
        if name in _NORMS:
            require(before < rank - len(argument(first, "normalized_shape")))
            return self._normalised(nodes, axis)
        require(name in _ALONG_AXES and before not in axes_of(first, rank + (name == "stack")))
        if not w.read.is_shared([node.args[1:] for node in nodes]) and name in ("select", "slice"):
            return w.reshape(self._own_column(nodes), shape)
        return merged_call(w, nodes, self.rows)

    def _for_each_row(self, column: Column) -> fx.Node:
        """Return each row's tensor, of one that differs between the rounds but has no rows."""
        return self._w.call(
            aten.index_select.default, stacked(self._w, column), 0, self._routing.nearest_groups
        )

    def _broadcast(self, column: Any, axis: int, rank: int) -> fx.Node:
        """Merge an operand of an elementwise operator, whose result has this rank and its rows on `axis`."""
        if self._w.read.is_shared(column):
            shared: fx.Node = column[0]
            return shared
        require(are_tensors(column))
        if row_axis(column) is not None:
            return self.rows(column)
        shape = [*[1] * (rank - len(shape_of(column[0]))), *shape_of(column[0])]
        require(volume(shape[: axis + 1]) == 1)
        shape[axis] = self._routing.length
        return self._w.reshape(self._for_each_row(column), shape)

    def _own_column(self, nodes: Column) -> fx.Node:
        """Merge `rows[:, e]`."""
        w, picks = self._w, [pick for node in nodes if (pick := self._w.read.pick(node))]
        require(len(picks) == len(nodes) and all(len(shape_of(p.source)) == 2 and p.axis == 1 for p in picks))
        positions = w.integers([pick.position for pick in picks])
        index = w.call(aten.index_select.default, positions, 0, self._routing.nearest_groups)
        return w.call(aten.gather.default, self.rows(operands(nodes)), 1, w.with_rank(index, 2))

    def _gathered(self, nodes: Column) -> fx.Node:
        w, name = self._w, operator_name(nodes[0])
        lists = [
            argument(node, "indices")
            if name == "index"
            else [*[None] * axes_of(node, len(shape_of(node)))[0], node.args[2]]
            if name == "index_select"
            else [node.args[1]]
            for node in nodes
        ]
        require(len(set(map(len, lists))) == 1)
        indices: list[Any] = []
        for column in zip(*lists, strict=True):
            is_shared = w.read.is_shared(column)
            require(is_shared or are_tensors(column))
            indices += [column[0]] if is_shared else self.index(column)
        if w.read.is_shared(data := operands(nodes)):
            source = data[0]
        else:
            require(all(each is not None and len(shape_of(each)) == 1 for each in indices))
            source, indices = stacked(w, data), [self._routing.nearest_groups, *indices]
        return w.call(aten.index.Tensor, source, indices)

    def _product(self, nodes: Column, axis: int, shape: list[Any]) -> fx.Node:
        w, name = self._w, operator_name(nodes[0])
        rows, matrices, biases = (tuple(argument(node, each) for node in nodes) for each in _PRODUCTS[name])
        require(all(argument(node, scale) in (None, 1) for node in nodes for scale in ("alpha", "beta")))
        require(row_axis(matrices) is None and len(shape_of(matrices[0])) == 2 and axis < len(shape) - 1)
        if w.read.is_shared(matrices):
            matrix = w.permute(matrices[0], [1, 0]) if name == "linear" else matrices[0]
            product = w.call(aten.matmul.default, self.rows(rows), matrix)
        else:
            require(volume([*shape[:axis], *shape[axis + 1 : -1]]) == 1)
            flat = w.reshape(self.rows(rows), [self._routing.length, shape_of(rows[0])[-1]])
            table, groups = self._distinct(matrices)
            table = w.permute(table, [0, 2, 1]) if name == "linear" else table
            product = w.reshape(w.call(grouped_matmul, flat, table, groups), shape)
        return self._affine(product, aten.add.Tensor, biases, axis)

    def _distinct(self, matrices: Column) -> tuple[fx.Node, fx.Node]:
        """Return the distinct matrices, and which is each row's. Nested loops visit an expert repeatedly."""
        w, groups = self._w, self._routing.groups
        distinct = {w.read.number(each): each for each in matrices}
        if len(distinct) < len(matrices):
            places = [*(list(distinct).index(w.read.number(each)) for each in matrices), len(distinct)]
            groups = w.call(aten.index_select.default, w.integers(places), 0, groups)
        return stacked(w, tuple(distinct.values())), groups

    def _normalised(self, nodes: Column, axis: int) -> fx.Node:
        w, first = self._w, nodes[0]
        scales, biases = (tuple(argument(node, each) for node in nodes) for each in ("weight", "bias"))
        if w.read.is_shared(scales) and w.read.is_shared(biases):
            return merged_call(w, nodes, self.rows)
        require(operator_name(first) != "native_layer_norm")
        require(w.read.is_shared([(argument(x, "normalized_shape"), argument(x, "eps")) for x in nodes]))
        options = {"eps": argument(first, "eps")}
        plain = w.call(first.target, self.rows(operands(nodes)), first.args[1], **options)
        return self._affine(self._affine(plain, aten.mul.Tensor, scales, axis), aten.add.Tensor, biases, axis)

    def _affine(self, merged: fx.Node, target: Any, column: Any, axis: int) -> fx.Node:
        if not any(column):
            return merged
        return self._w.call(target, merged, self._broadcast(column, axis, len(shape_of(merged))))
