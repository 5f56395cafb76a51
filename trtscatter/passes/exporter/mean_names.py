"""The dynamo exporter's `scatter_reduce("mean")`, in a file that has lost its metadata and its nodes' names.

The exporter names a call's result after the call, and every other `scatter_reduce` has a reduction.
"""

import re

import onnx_ir as ir

from trtscatter.ir.nodes import (
    MEAN_INCLUDES_SELF,
    OWN_MARK,
    attribute,
    is_from_dynamo,
    is_own,
    nodes_of,
    operand,
    producer_of,
)
from trtscatter.passes.base import PassResult, Preserved, WorkingCopy

_RESULT_NAME = re.compile(r"scatter_reduce(_\d+)?")
# The name of each of a call's other tensors, such as the scatter of zeros for `include_self=False`.
_HELPER_NAME = re.compile(r"val_\d+")


def recall_means(copy: WorkingCopy) -> PassResult:
    """Record the mean on each such node, since later passes rename its tensors."""
    if not copy.holds_any({"ScatterElements"}):
        return PassResult()
    means = list(filter(_is_named_like_a_mean, nodes_of(copy.model, "ScatterElements")))
    for node in means:
        fill = producer_of(operand(node, 0), "ScatterElements")
        is_filled = fill is not None and _HELPER_NAME.fullmatch(fill.outputs[0].name or "") is not None
        node.metadata_props[MEAN_INCLUDES_SELF] = str(not is_filled)
    return PassResult(preserved=Preserved.TYPES if means else Preserved.GRAPH)


def _is_named_like_a_mean(node: ir.Node) -> bool:
    # A name that one of PyTorch's exporters gave the node says more than that of its result.
    if is_from_dynamo(node) or (node.name or "").startswith(("node_", "/")) or len(node.inputs) != 3:
        return False
    # The last node of a rewrite takes over the name of the result.
    if is_own(node) or any(value is None or OWN_MARK in (value.name or "") for value in node.inputs):
        return False
    is_overwrite = attribute(node, "reduction", "none") == "none"
    return is_overwrite and any(_RESULT_NAME.fullmatch(value.name or "") for value in node.outputs)
