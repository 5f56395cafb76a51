"""Constants, and operands that the parser takes only as constants."""

import numpy as np
import onnx_ir as ir

from trtscatter.emit.builder import Builder
from trtscatter.emit.respelling import set_attributes
from trtscatter.ir.nodes import behind, operand
from trtscatter.legality.judge import Violation
from trtscatter.legality.table import LIMITS
from trtscatter.legality.use import Use, is_stored
from trtscatter.passes.restating import restates


@restates("integer constant", summary="the constant as a tensor")
def as_tensor(b: Builder, use: Use) -> None:
    values = np.array(use.get("value_int", use.get("value_ints")), np.int64)
    set_attributes(use.node, value=ir.Tensor(values), value_int=None, value_ints=None)


def _is_known(use: Use, position: int) -> bool:
    return is_stored(behind(operand(use.node, position), "Identity")) or use.fact(position).tensor is not None


def _unknown_operand(violation: Violation) -> str | None:
    is_known = _is_known(violation.use, violation.limit.operand)
    return None if is_known else "the value of that operand is not known before the model runs"


@restates("stored operand", summary="its operand as a constant", obstacle=_unknown_operand, needs_facts=False)
def store_operands(b: Builder, use: Use) -> None:
    wanted = {
        limit.operand for limit in LIMITS if limit.name == "stored operand" and use.op in limit.operators
    }
    for position in sorted(wanted):
        if use.is_computed(position) and _is_known(use, position):
            value, tensor = behind(operand(use.node, position), "Identity"), use.fact(position).tensor
            if not is_stored(value) and tensor is not None:
                value = b.constant(tensor.numpy(), tensor.dtype)
            use.node.replace_input_with(position, value)


@restates("random template", summary="the shape passed through an Identity")
def hide_template(b: Builder, use: Use) -> None:
    template = operand(use.node, 0)
    use.node.replace_input_with(0, b.node("Identity", [template], {}, [b.dtype(template)])[0])
