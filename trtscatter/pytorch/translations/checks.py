"""`Check` nodes in the exporter's graph, whose clean-up would remove a node with an unused result."""

from collections.abc import Collection
from typing import Any

import onnx_ir as ir
from onnxscript import opset18 as op
from torch import fx

from trtscatter.ir import checks

# An assertion of PyTorch carries only a message, so this prefix marks a check of the kind "index".
OF_AN_INDEX = "index: "
# The `meta` key that marks a node as a check, and the temporary operator that keeps checks from being removed
# as dead code.
_ASSUMPTION, _KEEP = "trtscatter.assumption", "Keep"


@fx.node.has_side_effect
def check(condition: Any, message: str) -> None:
    """The target of a check in an FX graph."""


def translate_check(condition: Any, message: str) -> Any:
    """Emit a placeholder for `name_checks` to finish: the exporter records only operators with a schema."""
    result = op.Identity(op.Cast(condition, to=ir.DataType.BOOL))
    result.producer().meta[_ASSUMPTION] = message
    return result


def name_checks(model: ir.Model) -> None:
    """Turn the placeholders into `Check` nodes, kept alive through a graph output until `release_checks`."""
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        nodes = [node for node in graph if _ASSUMPTION in node.meta]
        for node in nodes:
            message = node.meta.pop(_ASSUMPTION)
            node.domain, node.op_type, node.version = checks.DOMAIN, checks.OP_TYPE, 1
            node.attributes.add(ir.AttrString("message", message.removeprefix(OF_AN_INDEX)))
            node.attributes.add(
                ir.AttrString("kind", "index" if message.startswith(OF_AN_INDEX) else "value")
            )
        if nodes:
            first = graph.outputs[0]
            kept = ir.Value(name=f"{first.name}_checked", type=first.type, shape=first.shape)
            operands = [first, *(node.outputs[0] for node in nodes)]
            graph.append(ir.Node(checks.DOMAIN, _KEEP, operands, outputs=[kept], version=1))
            graph.outputs[0] = kept
            graph.opset_imports[checks.DOMAIN] = model.opset_imports[checks.DOMAIN] = 1


def release_checks(model: ir.Model) -> None:
    """Remove the nodes that kept checks alive, once dead-code elimination has run for the last time."""
    for node in list(model.graph.all_nodes()):
        if (node.domain, node.op_type) == (checks.DOMAIN, _KEEP):
            assert node.graph is not None and node.inputs[0] is not None
            node.outputs[0].replace_all_uses_with(node.inputs[0], replace_graph_outputs=True)
            node.graph.remove(node, safe=True)


def discard_checks(model: ir.Model, messages: Collection[str]) -> None:
    for node in checks.check_nodes(model):
        if checks.Assumption.of(node).message in messages:
            checks.discard(node)
    if all(node.domain != checks.DOMAIN for node in model.graph.all_nodes()):
        model.opset_imports.pop(checks.DOMAIN, None)
