"""Unique as PyTorch computes it. onnxruntime takes a NaN for any other number, and lacks most types."""

import onnx_ir as ir

from trtscatter.analysis.facts import Facts
from trtscatter.emit.builder import INT64, Builder
from trtscatter.ir.nodes import attribute, operand, operator
from trtscatter.profiles.profile import Profile

_DOUBLE = ir.DataType.DOUBLE
# Above every float32 there is room for infinity, and then for a number of its own for each NaN.
_INFINITY, _FIRST_NAN = 1e289, 1e290


def with_pytorchs_unique(model: ir.Model) -> ir.Model:
    """For a CPU run. The runtime's own Unique still does the work, on a type that it has."""
    if not any(operator(node) == "Unique" for node in model.graph.all_nodes()):
        return model
    model = model.clone()
    b = Builder(model, Facts(model, Profile()))
    for node in [node for node in model.graph.all_nodes() if operator(node) == "Unique" and node.inputs]:
        dtype = b.facts[node.inputs[0]].dtype
        if dtype not in (None, INT64, ir.DataType.UINT64, ir.DataType.STRING):
            b.before(node)
            _replace(b, node)
    b.finish()
    return model


def _replace(b: Builder, node: ir.Node) -> None:
    items, axis = operand(node, 0), attribute(node, "axis", 0)
    if "axis" not in node.attributes:
        items = b.op("Reshape", items, b.constant([-1]))
    keys = _without_nans(b, items, axis) if b.dtype(items).is_floating_point() else b.cast(items, INT64)
    _, *positions = b.node("Unique", [keys], dict(node.attributes), [b.dtype(keys), *[INT64] * 3])
    results = [b.op("Gather", items, positions[0], axis=axis), *positions]
    for old, new in zip(node.outputs, results, strict=False):
        if old.name:
            b.replace(old, b.op("Identity", new))


def _without_nans(b: Builder, items: ir.Value, axis: int) -> ir.Value:
    numbers = b.cast(items, _DOUBLE)
    is_nan = b.op("IsNaN", numbers)
    stand_ins = b.op("Mul", b.op("CumSum", b.cast(is_nan, _DOUBLE), b.constant(axis)), _FIRST_NAN)
    finite = b.op("Where", b.op("Equal", numbers, float("inf")), _INFINITY, numbers)
    return b.op("Where", is_nan, stand_ins, finite)
