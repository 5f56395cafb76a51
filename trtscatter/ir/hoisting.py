"""Bringing tensors out of the bodies of If, Loop and Scan, into the main graph."""

import itertools
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from trtscatter.ir.editing import take_over
from trtscatter.ir.nodes import OWN_MARK, all_values, nodes_in, subgraphs


class _Part(NamedTuple):
    first: int
    length: int
    value: ir.Value


def owners(model: ir.Model) -> dict[ir.Graph, ir.Node]:
    """Map each subgraph to the node that holds it, outer subgraphs first."""
    return {body: node for node in nodes_in(model.graph) for body in subgraphs(node)}


def enclosing(node: ir.Node, held_by: Mapping[ir.Graph, ir.Node]) -> list[tuple[ir.Node, ir.Graph]]:
    """Return the (control-flow node, subgraph) pairs that enclose the node, innermost first."""
    if node.graph is None or node.graph not in held_by:
        return []
    return [(held_by[node.graph], node.graph), *enclosing(held_by[node.graph], held_by)]


def held(value: ir.Value, name: str) -> ir.Value:
    """Append an Identity of the value to its graph, so that dead code removal keeps the value."""
    assert value.graph is not None
    copy = ir.node("Identity", [value], name=name, outputs=[ir.Value(name=name, type=value.type)])
    value.graph.append(copy)
    return copy.outputs[0]


def hoist(
    model: ir.Model, values: Sequence[ir.Value], name: str, dtype: ir.DataType, *, summed: bool
) -> None:
    """Combine the values as `hoisted` does, and add the result as the graph output `name`."""
    whole = hoisted(model, values, name, dtype, summed=summed)
    whole.name = name
    model.graph.outputs.append(whole)


def hoisted(
    model: ir.Model, values: Sequence[ir.Value], name: str, dtype: ir.DataType, *, summed: bool
) -> ir.Value:
    """Concatenate 1-D values from any of the model's graphs into one 1-D tensor of the main graph.

    Give the values in node order. With `summed`, each has one element, and the result holds its sum over all
    runs of its graph. Otherwise the result holds the values of all runs, one after another. Loop outputs
    change position, so their facts go stale.
    """
    hoister = _Hoister(name, dtype, summed, taken={value.name for value in all_values(model)})
    parts: dict[ir.Graph | None, list[_Part]] = defaultdict(list)
    for position, value in enumerate(values):
        parts[value.graph].append(_Part(position, 1, value))
    for body, owner in reversed(owners(model).items()):
        if parts[body]:
            inner = hoister.joined(body, parts[body])
            leave = hoister.out_of_branch if owner.op_type == "If" else hoister.out_of_loop
            parts[owner.graph].append(inner._replace(value=leave(owner, body, inner)))
    return hoister.joined(model.graph, parts[model.graph]).value


class _Hoister:
    def __init__(self, stem: str, dtype: ir.DataType, summed: bool, taken: Container[str | None]) -> None:
        names = (f"{stem}{OWN_MARK}{serial}" for serial in itertools.count())
        self._names = (name for name in names if name not in taken)
        self._dtype, self._summed = dtype, summed

    def joined(self, graph: ir.Graph, parts: list[_Part]) -> _Part:
        parts = sorted(parts, key=lambda part: part.first)
        length = sum(part.length for part in parts)
        node = self._node("Concat", [p.value for p in parts], length, axis=0) if parts else self._nothing(0)
        graph.append(node)
        return _Part(parts[0].first if parts else 0, length, node.outputs[0])

    def out_of_branch(self, node: ir.Node, branch: ir.Graph, part: _Part) -> ir.Value:
        for body in subgraphs(node):
            if body is not branch:
                body.append(self._nothing(part.length))
            body.outputs.append(part.value if body is branch else body[-1].outputs[0])
        node.resize_outputs(len(node.outputs) + 1)
        return self._declared(node.outputs[-1], part.length)

    def out_of_loop(self, node: ir.Node, body: ir.Graph, part: _Part) -> ir.Value:
        """Accumulate `part` in a new first loop-carried value, and return the node's output for it.

        In a Loop, the counter and the condition come before the carried values.
        """
        assert node.graph is not None
        at_input, at_output = (2, 1) if node.op_type == "Loop" else (0, 0)
        node.graph.insert_before(node, start := self._nothing(part.length))
        inputs = [*node.inputs, *[None] * (at_input - len(node.inputs))]
        inputs.insert(at_input, start.outputs[0])
        node.resize_inputs(len(inputs))
        for position, value in enumerate(inputs):
            node.replace_input_with(position, value)

        body.inputs.insert(at_input, so_far := self._declared(ir.Value(), part.length))
        op_type, attributes = ("Add", {}) if self._summed else ("Concat", {"axis": 0})
        body.append(total := self._node(op_type, [so_far, part.value], part.length, **attributes))
        body.outputs.insert(at_output, total.outputs[0])

        node.resize_outputs(len(node.outputs) + 1)
        for old, new in reversed(list(itertools.pairwise(node.outputs))):
            take_over(old, new)
        return self._declared(node.outputs[0], part.length)

    def _nothing(self, length: int) -> ir.Node:
        zeros = np.zeros(length if self._summed else 0, self._dtype.numpy())
        return self._node("Constant", [], length, value=ir.tensor(zeros))

    def _node(self, op_type: str, inputs: list[ir.Value], length: int, **attributes: Any) -> ir.Node:
        output = self._declared(ir.Value(), length)
        return ir.node(op_type, inputs, attributes, outputs=[output], name=output.name)

    def _declared(self, value: ir.Value, length: int) -> ir.Value:
        value.name, value.type = next(self._names), ir.TensorType(self._dtype)
        value.shape, value.doc_string = ir.Shape([length if self._summed else None]), None
        value.metadata_props.clear()
        return value
