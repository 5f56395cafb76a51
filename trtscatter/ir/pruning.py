"""Cutting a model down to what one output needs, inside If and Loop too."""

import onnx_ir as ir

from trtscatter.ir.dataflow import reachable
from trtscatter.ir.hoisting import owners
from trtscatter.ir.nodes import OWN_MARK, nodes_in, operator, subgraphs


def keep_only(model: ir.Model, output: ir.Value) -> None:
    """Make `output` the model's only output, and remove all nodes and weights that it does not need.

    The inputs stay. An unneeded output of an If or Loop becomes a zero, so that no position shifts.
    """
    model.graph.outputs.clear()
    model.graph.outputs.append(output)
    needed = _needed(model, output)
    for graph in list(model.graphs()):
        graph.remove([node for node in graph if needed.isdisjoint(node.outputs)])
        for name, value in list(graph.initializers.items()):
            if value not in needed and not value.is_graph_input():
                del graph.initializers[name]
    for serial, node in enumerate(nodes_in(model.graph)):
        for position, value in enumerate(node.outputs):
            if operator(node) in ("If", "Loop") and value not in needed:
                _blank(node, position, f"unused{OWN_MARK}{serial}_{position}")


def _needed(model: ir.Model, output: ir.Value) -> set[ir.Value]:
    loop_state = {
        received: result
        for body, node in owners(model).items()
        if operator(node) == "Loop"
        for received, result in zip(body.inputs[2:], node.outputs, strict=False)
    }

    def sources(value: ir.Value) -> list[ir.Value | None]:
        if (node := value.producer()) is None:
            return [loop_state.get(value)]
        at, bodies = value.index() or 0, list(subgraphs(node))
        if operator(node) == "Loop":
            results = bodies[0].outputs
            return [*node.inputs[:2], *node.inputs[at + 2 : at + 3], results[0], results[at + 1]]
        chosen = slice(at, at + 1) if operator(node) == "If" else slice(None)
        return [*node.inputs, *(result for body in bodies for result in body.outputs[chosen])]

    return set(reachable([output], sources))


def _blank(node: ir.Node, position: int, name: str) -> None:
    assert node.graph is not None
    is_loop = node.op_type == "Loop"
    node.outputs[position].type = node.outputs[position].shape = None
    for number, body in enumerate(subgraphs(node)):
        body.append(zero := _zero(f"{name}_{number}"))
        body.outputs[position + is_loop] = zero.outputs[0]
        if is_loop and position + 2 < len(node.inputs):
            node.graph.insert_before(node, start := _zero(f"{name}_start"))
            node.replace_input_with(position + 2, start.outputs[0])
            received = body.inputs[position + 2]
            received.type, received.shape = start.outputs[0].type, start.outputs[0].shape


def _zero(name: str) -> ir.Node:
    value = ir.Value(name=name, type=ir.TensorType(ir.DataType.FLOAT), shape=ir.Shape([]))
    return ir.node("Constant", [], {"value": ir.tensor(0, ir.DataType.FLOAT)}, outputs=[value], name=name)
