"""Reductions of no rows at all, where PyTorch and onnxruntime differ and PyTorch is followed."""

import onnx_ir as ir

from trtscatter.analysis.facts import Facts
from trtscatter.ir.nodes import operator, producer_of


def result_of_nothing(node: ir.Node, facts: Facts) -> float | None:
    """A mean is NaN, not 0. `any`, exported as the maximum of integers, is 0, not the least integer."""
    if operator(node) not in ("ReduceMean", "ReduceMax") or not node.inputs or node.inputs[0] is None:
        return None
    if node.op_type == "ReduceMean":
        dtype = facts[node.inputs[0]].dtype
        return float("nan") if dtype is not None and dtype.is_floating_point() else None
    cast = producer_of(node.inputs[0], "Cast")
    is_of_flags = cast is not None and facts[cast.inputs[0]].dtype == ir.DataType.BOOL
    return 0 if is_of_flags and facts[node.inputs[0]].is_integer else None
