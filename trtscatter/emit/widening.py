"""Computing a node in float32 where the model has float16 or bfloat16."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from trtscatter.analysis.facts import Facts
from trtscatter.emit.builder import FLOAT, Builder
from trtscatter.ir.nodes import operator, subgraphs
from trtscatter.ir.operators import Trait, having
from trtscatter.profiles.profile import Profile

HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_KEEPS_ITS_TYPES = having(Trait.CAST | Trait.MEASURES) | {"", "Identity"}


def widened(b: Builder, value: ir.Value) -> ir.Value:
    return b.cast(value, FLOAT) if b.dtype(value) in HALVES else value


def widened_operands(b: Builder, node: ir.Node) -> list[Any]:
    return [value and widened(b, value) for value in node.inputs]


def recomputed(b: Builder, node: ir.Node, operands: Sequence[Any]) -> Sequence[ir.Value]:
    """The node again, on operands that are no halves."""
    dtypes = [FLOAT if b.dtype(value) in HALVES else b.dtype(value) for value in node.outputs]
    attributes = dict(node.attributes)
    if "dtype" in attributes and attributes["dtype"].value in HALVES:
        attributes["dtype"] = ir.AttrInt64("dtype", FLOAT)
    return b.node(node.op_type, operands, attributes, dtypes, domain=node.domain, salt=node)


def with_emulated_bfloat16(model: ir.Model) -> ir.Model | None:
    """Each result is rounded once, as on a GPU. None if no node computes in bfloat16."""
    model = model.clone()
    b = Builder(model, Facts(model, Profile()))
    nodes = [
        node
        for node in model.graph.all_nodes()
        if operator(node) not in _KEEPS_ITS_TYPES
        and not any(subgraphs(node))
        and any(b.facts[value].dtype == ir.DataType.BFLOAT16 for value in node.inputs)
        and all(b.facts[value].dtype for value in node.outputs)
    ]
    for node in nodes:
        b.before(node)
        for old, new in zip(node.outputs, recomputed(b, node, widened_operands(b, node)), strict=True):
            if old.name:
                b.replace(old, b.cast(new, b.dtype(old)))
    b.finish()
    return model if nodes else None
