"""A planted fault's models in another float type, behind layers that hide a fault or magnify rounding."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

TYPES = {"float32": TensorProto.FLOAT, "float16": TensorProto.FLOAT16, "bfloat16": TensorProto.BFLOAT16}
# From `result`, the site's result on one axis, to `y`.
HEADS = {
    "none": "y = Identity(result)",
    "softmax": "y = Softmax(result)",
    "LayerNorm": "length = Shape(result) gain = Expand(gain_1, length) y = LayerNormalization(result, gain)",
    "threshold": "y = Greater(result, threshold)",
    "top-k": "padded = Concat<axis=0>(result, filler) best, y = TopK(padded, k)",
    "mixed scales": """given = Reshape(data, one_axis) corners = CastLike(given, result)
        boxes = Mul(corners, pixels) scores = Sigmoid(result) y = Concat<axis=0>(boxes, scores, filler)""",
}
_RESULT_TYPES = {"threshold": TensorProto.BOOL, "top-k": TensorProto.INT64}
_FLOATS = {"gain_1": 1, "threshold": 0.5, "pixels": 640, "filler": [-10000] * 3}
_INTEGERS = {"one_axis": [-1], "k": [3]}


def variant(fault, model, type_name, head):
    """`model` is the fault's right or wrong one, and is edited."""
    graph, element_type = model.graph, TYPES[type_name]
    if not fault.keeps_type:
        _retype(graph, element_type)
    text = f"typed = Cast<to={element_type}>(out) result = Reshape(typed, one_axis) {HEADS[head]}"
    nodes = onnx.parser.parse_graph(f"head () => () {{ {text} }}").node
    dtype = helper.tensor_dtype_to_np_dtype(element_type)
    constants = {name: np.array(x, dtype) for name, x in _FLOATS.items()} | _INTEGERS
    for name in sorted(constants.keys() & {name for node in nodes for name in node.input}):
        graph.initializer.append(numpy_helper.from_array(np.asarray(constants[name]), name))
    graph.node.extend(nodes)
    graph.output[0].CopyFrom(
        helper.make_tensor_value_info("y", _RESULT_TYPES.get(head, element_type), [None])
    )
    return model


def _retype(graph, element_type):
    dtype = helper.tensor_dtype_to_np_dtype(element_type)
    for value in graph.input:
        if value.type.tensor_type.elem_type == TensorProto.FLOAT:
            value.type.tensor_type.elem_type = element_type
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = element_type
        if attribute.name == "value" and attribute.t.data_type == TensorProto.FLOAT:
            attribute.t.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(attribute.t).astype(dtype)))
