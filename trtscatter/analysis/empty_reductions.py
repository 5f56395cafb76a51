"""Reductions over an empty axis, where PyTorch and onnxruntime differ and trtscatter follows PyTorch."""

import onnx_ir as ir

from trtscatter.analysis.facts import Facts
from trtscatter.ir import dims
from trtscatter.ir.nodes import operator, optional_operand, producer_of

_MAY_BE_EMPTY = "may_be_empty"


def allow_nothing(node: ir.Node) -> None:
    """Note that the node's result is not used when it reduces nothing, so that this is no error."""
    node.meta[_MAY_BE_EMPTY] = True


def result_of_nothing(node: ir.Node, facts: Facts) -> float | None:
    """Return PyTorch's result for this reduction over an empty axis, or None if no correction applies.

    A mean is NaN, not 0. `any`, exported as the maximum of integers, is 0, not the least integer.
    """
    if operator(node) not in ("ReduceMean", "ReduceMax") or not node.inputs or node.inputs[0] is None:
        return None
    if node.op_type == "ReduceMean":
        dtype = facts[node.inputs[0]].dtype
        return float("nan") if dtype is not None and dtype.is_floating_point() else None
    return 0 if _are_flags(node.inputs[0], facts) and facts[node.inputs[0]].is_integer else None


def raises_on_nothing(node: ir.Node, facts: Facts) -> bool:
    """Return whether PyTorch raises for this reduction over an empty axis, as for a maximum or minimum.

    `any` and `all` are exported as a maximum and a minimum of flags, and do not raise.
    """
    if node.meta.get(_MAY_BE_EMPTY):
        return False
    is_extreme = operator(node) in ("ArgMax", "ArgMin", "ReduceMax", "ReduceMin")
    data = optional_operand(node, 0)
    return is_extreme and data is not None and (node.op_type.startswith("Arg") or not _are_flags(data, facts))


def has_computed_size(value: ir.Value | None, facts: Facts) -> bool:
    """Return whether one of the value's sizes is more than an input's, and so may depend on the data."""
    sizes = [size for size in facts[value].shape or () if isinstance(size, dims.Expr)]
    origins = [symbol.recipe[1] for size in sizes for symbol in size.symbols]
    return not all(isinstance(origin, ir.Value) and origin.producer() is None for origin in origins)


def _are_flags(value: ir.Value, facts: Facts) -> bool:
    cast = producer_of(value, "Cast")
    return ir.DataType.BOOL in (facts[value].dtype, cast and facts[cast.inputs[0]].dtype)
