"""Dependencies between tensors, followed through subgraphs and local functions."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TypeVar

import onnx_ir as ir

from trtscatter.ir import plugin
from trtscatter.ir.nodes import every_node, fed_inputs, nodes_in, operator, shape_operands, subgraphs
from trtscatter.ir.operators import Trait, having, traits_of

_Item = TypeVar("_Item")
Origins = defaultdict[ir.Value | None, frozenset[str]]


def reachable(
    starts: Iterable[_Item | None], step: Callable[[_Item], Iterable[_Item | None]]
) -> Iterator[_Item]:
    """Yield the starts and everything reachable from them by `step`, each once, depth first."""
    pending, seen = list(starts), set[_Item]()
    while pending:
        if (item := pending.pop()) is not None and item not in seen:
            seen.add(item)
            yield item
            pending += step(item)


class Dataflow:
    def __init__(self, model: ir.Model, *, through_shapes: bool = False) -> None:
        """Prepare to walk `model`. Without `through_shapes`, a walk stops where only a shape is read."""
        self._model, self._through_shapes = model, through_shapes
        self._functions = plugin.users_functions(model)
        self._summaries: dict[tuple[ir.Function, int | None], list[int]] = {}

    @cached_property
    def _owners(self) -> dict[ir.Graph, ir.Node]:
        return {body: node for node in every_node(self._model) for body in subgraphs(node)}

    def upstream(
        self, values: Iterable[ir.Value | None], follows: Callable[[ir.Value], bool] = lambda _: True
    ) -> set[ir.Value]:
        """Return the backward slice: these values and all that they are computed from.

        A value that `follows` rejects is left out, and the walk does not go past it.
        """
        return set(filter(follows, reachable(values, lambda v: self._sources(v) if follows(v) else ())))

    def shape_operands(self, node: ir.Node) -> list[ir.Value]:
        """Return the node's inputs whose values decide a shape, looking into a function that it calls."""
        if node.op_identifier() in self._functions:
            return self._arguments(node, None)
        return shape_operands(node)

    def _sources(self, value: ir.Value) -> Iterator[ir.Value | None]:
        node = value.producer()
        if node is None:
            is_passed = value.is_graph_input() and value.graph is not self._model.graph
            if is_passed and value.graph in self._owners:
                yield from _passed_in(value, self._owners[value.graph])
        elif node.op_identifier() in self._functions:
            yield from self._arguments(node, value.index())
        elif operator(node) in having(Trait.CONTROL_FLOW):
            yield from _passed_out(value, node)
        else:
            skipped = None if self._through_shapes else traits_of(operator(node)).unread_input
            yield from (source for position, source in enumerate(node.inputs) if position != skipped)

    def _arguments(self, call: ir.Node, output: int | None) -> list[ir.Value]:
        """Return the call's arguments that reach this output of its function or, for None, a shape in it."""
        function = self._functions[call.op_identifier()]
        if (function, output) not in self._summaries:
            self._summaries[function, output] = []  # an invalid function may call itself
            if output is None:
                ends = [value for node in nodes_in(function) for value in self.shape_operands(node)]
            else:
                ends = list(function.outputs[output : output + 1])
            found = self.upstream(ends)
            self._summaries[function, output] = [i for i, v in enumerate(function.inputs) if v in found]
        return [v for i, v in enumerate(call.inputs) if v and i in self._summaries[function, output]]


def shape_tensors(model: ir.Model) -> dict[ir.Value, ir.Node]:
    """Map each tensor whose values decide a shape to the first node whose shape depends on it.

    TensorRT computes them on the host.
    """
    flow, found = Dataflow(model), dict[ir.Value, ir.Node]()
    for node in nodes_in(model.graph):
        if operands := flow.shape_operands(node):
            found.update(dict.fromkeys(flow.upstream(operands, lambda value: value not in found), node))
    return found


def _passed_in(value: ir.Value, owner: ir.Node) -> list[ir.Value | None]:
    """Return the sources of a subgraph's input: the owner's operand and, if loop-carried, its next value."""
    body = subgraphs(owner)[0]
    position = list(body.inputs).index(value) if value in body.inputs else len(owner.inputs)
    loop_state = position - (operator(owner) == "Loop")
    is_loop_state = 0 <= loop_state < len(body.inputs) - _scanned(owner)
    return [
        *owner.inputs[position : position + 1],
        *(body.outputs[loop_state : loop_state + 1] if is_loop_state else ()),
    ]


def _scanned(owner: ir.Node) -> int:
    return owner.attributes.get_int("num_scan_inputs", 0)


def _passed_out(value: ir.Value, node: ir.Node) -> list[ir.Value | None]:
    position, is_loop = value.index() or 0, operator(node) == "Loop"
    results = [found for body in subgraphs(node) for found in body.outputs[position + is_loop :][:1]]
    if operator(node) == "If":
        return [*node.inputs, *results]
    # The body may never run, so the result also depends on the initial value and on the trip count.
    start = position + 2 * is_loop
    return [*results, *node.inputs[: 2 * is_loop], *node.inputs[start : start + 1]]


def origins(model: ir.Model, *, through_shapes: bool = False) -> Origins:
    """Map each tensor to the names of the graph inputs whose values reach it.

    With `through_shapes`, an input also counts if only its shape reaches the tensor.
    """
    found: Origins = defaultdict(frozenset, {value: frozenset({n}) for n, value in fed_inputs(model).items()})

    def visit(graph: ir.Graph) -> None:
        for node in graph:
            if node.op_type == "Constant":
                continue
            skipped = None if through_shapes else traits_of(operator(node)).unread_input
            names = frozenset().union(*(found[v] for i, v in enumerate(node.inputs) if i != skipped))
            for body in subgraphs(node):
                found.update(dict.fromkeys(body.inputs, names))
                if operator(node) == "Loop" and body.inputs and node.inputs:
                    found[body.inputs[0]] = found[node.inputs[0]]
                visit(body)
                names = names.union(*(found[value] for value in body.outputs))
            found.update(dict.fromkeys(node.outputs, names))

    visit(model.graph)
    return found
