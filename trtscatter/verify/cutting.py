"""Extract the subgraph that lies between named tensors of a model's main graph."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import onnx_ir as ir

from trtscatter.analysis.fact import Fact
from trtscatter.ir.dataflow import reachable
from trtscatter.ir.hoisting import owners
from trtscatter.ir.nodes import OWN_MARK, fed_inputs, operands
from trtscatter.runtime.cpu import Arrays, Runner, cpu_runner


def upstream(
    starts: Iterable[ir.Value], passes: Callable[[ir.Value], bool] = lambda _: True
) -> set[ir.Value]:
    """Return the tensors and all that they are computed from.

    The search does not continue past a source for which `passes` is false.
    """
    first = set(starts)
    return set(reachable(first, lambda v: operands(v.producer()) if v in first or passes(v) else ()))


def downstream(model: ir.Model, nodes: Iterable[ir.Node]) -> set[ir.Value]:
    """Return every tensor that depends on the nodes, including their own outputs.

    A node inside an If or Loop body counts as reaching each output of the enclosing node.
    """
    held_by = owners(model)
    seen = reachable(nodes, lambda node: [*node.successors(), held_by.get(node.graph or model.graph)])
    return {value for node in seen for value in node.outputs}


def named_values(graph: ir.Graph) -> dict[str, ir.Value]:
    values = [*graph.inputs, *graph.initializers.values(), *(v for node in graph for v in node.outputs)]
    return {value.name: value for value in values if value.name}


def node_maker(graph: ir.Graph | None, stem: str, before: ir.Node | None = None) -> Callable[..., ir.Value]:
    """Return a function that adds a single-output node to the graph, at the end or ahead of `before`.

    Unlike a `Builder`, it needs no analysis results.
    """
    serial = itertools.count()

    def add(op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        assert graph is not None
        name = f"{stem}_{next(serial)}"
        node = ir.node(op_type, inputs, attributes, outputs=[ir.Value(name=name)], name=name)
        graph.append(node) if before is None else graph.insert_before(before, node)
        return node.outputs[0]

    return add


def entry_name(name: str) -> str:
    """Return the name under which a tensor is fed to a cut model.

    It differs from the tensor's own name because a tensor may both leave one region and enter the next.
    """
    return f"{name}{OWN_MARK}given"


def cut(model: ir.Model, entries: Mapping[str, Fact], exits: Mapping[str, Fact]) -> ir.Model:
    """Return a copy of the model that computes only `exits`, and is fed `entries` instead of computing them.

    Entries are fed under their `entry_name`. Entries and inputs that the copy does not read are dropped.
    """
    model = model.clone()
    graph, values = model.graph, named_values(model.graph)
    graph.outputs.clear()
    for name in filter(values.__contains__, entries):
        fact, given = entries[name], ir.Value(name=entry_name(name))
        given.dtype, given.shape = fact.dtype, None if fact.rank is None else ir.Shape([None] * fact.rank)  # type: ignore[assignment]
        values[name].replace_all_uses_with(given)
        graph.inputs.append(given)
    for name, fact in exits.items():
        if values[name].producer() is not None and fact.dtype is not None:
            values[name].type, values[name].shape = ir.TensorType(fact.dtype), None
        graph.outputs.append(values[name])
    needed = upstream(graph.outputs)
    needed |= {result for body in model.graphs() for result in body.outputs}
    graph.remove([node for node in graph if needed.isdisjoint(node.outputs)])
    for value in [value for value in graph.inputs if value not in needed]:
        graph.inputs.remove(value)
    for name in [name for name, value in graph.initializers.items() if value not in needed]:
        del graph.initializers[name]
    return model


class Piece:
    """A runnable model from `cut`, which picks the inputs that it needs from a larger set of arrays."""

    def __init__(self, model: ir.Model) -> None:
        self.model, self.inputs = model, fed_inputs(model).keys()

    def feeds(self, arrays: Arrays) -> Arrays:
        return {name: arrays[name] for name in self.inputs}

    def __call__(self, arrays: Arrays) -> Arrays:
        return self._run(self.feeds(arrays))

    @cached_property
    def _run(self) -> Runner:
        return cpu_runner(self.model)
