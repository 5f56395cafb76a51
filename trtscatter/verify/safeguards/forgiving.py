"""Running a model on indices that are out of range, at which onnxruntime raises and an engine goes on."""

from collections.abc import Callable

import onnx_ir as ir

from trtscatter.analysis.sites import FORMS
from trtscatter.emit.builder import INT64
from trtscatter.ir.nodes import OWN_MARK, attribute, is_own, nodes_of, opset
from trtscatter.ir.operators import SCATTERS
from trtscatter.ir.upgrade import OLDEST_OPSET, upgraded
from trtscatter.verify.cutting import node_maker

_INDEXING = [name for name, form in FORMS.items() if form != "cache"]


def forgiving(model: ir.Model, *, own_scatters: bool) -> ir.Model:
    """Return a copy in which each gather and scatter takes 0 for an index that is out of range.

    Without `own_scatters`, those that `fix` made still raise: its guards must keep them inside their buffers.
    """
    model = upgraded(model) if opset(model) < OLDEST_OPSET else model.clone()
    for position, node in enumerate(nodes_of(model, *_INDEXING)):
        if own_scatters or node.op_type not in SCATTERS or not is_own(node):
            add = node_maker(node.graph, f"{OWN_MARK}forgiving_{position}", before=node)
            node.replace_input_with(1, _valid_index(node, add))
    return model


def constant(add: Callable[..., ir.Value], numbers: int | list[int]) -> ir.Value:
    return add("Constant", value=ir.tensor(numbers, INT64))


def _valid_index(node: ir.Node, add: Callable[..., ir.Value]) -> ir.Value:
    shape, index = add("Shape", node.inputs[0]), add("Cast", node.inputs[1], to=int(INT64))
    if FORMS[node.op_type] == "nd":
        first = constant(add, [attribute(node, "batch_dims", 0)])
        count = add("Gather", add("Shape", index), constant(add, [-1]))
        sizes = add("Slice", shape, first, add("Add", first, count))
    else:
        sizes = add("Gather", shape, constant(add, attribute(node, "axis", 0)))
    is_valid = add("And", add("Less", index, sizes), add("GreaterOrEqual", index, add("Neg", sizes)))
    return add("Where", is_valid, index, constant(add, 0))
