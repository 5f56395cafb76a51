"""What the analysis needs of any model. Looser than ONNX's checker, since TensorRT is too."""

import onnx_ir as ir

from trtscatter.graph.fact import MAX_CONSTANT
from trtscatter.graph.nodes import fed_inputs, label, operator, subgraphs

_BODIES = {"If": {"then_branch", "else_branch"}, "Loop": {"body"}, "Scan": {"body"}}
_CONSTANT_VALUES = {"value", "sparse_value"} | {
    f"value_{kind}{plural}" for kind in ("float", "int", "string") for plural in ("", "s")
}


def find_flaw(model: ir.Model) -> str | None:
    """Why the model is invalid. Nodes that are merely out of order are sorted: tools leave them so."""
    if _undefined_value(model.graph, set()) is not None:
        try:
            model.graph.sort()
        except ValueError:
            return "its graph has a cycle"
        if (missing := _undefined_value(model.graph, set())) is not None:
            return f"nothing produces the tensor {missing.name!r}"
    for name, value in fed_inputs(model).items():
        if not value.dtype:
            return f"its input {name!r} has no element type"
    for graph in model.graphs():
        for value in graph.initializers.values():
            if not _is_readable(value.const_value):
                return f"the data of {value.name!r} does not match its shape and type"
    flaws = (f"node {label(node)!r} {flaw}" for node in model.graph.all_nodes() if (flaw := _node_flaw(node)))
    return next(flaws, None)


def _undefined_value(graph: ir.Graph, defined: set[ir.Value | None]) -> ir.Value | None:
    defined.update([None, *graph.inputs, *graph.initializers.values()])
    for node in graph:
        for value in [*node.inputs, *(_undefined_value(body, defined) for body in subgraphs(node))]:
            if value not in defined:
                return value
        defined.update(node.outputs)
    return next((value for value in graph.outputs if value not in defined), None)


def _node_flaw(node: ir.Node) -> str | None:
    op_type = operator(node)
    if op_type and not node.outputs:
        return "has no output"
    if op_type in _BODIES:
        graphs = {name for name, found in node.attributes.items() if found.type == ir.AttributeType.GRAPH}
        if graphs != _BODIES[op_type] or not node.inputs:
            return "lacks its subgraph or its inputs"
        if any(len(body.outputs) != len(node.outputs) + (op_type == "Loop") for body in subgraphs(node)):
            return "and its subgraph differ in their number of outputs"
    if op_type == "Constant":
        if len(node.attributes) != 1 or not node.attributes.keys() <= _CONSTANT_VALUES:
            return "must have exactly one value"
        if "value" in node.attributes and not _is_readable(node.attributes["value"].value):
            return "has data that does not match its shape and type"
    return None


def _is_readable(tensor: ir.TensorProtocol | None) -> bool:
    """Only what the analysis may read is tried, so weights stay where they are."""
    try:
        if tensor is not None and not isinstance(tensor, ir.ExternalTensor) and tensor.size <= MAX_CONSTANT:
            tensor.numpy()
    except (AttributeError, TypeError, ValueError):
        return False
    return True
