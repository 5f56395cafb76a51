"""Structural checks that the analysis relies on. They are looser than ONNX's checker, as TensorRT is."""

from collections.abc import Iterator

import onnx_ir as ir

from trtscatter.ir.nodes import fed_inputs, label, nodes_in, operator, subgraphs
from trtscatter.ir.weights import MAX_CONSTANT

_BODIES = {"If": {"then_branch", "else_branch"}, "Loop": {"body"}, "Scan": {"body"}}
_CONSTANT_VALUES = {"value", "sparse_value"} | {
    f"value_{kind}{plural}" for kind in ("float", "int", "string") for plural in ("", "s")
}


def find_flaw(model: ir.Model) -> str | None:
    """Return why the model is invalid, or None.

    Nodes that are merely out of topological order, as some tools leave them, are sorted in place.
    """
    # Protobuf returns a string that is not UTF-8 as bytes.
    if (text := next((text for text in _texts(model) if isinstance(text, bytes)), None)) is not None:
        return f"its text {text[:60]!r} is not UTF-8"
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
    flaws = (f"node {label(node)!r} {flaw}" for node in nodes_in(model.graph) if (flaw := _node_flaw(node)))
    return next(flaws, None)


def _texts(model: ir.Model) -> Iterator[object]:
    yield from (model.producer_name, model.producer_version, model.domain, model.doc_string)
    yield from (*model.opset_imports, *model.metadata_props, *model.metadata_props.values())
    functions = (function.graph for function in model.functions.values())
    for graph in (each for top in (model.graph, *functions) for each in (top, *top.subgraphs())):
        yield from (graph.name, graph.doc_string, *graph.initializers)
        yield from (value.name for value in (*graph.inputs, *graph.outputs))
        for node in graph:
            yield from (node.name, node.op_type, node.domain, node.doc_string, *node.attributes)
            yield from (*node.metadata_props, *node.metadata_props.values())
            yield from (value.name for value in node.outputs)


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
    """Return whether the tensor's data decodes. Large and external tensors pass unread, to stay on disk."""
    try:
        if tensor is not None and not isinstance(tensor, ir.ExternalTensor) and tensor.size <= MAX_CONSTANT:
            tensor.numpy()
    except (AttributeError, TypeError, ValueError):
        return False
    return True
