"""Small changes to a node that stays what it is."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from trtscatter.emit.builder import Builder


def set_attributes(node: ir.Node, **values: Any) -> None:
    """Set the node's attributes in place. None removes one."""
    for name in values:
        node.attributes.pop(name, None)
    given = {name: value for name, value in values.items() if value is not None}
    node.attributes.update({each.name: each for each in ir.convenience.convert_attributes(given)})


def set_operand(node: ir.Node, position: int, value: ir.Value) -> None:
    node.resize_inputs(max(len(node.inputs), position + 1))
    node.replace_input_with(position, value)


def copied(
    b: Builder,
    node: ir.Node,
    operands: Sequence[Any],
    dtypes: Sequence[ir.DataType] | None = None,
    **changes: Any,
) -> Sequence[ir.Value]:
    """Emit the node again on other operands. An attribute that `changes` maps to None is left out."""
    attributes = {name: value for name, value in {**node.attributes, **changes}.items() if value is not None}
    dtypes = dtypes or [b.dtype(value) for value in node.outputs]
    return b.node(node.op_type, operands, attributes, dtypes, salt=node)
