"""A Where of booleans or small integers on the CPU. onnxruntime lacks it, and ONNX's evaluator is slow."""

import onnx_ir as ir

from trtscatter.emit.builder import BOOL, INT32, Builder
from trtscatter.emit.cpu_corrections import CORRECTIONS, Correction
from trtscatter.ir.nodes import operand

_NO_KERNEL = {BOOL, ir.DataType.INT8, ir.DataType.INT16, ir.DataType.UINT16}


def _is_narrow(node: ir.Node) -> bool:
    return any(value is not None and value.dtype in _NO_KERNEL for value in (*node.inputs[1:], *node.outputs))


def _in_int32(b: Builder, node: ir.Node) -> list[ir.Value]:
    chosen, other = operand(node, 1), operand(node, 2)
    wide = b.op("Where", operand(node, 0), b.cast(chosen, INT32), b.cast(other, INT32))
    return [b.cast(wide, b.dtype(chosen))]


CORRECTIONS.add({"Where": Correction(_in_int32, _is_narrow)})
