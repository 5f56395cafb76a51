"""`x[mask, 1] = v` and `x[mask, :] = v` as TorchScript's exporter writes them.

It reshapes each index to broadcast against the others, and only then turns a mask into positions. So
NonZero lists the coordinates of the added axes too, and those zeros become indices.
"""

import onnx_ir as ir

from trtscatter.analysis.facts import Facts
from trtscatter.ir.dataflow import reachable
from trtscatter.ir.editing import remove_unused
from trtscatter.ir.nodes import OWN_MARK, is_from_dynamo, label, nodes_of, operand, operator, producer_of
from trtscatter.passes.base import PassResult, WorkingCopy, rewritten

# The path from a NonZero to a scatter's index: each operator, and the input positions at which it may read
# the one before (None: any).
_PATH = (("Expand", (0,)), ("Unsqueeze", (0,)), ("Concat", None), ("ScatterND", (1,)))


def misread_masks(model: ir.Model, facts: Facts) -> list[ir.Node]:
    """Return each NonZero whose several rows of coordinates are all used as the index of one axis."""
    indices = filter(_is_an_index, nodes_of(model, "NonZero"))
    return [node for node in indices if (facts[node.inputs[0]].rank or 0) > 1]


def restore_masks(copy: WorkingCopy) -> PassResult:
    """Move the exporter's Reshape from a one-dimensional mask to the positions that NonZero finds in it."""
    model, facts, restored = copy.model, copy.analysis.facts, []
    for node in misread_masks(model, facts):
        reshape = producer_of(operand(node, 0), "Reshape")
        if reshape is None or len(reshape.inputs) != 2 or facts[reshape.inputs[0]].rank != 1:
            continue
        if (shape := facts[reshape.inputs[1]].ints()) and sorted(shape) == [-1, *[1] * (len(shape) - 1)]:
            _reshape_after(node, reshape)
            restored.append(node)
    return rewritten(restored, "reindex", "only the mask's own axis listed")


def _is_an_index(node: ir.Node) -> bool:
    """Return whether the NonZero feeds a ScatterND's index as is. PyTorch's `nonzero` is transposed first."""
    if len(node.inputs) != 1 or len(node.outputs) != 1 or node.outputs[0].is_graph_output():
        return False
    if is_from_dynamo(node):
        return False
    if {operator(user) for user in node.successors()} != {"Add", "Expand"}:
        return False
    users = [node]
    for op_type, positions in _PATH:
        uses = [use for each in users for value in each.outputs for use in value.uses()]
        users = [user for user, at in uses if operator(user) == op_type and at in (positions or [at])]
    return bool(users)


def _reshape_after(node: ir.Node, reshape: ir.Node) -> None:
    assert node.graph is not None
    positions, name = node.outputs[0], f"{label(node)}{OWN_MARK}positions"
    moved = ir.node("Reshape", [None, reshape.inputs[1]], name=name)
    moved.outputs[0].name, moved.outputs[0].type, positions.shape = name, positions.type, None
    node.graph.insert_after(node, moved)
    positions.replace_all_uses_with(moved.outputs[0])
    moved.replace_input_with(0, positions)
    node.replace_input_with(0, reshape.inputs[0])
    remove_unused([reshape])
    _forget_shapes_after(moved)


def _forget_shapes_after(node: ir.Node) -> None:
    """Clear the declared sizes up to the scatter: a tool may have inferred them from the bad index."""
    seen = reachable([node], lambda n: (user for user in n.successors() if operator(user) != "ScatterND"))
    for value in (value for each in seen for value in each.outputs):
        if value.shape is not None and not value.is_graph_output():
            value.shape = ir.Shape([None] * len(value.shape))
