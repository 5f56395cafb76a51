"""Marking the exported nodes at which PyTorch defines more than ONNX does, for the passes to honour.

PyTorch refuses a negative index in most operators that take one, and says what an extreme makes of a NaN.
"""

import re

import onnx_ir as ir

from trtscatter.analysis.sites import FORMS
from trtscatter.ir.nodes import FOLLOWS_PYTORCH, FX_CALL, nodes_in, nodes_of, operand
from trtscatter.operations.extremes import EXTREME, LAYER, OPEN_ON_NAN
from trtscatter.pytorch.index_checks import REFUSE_NEGATIVES

_CALLED = re.compile(r"target=torch\.ops\.aten\._*(\w+?)_*\.")
# The operators that say what becomes of a NaN, each with its mark.
_DEFINED_ON_NAN = {
    **dict.fromkeys(
        ("amax", "amin", "argmax", "argmin", "max", "min", "linalg_vector_norm", "sort", "topk"), EXTREME
    ),
    **dict.fromkeys(("clamp", "clamp_max", "clamp_min", "maximum", "minimum", "sgn", "sign"), EXTREME),
    **dict.fromkeys(("celu", "hardsigmoid", "hardtanh", "relu", "relu6"), LAYER),
    **{f"max_pool{rank}d{form}": LAYER for rank in (1, 2, 3) for form in ("", "_with_indices")},
}


def mark_nodes(model: ir.Model) -> None:
    # A constant index may be the translation's own, as for the last size of a shape.
    for node in nodes_of(model, *FORMS):
        if _called(node) in REFUSE_NEGATIVES and operand(node, 1).const_value is None:
            node.metadata_props[FOLLOWS_PYTORCH] = "index"
    for node in nodes_of(model, *OPEN_ON_NAN):
        if (mark := _DEFINED_ON_NAN.get(_called(node))) is not None:
            node.metadata_props[FOLLOWS_PYTORCH] = mark


def unmark_nodes(model: ir.Model) -> None:
    """Remove the marks, so that the written file means what ONNX says."""
    for node in nodes_in(model.graph):
        node.metadata_props.pop(FOLLOWS_PYTORCH, None)


def _called(node: ir.Node) -> str:
    """Return the name of the PyTorch operator that the node was made for, or ""."""
    found = _CALLED.search(node.metadata_props.get(FX_CALL, ""))
    return found[1] if found else ""
