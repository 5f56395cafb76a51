"""Holds each node that a fix added, with its types, against the target's table and NVIDIA's operator list."""

import onnx
import onnx_ir as ir

from trtscatter.analysis.fact import type_name
from trtscatter.target import parse_target

# NVIDIA's list for 8.5 has each of these, and no later one drops any.
_ARITHMETIC = "Abs Add Div Equal Greater GreaterOrEqual IsNaN Less LessOrEqual Max Min Mul Neg Range Sub"
_MOVES = "Concat Constant Expand Identity Reshape Shape Slice Squeeze Transpose Unsqueeze"


def _types_by_operator(target):
    """None of them takes a type that only passes through a gather or a cast."""
    numbers = target.scatter_types - {"int8"}
    floats = {name for name in numbers if "float" in name}
    groups = {
        _ARITHMETIC: numbers,
        "And Not Or": {"bool"},
        "Ceil Floor MatMul": floats,
        "Loop": {"int64"},
        "Where": numbers | {"bool"},
        _MOVES: target.gather_types,
        "Gather GatherElements GatherND": target.gather_types,
        "ScatterElements ScatterND": target.scatter_types,
        "ReduceMax ReduceMin ReduceProd ReduceSum": numbers if target.has_integer_reduce else floats,
        "CumSum": numbers if target.has_fast_integer_cumsum else floats,
        "Cast": target.cast_types,
    }
    return {name: types for names, types in groups.items() for name in names.split()}


def _typed_nodes(model):
    """Each node with the type that it works on and that of its result, by ONNX's own inference."""
    for node in ir.from_proto(onnx.shape_inference.infer_shapes(model)).graph.all_nodes():
        operands = [value for value in node.inputs if value is not None]
        worked_on = operands[node.op_type == "Where"] if operands else node.outputs[0]
        yield node, *(value.dtype and type_name(value.dtype) for value in (worked_on, node.outputs[0]))


def _fault(node, source, result, target, types):
    name, reduction = node.op_type, node.attributes.get_string("reduction")
    if node.domain:
        return None if target.takes_our_plugin else "no plugin"
    if name not in types or name in target.missing_operators:
        return "no such layer"
    # An engine's input may have its shape read whatever its type.
    if source not in types[name] and not (name == "Shape" and source in target.cast_types):
        return "not for this type"
    if name == "Cast":
        is_through_float = bool({"float16", "float32"} & {source, result})
        is_refused = "uint8" in (source, result) and not (target.casts_uint8_freely or is_through_float)
        return "no such cast" if is_refused or result not in target.cast_types else None
    if name == "ScatterND" and reduction and not (reduction == "none" and target.takes_spelled_none):
        return "no reduction"
    if name == "ScatterElements" and reduction not in (None, "none"):
        is_taken = source in target.nvidia_plugin_types and node.inputs[1].dtype == ir.DataType.INT64
        return None if is_taken else "not in NVIDIA's plugin"
    if name in ("ReduceMax", "ReduceMin", "ReduceProd") and len(node.inputs) > 1:
        return None if target.reads_reduce_axes_input else "its axes are ignored"
    return None


def illegal_nodes(fixed, target, original=None):
    """What the target lacks. A layer that `original` has too may have been copied, and is its author's."""
    target = parse_target(target)
    types = _types_by_operator(target)
    theirs = {(node.op_type, *pair) for node, *pair in (_typed_nodes(original) if original else ())}
    return {
        f"{node.op_type} of {source} to {result}: {fault}"
        for node, source, result in _typed_nodes(fixed)
        if "/trtscatter/" in (node.name or "")
        if (node.op_type, source, result) not in theirs or node.op_type.startswith(("Scatter", "Cast", "Mod"))
        if (fault := _fault(node, source, result, target, types))
    }
