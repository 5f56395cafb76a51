"""Rewrites for the nodes that onnxruntime lacks, or computes differently from PyTorch."""

import re

import onnx_ir as ir

from trtscatter.analysis.empty_reductions import has_computed_size, result_of_nothing
from trtscatter.emit.builder import INT64, Builder, rewritten_copy
from trtscatter.emit.element_types import recomputed, widened_operands
from trtscatter.ir.checks import Assumption, check_nodes
from trtscatter.ir.nodes import OWN_MARK, attribute, nodes_of, operand, operator, optional_operand, subgraphs
from trtscatter.ir.operators import SELECTORS, Trait, having

_DOUBLE = ir.DataType.DOUBLE
# Finite doubles above every float32, which stand in for infinity and, as multiples, for each NaN.
_INFINITY, _FIRST_NAN = 1e289, 1e290
_KEEPS_ITS_TYPES = having(Trait.CAST | Trait.MEASURES) | {"", "Identity"}
_FAILED_CHECK = re.compile(rf"Name:'check{OWN_MARK}\d+ assumes that (?P<message>.*)' Status Message")


def corrected(model: ir.Model) -> ir.Model:
    """Return a copy of the model with these rewrites applied, or the model itself if it needs none."""
    if check_nodes(model):
        for position, node in enumerate(check_nodes(model := model.clone())):
            _fail_unless_it_holds(node, position)
    if _unsorted(model):
        for node in _unsorted(model := model.clone()):
            del node.attributes["sorted"]
    if nodes_of(model, *SELECTORS) and nodes_of(model, "ReduceMean", "ReduceMax"):
        model = rewritten_copy(model, _empty_reduction)
    return rewritten_copy(model, _unique) if nodes_of(model, "Unique") else model


def broken_assumption(error: str) -> str | None:
    """Return the message of the check whose failure caused this onnxruntime error, or None."""
    found = _FAILED_CHECK.search(error)
    return found and found["message"]


def _fail_unless_it_holds(check: ir.Node, position: int) -> None:
    """Replace a check by a Gather that goes out of range if it fails, so that the run raises."""
    assert check.graph is not None
    stem = f"check{OWN_MARK}{position}"
    fails = ir.node("Not", check.inputs[:1])
    ones = ir.node("Cast", fails.outputs, {"to": int(INT64)})
    count = ir.node("ReduceSum", ones.outputs, {"keepdims": 0})
    only = ir.node("Constant", [], {"value": ir.tensor([0], INT64)})
    nodes = [fails, ones, count, only, ir.node("Gather", [*only.outputs, *count.outputs])]
    for node in nodes:
        node.name = node.outputs[0].name = f"{stem}_{node.op_type}"
    nodes[-1].name = f"{stem} assumes that {Assumption.of(check).message}"
    check.graph.insert_before(check, nodes)
    check.graph.remove(check, safe=True)


def emulated_bfloat16(b: Builder, node: ir.Node) -> list[ir.Value]:
    """Recompute a bfloat16 node in a wider type and round each result once, as a GPU does."""
    is_typed = all(b.facts[value].dtype for value in node.outputs)
    if operator(node) in _KEEPS_ITS_TYPES or any(subgraphs(node)) or not is_typed:
        return []
    is_half = any(b.facts[value].dtype == ir.DataType.BFLOAT16 for value in node.inputs)
    results = recomputed(b, node, widened_operands(b, node)) if is_half else ()
    return [b.cast(new, b.dtype(old)) for old, new in zip(node.outputs, results, strict=False)]


def _unsorted(model: ir.Model) -> list[ir.Node]:
    """Return the TopK nodes with `sorted=0`, which TensorRT and our rewrite sort, but not onnxruntime."""
    return [node for node in nodes_of(model, "TopK") if not attribute(node, "sorted", 1)]


def _empty_reduction(b: Builder, node: ir.Node) -> list[ir.Value]:
    """Define a mean or maximum of no selected rows, so that it is the same with NonZero and with padding."""
    if (result := result_of_nothing(node, b.facts)) is None or not has_computed_size(node.inputs[0], b.facts):
        return []
    inputs, dtype = list(filter(None, node.inputs)), b.dtype(node.outputs[0])
    (usual,) = b.node(node.op_type, inputs, dict(node.attributes), [dtype])
    return [b.op("Where", b.op("Equal", b.op("Size", operand(node, 0)), 0), result, usual)]


def _unique(b: Builder, node: ir.Node) -> list[ir.Value]:
    """Run Unique on int64 or double keys: onnxruntime lacks most types, and equates NaN with any number."""
    dtype = b.facts[optional_operand(node, 0)].dtype
    if operator(node) != "Unique" or dtype in (None, INT64, ir.DataType.UINT64, ir.DataType.STRING):
        return []
    items, axis = operand(node, 0), attribute(node, "axis", 0)
    items = items if "axis" in node.attributes else b.flatten(items)
    keys = _without_nans(b, items, axis) if b.dtype(items).is_floating_point() else b.cast(items, INT64)
    _, *positions = b.node("Unique", [keys], dict(node.attributes), [b.dtype(keys), *[INT64] * 3])
    return [b.op("Identity", new) for new in (b.op("Gather", items, positions[0], axis=axis), *positions)]


def _without_nans(b: Builder, items: ir.Value, axis: int) -> ir.Value:
    numbers = b.cast(items, _DOUBLE)
    is_nan = b.op("IsNaN", numbers)
    stand_ins = b.op("Mul", b.op("CumSum", b.cast(is_nan, _DOUBLE), b.constant(axis)), _FIRST_NAN)
    finite = b.op("Where", b.op("Equal", numbers, float("inf")), _INFINITY, numbers)
    return b.op("Where", is_nan, stand_ins, finite)
