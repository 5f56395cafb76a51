"""A mean or an `any` of nothing on the CPU. onnxruntime gives 0 and true; PyTorch gives NaN and false."""

import onnx_ir as ir

from trtscatter.analysis.empty_reductions import result_of_nothing
from trtscatter.emit.builder import Builder
from trtscatter.emit.cpu_corrections import CORRECTIONS, Correction
from trtscatter.ir import dims
from trtscatter.ir.nodes import operand, optional_operand, producer_of


def _may_be_empty(node: ir.Node) -> bool:
    data = optional_operand(node, 0)
    if data is None or (node.op_type == "ReduceMax" and producer_of(data, "Cast") is None):
        return False
    return data.shape is None or not all(isinstance(size, int) and size > 0 for size in data.shape)


def _as_in_pytorch(b: Builder, node: ir.Node) -> list[ir.Value]:
    shape = b.facts[node.inputs[0]].shape
    is_filled = shape is not None and dims.is_static(shape) and 0 not in shape
    if is_filled or (result := result_of_nothing(node, b.facts)) is None:
        return []
    inputs, dtype = list(filter(None, node.inputs)), b.dtype(node.outputs[0])
    (usual,) = b.node(node.op_type, inputs, dict(node.attributes), [dtype])
    return [b.op("Where", b.op("Equal", b.op("Size", operand(node, 0)), 0), result, usual)]


CORRECTIONS.add(dict.fromkeys(("ReduceMean", "ReduceMax"), Correction(_as_in_pytorch, _may_be_empty)))
