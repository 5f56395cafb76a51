"""Computing a node in float32 where the model has float16 or bfloat16."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from trtscatter.emit.builder import FLOAT, Builder

HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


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
