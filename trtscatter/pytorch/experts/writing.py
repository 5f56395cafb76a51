"""Adding nodes to a traced graph. It is past its decompositions, so each operator needs a translation."""

import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import fx
from torch._guards import detect_fake_mode

from trtscatter.pytorch.experts.reading import GraphReader, require, shape_of
from trtscatter.pytorch.sizes.integers import call_before

aten = torch.ops.aten


class GraphWriter:
    """Writes before its anchor. The anchor only moves forward, and `read` knows the nodes up to it."""

    def __init__(self, program: Any, graph: fx.Graph) -> None:
        self.read = GraphReader(program)
        self._mode: Any = detect_fake_mode([x.meta.get("val") for x in graph.find_nodes(op="placeholder")])
        self._unvisited = iter(list(graph.nodes))
        # The first tensor that has each symbolic size, and on which axis.
        self._sizes: dict[Any, tuple[fx.Node, int]] = {}

    def move_to(self, anchor: fx.Node) -> None:
        self._anchor = anchor
        while (node := next(self._unvisited)) is not anchor:
            self._visit(node)
        self.read.visit(anchor)

    def call(self, target: Callable[..., Any], *args: Any, **kwargs: Any) -> fx.Node:
        given, named = fx.node.map_arg((args, kwargs), lambda node: node.meta["val"])
        # Tests of sizes inside an operator only choose a memory layout here.
        with self._mode, self._mode.shape_env.suppress_guards() if self._mode.shape_env else nullcontext():
            node = call_before(self._anchor, target, *args, like=target(*given, **named))
        node.kwargs = kwargs
        self._visit(node)
        return node

    def size(self, size: Any) -> Any:
        """Return a sympy size as an int or a node."""
        if isinstance(size, int) or size.is_Integer:
            return int(size)
        require(size in self._sizes)
        return self.call(aten.sym_size.int, *self._sizes[size])

    def reshape(self, node: fx.Node, shape: Sequence[Any]) -> fx.Node:
        is_same = shape_of(node) == tuple(shape)
        return node if is_same else self.call(aten.reshape.default, node, [*map(self.size, shape)])

    def expand(self, node: fx.Node, shape: Sequence[Any]) -> fx.Node:
        is_same = shape_of(node) == tuple(shape)
        return node if is_same else self.call(aten.expand.default, node, [*map(self.size, shape)])

    def permute(self, node: fx.Node, order: Sequence[int]) -> fx.Node:
        return node if list(order) == sorted(order) else self.call(aten.permute.default, node, list(order))

    def with_rank(self, node: fx.Node, rank: int) -> fx.Node:
        """Add axes of 1 at the end."""
        return self.reshape(node, [*shape_of(node), *[1] * (rank - len(shape_of(node)))])

    def cast(self, node: fx.Node, dtype: Any) -> fx.Node:
        return (
            node if node.meta["val"].dtype == dtype else self.call(aten._to_copy.default, node, dtype=dtype)
        )

    def arange(self, length: Any) -> fx.Node:
        return self.call(aten.arange.default, self.size(length), device=self._device)

    def integers(self, values: Sequence[int]) -> fx.Node:
        if list(values) == list(range(len(values))):
            return self.arange(len(values))
        options = {"dtype": torch.int64, "device": self._device}
        return self.call(aten.cat.default, [self.call(aten.full.default, [1], x, **options) for x in values])

    def kept(self, is_kept: fx.Node, node: fx.Node) -> fx.Node:
        """Return the tensor with zeros where `is_kept`, a mask of its first axes, is false."""
        zero = self.call(aten.scalar_tensor.default, 0, dtype=node.meta["val"].dtype, device=self._device)
        return self.call(aten.where.self, self.with_rank(is_kept, len(shape_of(node))), node, zero)

    def result(self, node: fx.Node, position: int) -> fx.Node:
        return self.call(operator.getitem, node, position)

    @property
    def _device(self) -> Any:
        return self._anchor.meta["val"].device

    def _visit(self, node: fx.Node) -> None:
        self.read.visit(node)
        for axis, size in enumerate(shape_of(node) if torch.is_tensor(node.meta.get("val")) else ()):
            self._sizes.setdefault(size, (node, axis))
