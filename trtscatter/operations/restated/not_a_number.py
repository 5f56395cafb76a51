"""A NaN on its way to an integer, kept as an x86 CPU keeps it, so that a range test or a check sees it."""

import onnx_ir as ir

from trtscatter.analysis.domains import float_bounds
from trtscatter.analysis.fact import type_limits
from trtscatter.emit.builder import Builder
from trtscatter.emit.respelling import copied
from trtscatter.ir.nodes import operand
from trtscatter.legality.use import Use
from trtscatter.passes.restating import restates


@restates("cast of NaN", summary="a cast that makes a NaN the least integer", needs_facts=False)
def least_for_nan(b: Builder, use: Use) -> list[ir.Value]:
    data, dtype = operand(use.node, 0), b.dtype(use.node.outputs[0])
    least = b.constant(type_limits(dtype)[0], dtype)
    return [b.op("Where", b.op("IsNaN", data), least, b.cast(data, dtype))]


@restates("dropped NaN", summary="the same, with each NaN put back", needs_facts=False)
def keep_nan(b: Builder, use: Use) -> list[ir.Value]:
    return [with_nans_put_back(b, use.node)]


def with_nans_put_back(b: Builder, node: ir.Node) -> ir.Value:
    """Emit a Clip, Max or Min again, with NaN wherever an operand has it."""
    (result,) = copied(b, node, node.inputs)
    for value in node.inputs:
        if value is not None and float_bounds.of(b.facts[value]).may_be_nan:
            result = b.op("Where", b.op("IsNaN", value), value, result)
    return result
