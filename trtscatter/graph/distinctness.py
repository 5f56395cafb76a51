"""Where an integer tensor repeats no value. Each rule must be sound: a reduction is skipped on its word."""

import onnx_ir as ir

from trtscatter.graph.fact import Fact
from trtscatter.graph.nodes import RESHAPES, attribute, operator
from trtscatter.graph.shapes import Inputs


def infer(node: ir.Node, inputs: Inputs, position: int, output: Fact) -> tuple[bool, frozenset[int]]:
    """Whether all values of the output at `position` differ, and the axes along which they do."""
    op_type, shape = operator(node), output.shape
    if op_type == "Range":
        return True, frozenset({0})
    if shape is None or not inputs or inputs[0].shape is None:
        return False, frozenset()
    source, before = inputs[0], inputs[0].shape
    if op_type == "TopK" and position == 1:
        return False, frozenset({attribute(node, "axis", -1) % len(shape)})
    # An output with an interval did not overflow.
    if op_type == "Slice" or (op_type in ("Cast", "CastLike") and output.interval is not None):
        return source.all_distinct, source.distinct_axes
    if op_type in RESHAPES:
        old, new = ([axis for axis, size in enumerate(sizes) if size != 1] for sizes in (before, shape))
        if [before[axis] for axis in old] != [shape[axis] for axis in new]:
            return source.all_distinct, frozenset()
        return source.all_distinct, frozenset(
            b for a, b in zip(old, new, strict=True) if a in source.distinct_axes
        )
    if op_type == "Expand":
        added = len(shape) - len(before)
        return False, frozenset(a + added for a in source.distinct_axes if before[a] == shape[a + added])
    return False, frozenset()
