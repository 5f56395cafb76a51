"""Reductions of no rows at all, where PyTorch and onnxruntime differ and PyTorch is followed."""

import onnx_ir as ir

from trtscatter.analysis.facts import Facts
from trtscatter.emit.builder import BOOL, Builder
from trtscatter.ir import dims
from trtscatter.ir.nodes import operand, operator, producer_of
from trtscatter.ir.operators import SELECTORS
from trtscatter.profiles.profile import Profile


def result_of_nothing(node: ir.Node, facts: Facts) -> float | None:
    """A mean is NaN, not 0. `any`, exported as the maximum of integers, is 0, not the least integer."""
    if operator(node) not in ("ReduceMean", "ReduceMax") or not node.inputs or node.inputs[0] is None:
        return None
    if node.op_type == "ReduceMean":
        dtype = facts[node.inputs[0]].dtype
        return float("nan") if dtype is not None and dtype.is_floating_point() else None
    cast = producer_of(node.inputs[0], "Cast")
    is_any = cast is not None and facts[cast.inputs[0]].dtype == BOOL and facts[node.inputs[0]].is_integer
    return 0 if is_any else None


def with_pytorchs_empty_reductions(model: ir.Model) -> ir.Model:
    """For a CPU run, so that a mask that selects nothing gives the same with NonZero and without."""
    operators = {operator(node) for node in model.graph.all_nodes()}
    if not (operators & SELECTORS and operators & {"ReduceMean", "ReduceMax"}):
        return model
    model = model.clone()
    b = Builder(model, Facts(model, Profile()))
    for node in list(model.graph.all_nodes()):
        if (result := result_of_nothing(node, b.facts)) is not None and _is_sized_inside(b.facts, node):
            b.before(node)
            old, inputs = node.outputs[0], [value for value in node.inputs if value is not None]
            (usual,) = b.node(node.op_type, inputs, dict(node.attributes), [b.dtype(old)])
            b.replace(old, b.op("Where", b.op("Equal", b.op("Size", operand(node, 0)), 0), result, usual))
    b.finish()
    return model


def _is_sized_inside(facts: Facts, node: ir.Node) -> bool:
    """Whether a size of its input is more than a size of the model's inputs."""
    sizes = [size for size in facts[node.inputs[0]].shape or () if isinstance(size, dims.Expr)]
    origins = [symbol.recipe[1] for size in sizes for symbol in size.symbols]
    return any(not isinstance(origin, ir.Value) or origin.producer() is not None for origin in origins)
