"""Giving onnxruntime a model's inline weights as inputs.

Each session copies the initializers of its model, and a comparison keeps several sessions open. Inputs are
read where they lie, so all sessions share the one copy that was loaded.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from trtscatter.ir.inline_weights import is_inline_weight
from trtscatter.ir.nodes import OWN_MARK, attribute, nodes_of


def with_weights_as_inputs(model: ir.Model) -> tuple[ir.Model, dict[str, Any]]:
    """Return a copy of the model that takes its weights as further inputs, and the feeds for those."""
    if next(_weights(model), None) is None:
        return model, {}
    model, feeds = model.clone(), dict[str, Any]()
    for value, tensor in list(_weights(model)):
        name = f"{OWN_MARK}weight_{len(feeds)}"
        fed = ir.Value(name=name, type=ir.TensorType(tensor.dtype), shape=ir.Shape(tensor.shape.numpy()))
        value.replace_all_uses_with(fed)
        _remove(value)
        model.graph.inputs.append(fed)
        feeds[name] = _feed(tensor)
    return model, feeds


def _weights(model: ir.Model) -> Iterator[tuple[ir.Value, ir.TensorProtocol]]:
    """Yield the large constants of the graph and its subgraphs, except outputs and packed types."""
    stored = [(value, value.const_value) for graph in model.graphs() for value in graph.initializers.values()]
    stored += [(node.outputs[0], attribute(node, "value")) for node in nodes_of(model, "Constant")]
    for value, tensor in stored:
        if tensor is None or value.is_graph_output():
            continue
        if is_inline_weight(tensor) and tensor.dtype.bitwidth >= 8:
            yield value, tensor


def _remove(value: ir.Value) -> None:
    graph, constant = value.graph, value.producer()
    assert isinstance(graph, ir.Graph)
    if constant is not None:
        graph.remove(constant)
        return
    if value.is_graph_input():
        graph.inputs.remove(value)
    del graph.initializers[value.name or ""]


def _feed(tensor: ir.TensorProtocol) -> Any:
    import onnxruntime

    array = np.ascontiguousarray(tensor.numpy())
    if array.dtype.type.__module__ == "numpy":
        return array
    # onnxruntime takes bfloat16 and the 8-bit floats only as plain bits, with their ONNX type.
    bits = array.view(f"u{array.itemsize}")
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, int(tensor.dtype))
