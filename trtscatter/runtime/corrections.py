"""Rewrites for the nodes that onnxruntime lacks, or computes differently from PyTorch."""

import re

import onnx_ir as ir

from trtscatter.emit.builder import INT64, Builder
from trtscatter.emit.cpu_corrections import with_corrections
from trtscatter.emit.element_types import recomputed, widened_operands
from trtscatter.emit.own_operations import in_standard_onnx
from trtscatter.ir.checks import Assumption, check_nodes
from trtscatter.ir.nodes import OWN_MARK, operator, subgraphs
from trtscatter.ir.operators import Trait, having

_KEEPS_ITS_TYPES = having(Trait.CAST | Trait.MEASURES) | {"", "Identity"}
_FAILED_CHECK = re.compile(rf"Name:'check{OWN_MARK}\d+ assumes that (?P<message>.*)' Status Message")


def corrected(model: ir.Model) -> ir.Model:
    """Return a copy of the model with these rewrites applied, or the model itself if it needs none."""
    return with_corrections(without_own_nodes(model))


def without_own_nodes(model: ir.Model) -> ir.Model:
    """Return the model, or a copy in which our own operations are standard ONNX and a failed check raises."""
    model = in_standard_onnx(model)
    if check_nodes(model):
        for position, node in enumerate(check_nodes(model := model.clone())):
            _fail_unless_it_holds(node, position)
    return model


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
