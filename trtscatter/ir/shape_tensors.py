"""Shape tensors: the small tensors whose values decide a shape. TensorRT computes them on the host."""

import onnx_ir as ir

from trtscatter.ir.dataflow import Dataflow


def shape_tensors(model: ir.Model) -> dict[ir.Value, ir.Node]:
    """Each of them, with the first node whose shape it decides."""
    flow, found = Dataflow(model), dict[ir.Value, ir.Node]()
    for node in model.graph.all_nodes():
        if operands := flow.shape_operands(node):
            found.update(dict.fromkeys(flow.upstream(operands, lambda value: value not in found), node))
    return found
