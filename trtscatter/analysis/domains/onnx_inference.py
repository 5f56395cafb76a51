"""ONNX's own shape inference, asked about one node."""

import functools

import onnx
import onnx_ir as ir
from onnx import helper

from trtscatter.analysis.fact import MAX_ELEMENTS, Inputs
from trtscatter.ir.dims import Dim, PartialShape


@functools.cache
def schema_of(op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset)
    except onnx.defs.SchemaError:
        return None


def is_default(given: ir.Attr, schema: onnx.defs.OpSchema) -> bool:
    if given.name == "dilations":
        return set(given.value or ()) <= {1}
    default = schema.attributes[given.name].default_value if given.name in schema.attributes else None
    return bool(default and default.name and ir.serde.deserialize_attribute(default).value == given.value)


def infer(node: ir.Node, inputs: Inputs, opset: int) -> list[tuple[ir.DataType | None, PartialShape | None]]:
    """Return the type and shape of each output, or an empty list where ONNX cannot tell."""
    schema = schema_of(node.op_type, opset)
    given = {f"in{i}": inputs[i] for i, value in enumerate(node.inputs) if value is not None}
    if schema is None or any(fact.dtype is None for fact in given.values()):
        return []
    names: dict[Dim, str] = {}
    types, constants = {}, {}
    for name, fact in given.items():
        shape = [
            s if isinstance(s, int) else names.setdefault(s, f"size{len(names)}") for s in fact.shape or ()
        ]
        types[name] = helper.make_tensor_type_proto(
            int(fact.dtype or 0), None if fact.shape is None else shape
        )
        if (constant := fact.constant(MAX_ELEMENTS)) is not None:
            constants[name] = onnx.numpy_helper.from_array(constant, name)
    proto = onnx.NodeProto(
        op_type=node.op_type,
        input=["" if value is None else f"in{i}" for i, value in enumerate(node.inputs)],
        output=[f"out{i}" for i in range(len(node.outputs))],
        attribute=[ir.serde.serialize_attribute(found) for found in node.attributes.values()],
    )
    try:
        found = onnx.shape_inference.infer_node_outputs(
            schema, proto, types, constants, opset_imports=[helper.make_opsetid("", opset)]
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError):
        return []
    sizes = {name: size for size, name in names.items()}
    return [_read(found.get(name, onnx.TypeProto()).tensor_type, sizes) for name in proto.output]


def _read(
    tensor: onnx.TypeProto.Tensor, sizes: dict[str, Dim]
) -> tuple[ir.DataType | None, PartialShape | None]:
    shape = [
        dim.dim_value if dim.HasField("dim_value") else sizes.get(dim.dim_param) for dim in tensor.shape.dim
    ]
    dtype = ir.DataType(tensor.elem_type) if tensor.elem_type else None
    return dtype, shape if tensor.HasField("shape") else None
