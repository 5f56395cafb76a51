"""Raising an old model to the opset that the rewrites are written in."""

import onnx
import onnx.version_converter
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from trtscatter.errors import TrtscatterError
from trtscatter.ir.inline_weights import Skeleton
from trtscatter.ir.nodes import opset
from trtscatter.ir.weights import external_tensors

# The first opset with Reshape's `allowzero`, which empty tensors need. Every target takes it.
OLDEST_OPSET = 14


def upgraded(model: ir.Model, version: int = OLDEST_OPSET) -> ir.Model:
    """Return a copy converted to opset `version`, with the names and metadata that ONNX's converter drops."""
    old = model.clone()
    InlinePass()(old)
    skeleton = Skeleton.of(old)
    try:
        new = ir.from_proto(onnx.version_converter.convert_version(skeleton.proto, version))
    except (RuntimeError, onnx.shape_inference.InferenceError, onnx.version_converter.ConvertError) as error:
        raise TrtscatterError(
            f"the rewrites need opset {version}, and ONNX cannot convert this model from opset "
            f"{opset(model)}; export it again with a later one ({str(error).strip()})"
        ) from error
    skeleton.restore_weights(new)
    if (tensor := next(external_tensors(old), None)) is not None:
        ir.external_data.set_base_dir(new.graph, tensor.base_dir)
    new.ir_version = max(new.ir_version, 7)
    new.metadata_props.update(old.metadata_props)
    new.graph.metadata_props.update(old.graph.metadata_props)
    _restore_nodes(old, new)
    for before, after in zip(
        [*old.graph.inputs, *old.graph.outputs], [*new.graph.inputs, *new.graph.outputs], strict=True
    ):
        after.shape, after.doc_string = before.shape, before.doc_string
        after.metadata_props.update(before.metadata_props)
    return new


def _restore_nodes(old: ir.Model, new: ir.Model) -> None:
    originals = {node.outputs[0].name: node for node in old.graph.all_nodes() if node.outputs}
    # A Scatter comes back as a ScatterElements with a new output name, in the same order.
    scatters = (
        [n for n in m.graph.all_nodes() if n.op_type in ("Scatter", "ScatterElements")] for m in (old, new)
    )
    for before, after in zip(*scatters, strict=True):
        after.outputs[0].name = before.outputs[0].name
    # A Softmax comes back as several nodes, of which one has its name and another its output.
    taken = {node.name for node in new.graph.all_nodes()}
    for node in new.graph.all_nodes():
        if node.outputs and (before_node := originals.get(node.outputs[0].name)) is not None:
            node.name = node.name if before_node.name in taken else before_node.name
            node.doc_string = before_node.doc_string
            node.metadata_props.update(before_node.metadata_props)
