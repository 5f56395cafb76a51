"""Having TensorRT-RTX read each size back from the GPU in one step, and in int64.

Its builder computes on the host every short tensor before a size. Where those hold int32, it stops at an
assertion if the profile also simplifies a check of shapes, as it does for two paddings of one axis.
"""

import onnx_ir as ir

from trtscatter.analysis.host_steps import awkward_read_backs
from trtscatter.emit.builder import INT32, INT64, Builder
from trtscatter.emit.respelling import copied
from trtscatter.ir import dims
from trtscatter.passes.base import PassResult, Preserved, WorkingCopy


def read_back_once(copy: WorkingCopy) -> PassResult:
    if not (copy.rewrites and copy.settings.target.is_rtx and copy.analysis.shape_tensors):
        return PassResult()
    analysis = copy.analysis
    nodes = awkward_read_backs(analysis.shape_tensors, analysis.facts)
    if not (ordered := [node for node in analysis.nodes if node in nodes]):
        return PassResult()
    Builder(copy.model, analysis.facts, copy.settings).rewrite(ordered, kept_on_device)
    return PassResult(changed=ordered, preserved=Preserved.TYPES)


def kept_on_device(b: Builder, node: ir.Node) -> list[ir.Value]:
    """The host has no CumSum, so one along an axis of length 1 keeps the steps before it on the GPU."""
    (result,), shape = copied(b, node, node.inputs), b.facts[node.outputs[0]].sizes
    wide = b.cast(result, INT64) if b.dtype(result) == INT32 else result
    summed = b.op("CumSum", b.reshape(wide, (dims.product(shape), 1)), b.constant(1))
    return [b.cast(b.reshape(summed, shape), b.dtype(result))]
