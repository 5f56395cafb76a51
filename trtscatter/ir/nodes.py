"""Small questions about nodes and graphs."""

from typing import Any

import onnx_ir as ir

from trtscatter.ir.operators import OWN_DOMAIN, Trait, having, is_declared, traits_of

# Part of the name of each node that a rewrite adds, after the name of the user's node. A name is all of a
# node that reaches TensorRT's log and survives other tools, so it is how a fixed file tells its nodes apart.
OWN_MARK = "/trtscatter/"
# In a node's metadata: the PyTorch call that the dynamo exporter made it from.
FX_CALL = "pkg.torch.onnx.fx_node"
# In the metadata of an overwrite that is an exported mean and has no `FX_CALL`: its `include_self`, as text.
MEAN_INCLUDES_SELF = "trtscatter.mean_includes_self"
# In the metadata of a scatter that a rewrite made: it is right only while no index repeats.
ASSUMES_DISTINCT = "trtscatter.assumes_distinct"
# In the metadata of a node while `export` repairs it: it refuses a negative index, or treats a NaN, as the
# PyTorch operator that it was made for.
FOLLOWS_PYTORCH = "trtscatter.follows_pytorch"
_GRAPH_TYPES = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)


def operator(node: ir.Node | None) -> str:
    """Return the op type of a standard operator, or "trtscatter::Sort" and the like for one of our own.

    Return "" for None, and for any node that is not known to be pure: a check, a call or a plugin.
    """
    if node is None:
        return ""
    if node.domain in ("", "ai.onnx"):
        return node.op_type
    name = f"{node.domain}::{node.op_type}"
    return name if node.domain == OWN_DOMAIN and is_declared(name) else ""


def is_from_dynamo(node: ir.Node) -> bool:
    return FX_CALL in node.metadata_props or MEAN_INCLUDES_SELF in node.metadata_props


def follows_pytorch(node: ir.Node) -> bool:
    """Return whether `export` has marked the node. The last node of a rewrite only inherits the mark."""
    return FOLLOWS_PYTORCH in node.metadata_props and not is_own(node)


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    found = node.attributes.get(name)
    return default if found is None or found.value is None else found.value


def constant_tensor(constant: ir.Node) -> ir.TensorProtocol | None:
    """Return the tensor of a Constant, or None if it is malformed, sparse or a function's attribute."""
    attributes = constant.attributes.data
    if "sparse_value" in attributes or len(attributes) != 1 or len(constant.outputs) != 1:
        return None
    if (found := attributes.get("value")) is not None and found.type == ir.AttributeType.TENSOR:
        return found.value  # a fast path: `get_const_tensor` spends most of its time checking a protocol
    return ir.convenience.get_const_tensor(constant.outputs[0])


def permutation(transpose: ir.Node, rank: int) -> list[int]:
    """Return a Transpose's `perm`: for each output axis, the input axis. The default reverses the axes."""
    return list(attribute(transpose, "perm") or range(rank)[::-1])


def operand(node: ir.Node, position: int) -> ir.Value:
    """Return a required input of the node. Raises `LookupError` if it is absent."""
    if (value := node.inputs[position]) is None:
        raise LookupError(f"{label(node)} lacks its input {position}")
    return value


def optional_operand(node: ir.Node, position: int) -> ir.Value | None:
    return node.inputs[position] if position < len(node.inputs) else None


def shape_operands(node: ir.Node) -> list[ir.Value]:
    """Return the node's inputs whose values decide its output shape: TensorRT's shape tensors."""
    positions = traits_of(operator(node)).shape_inputs
    if operator(node) == "Resize" and len(node.inputs) > 2:  # from opset 11, input 1 is `roi`
        positions = positions[1:]
    return [value for at in positions if (value := optional_operand(node, at)) is not None]


def producer_of(value: ir.Value, *operators: str) -> ir.Node | None:
    """Return the value's producer if it is one of these operators, else None."""
    node = value.producer()
    return node if operator(node) in operators else None


def behind(value: ir.Value, *operators: str) -> ir.Value:
    """Follow first inputs back through a chain of these operators, and return the tensor at its start."""
    while (node := producer_of(value, *operators)) is not None and (first := optional_operand(node, 0)):
        value = first
    return value


def nodes_in(graph: ir.Graph | ir.Function) -> list[ir.Node]:
    """Return the nodes of a graph and its subgraphs, in order. It is faster than `Graph.all_nodes`."""
    found = []
    for node in graph:
        found.append(node)
        if node.attributes.data:
            for body in subgraphs(node):
                found += nodes_in(body)
    return found


def nodes_of(model: ir.Model, *operators: str) -> list[ir.Node]:
    """Return the nodes with these operators in the main graph and its subgraphs, in order."""
    wanted = frozenset(operators)
    return [node for node in nodes_in(model.graph) if operator(node) in wanted]


def every_node(model: ir.Model) -> list[ir.Node]:
    """Return all nodes of the main graph, the local functions and their subgraphs."""
    bodies: list[ir.Graph | ir.Function] = [model.graph, *model.functions.values()]
    return [node for body in bodies for node in nodes_in(body)]


def made_values(model: ir.Model) -> list[ir.Value]:
    """Return the outputs of all nodes in the main graph and its subgraphs."""
    return [value for node in nodes_in(model.graph) for value in node.outputs]


def all_values(model: ir.Model) -> list[ir.Value]:
    given = [value for graph in model.graphs() for value in (*graph.inputs, *graph.initializers.values())]
    return given + made_values(model)


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def label(node: ir.Node) -> str:
    """Return the node's name for reports. An unnamed node goes by its operator and first output."""
    return node.name or f"{node.op_type}({node.outputs[0].name if node.outputs else ''})"


def tells_places(node: ir.Node) -> bool:
    """Return whether the node ranks values and can output their positions, so that tie-breaking shows."""
    return operator(node) in having(Trait.SORTS) or (operator(node) == "MaxPool" and len(node.outputs) > 1)


def is_read(node: ir.Node) -> bool:
    return any(map(is_used, node.outputs))


def is_own(node: ir.Node) -> bool:
    """Return whether one of trtscatter's rewrites made the node."""
    return OWN_MARK in (node.name or "")


def origin(node: ir.Node | None) -> str | None:
    """Return the label of the user's node for which a rewrite made this one, or None if none made it."""
    return label(node).partition(OWN_MARK)[0] if node is not None and is_own(node) else None


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    bodies: list[ir.Graph] = []
    for found in node.attributes.data.values():
        if (kind := found.type) in _GRAPH_TYPES and not found.is_ref():
            bodies += [found.as_graph()] if kind == ir.AttributeType.GRAPH else found.as_graphs()
    return bodies


def with_inner_nodes(node: ir.Node) -> list[ir.Node]:
    """Return the node and all nodes of its subgraphs."""
    return [node, *(inner for body in subgraphs(node) for inner in nodes_in(body))]


def operands(node: ir.Node | None) -> list[ir.Value]:
    """Return the inputs of the node and of all nodes in its subgraphs, which covers captured values."""
    users = with_inner_nodes(node) if node else []
    return [value for user in users for value in user.inputs if value is not None]


def opset(model: ir.Model) -> int:
    return model.opset_imports.get("", model.opset_imports.get("ai.onnx", 1))


def fed_inputs(model: ir.Model) -> dict[str, ir.Value]:
    """Return the inputs that a caller feeds, by name. TensorRT makes one with an initializer a constant."""
    return {value.name or "": value for value in model.graph.inputs if value.const_value is None}
