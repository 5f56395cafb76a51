"""Which of the model's inputs a tensor depends on."""

from collections import defaultdict

import onnx_ir as ir

from trtscatter.ir.nodes import fed_inputs, operator, subgraphs
from trtscatter.ir.operators import traits_of

Origins = defaultdict[ir.Value | None, frozenset[str]]


def origins(model: ir.Model, *, through_shapes: bool = False) -> Origins:
    """The inputs whose values reach each tensor; with `through_shapes`, also those whose shapes do."""
    found: Origins = defaultdict(frozenset, {value: frozenset({n}) for n, value in fed_inputs(model).items()})

    def visit(graph: ir.Graph) -> None:
        for node in graph:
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
