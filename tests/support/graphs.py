"""Small ONNX models, written by hand."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def parse(text, opset=20, functions="", imports=""):
    """A model from ONNX's text syntax, its nodes named after their first outputs."""
    header = f'<ir_version: 10, opset_import: ["": {opset}{imports}]>'
    model = onnx.parser.parse_model(f"{header}\n{text}\n{functions}")
    _name_nodes(model.graph)
    return model


def _name_nodes(graph):
    for node in graph.node:
        node.name = node.name or f"node_{node.output[0]}"
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _name_nodes(attribute.g)


def tensor_info(name, array, shape=None):
    element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element_type, array.shape if shape is None else shape)


def model_of(nodes, arrays, output, *, shapes=None, constants=(), opset=20):
    """`arrays` become inputs, or initializers if named in `constants`. The output is called `out`."""
    shapes = shapes or {}
    inputs = [tensor_info(name, x, shapes.get(name)) for name, x in arrays.items() if name not in constants]
    initializers = [numpy_helper.from_array(np.asarray(arrays[name]), name) for name in constants]
    outputs = [tensor_info("out", output, shapes.get("out"))]
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def histogram(bins=20, values=4096, reduction="add"):
    spelled = "" if reduction == "none" else f', reduction="{reduction}"'
    return parse(f"""histogram (float[1,{bins}] data, int64[1,{values}] index, float[1,{values}] updates)
        => (float[1,{bins}] out) {{ out = ScatterElements<axis=1{spelled}>(data, index, updates) }}""")


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)


def count_nodes(model, op_type):
    return sum(node.op_type == op_type for node in all_nodes(model.graph))
