"""Writing a model in an older opset, for a parser that misreads how a newer one spells an operator.

ONNX's own converter lacks most steps down. It is needed here only from opset 17 up, where nearly every new
version of an operator just adds a type, an attribute or an optional input.
"""

from typing import Any

import onnx
import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains.onnx_inference import is_default, schema_of
from trtscatter.analysis.fact import HALVES
from trtscatter.ir import plugin
from trtscatter.ir.editing import inline_functions, remove_unused
from trtscatter.ir.nodes import OWN_MARK, attribute, label, nodes_in, opset, optional_operand
from trtscatter.ir.operators import Trait, having

# Their new versions give other values for the same inputs and attributes.
_REDEFINED = frozenset({"DFT", "GroupNormalization"})
_SAMPLING_MODES = {"linear": "bilinear", "cubic": "bicubic"}


def obstacle(analysis: Analysis, version: int) -> str | None:
    """Return why the model cannot be written in this opset, or None."""
    if plugin.plugin_nodes(analysis.model):
        return f"the plugin's nodes cannot be written in opset {version}"
    bodies = [node for function in analysis.model.functions.values() for node in nodes_in(function)]
    for node in (*nodes_in(analysis.model.graph), *bodies):
        if _has_changed(node, analysis, version) and _older_form(node, analysis, version) is None:
            return f"that takes opset {version}, which cannot say {node.op_type} {label(node)}"
    return None


def lower_opset(analysis: Analysis, version: int) -> None:
    """Edit the model, which has no `obstacle`."""
    model, sources = analysis.model, []
    inline_functions(model)
    for node in nodes_in(model.graph):
        if _has_changed(node, analysis, version) and (form := _older_form(node, analysis, version)):
            count, attributes = form
            if _needs_float32(node, analysis):
                _widen_operand(node)
            sources += [source for value in node.inputs[count:] if value and (source := value.producer())]
            dropped = [value for value in node.inputs[count:] if value and value.is_initializer()]
            node.resize_inputs(count)
            node.attributes.clear()
            node.attributes.update({a.name: a for a in ir.convenience.convert_attributes(attributes)})
            for value in dropped:
                if value.graph and not (value.uses() or value.is_graph_input() or value.is_graph_output()):
                    value.graph.initializers.pop(value.name or "")
    remove_unused(sources)
    model.opset_imports.update(
        {domain: version for domain in ("", "ai.onnx") if domain in model.opset_imports}
    )


def _needs_float32(node: ir.Node, analysis: Analysis) -> bool:
    """IsInf takes half precision only from opset 20, and gives the same for a wider copy."""
    return node.op_type == "IsInf" and analysis.facts[node.inputs[0]].dtype in HALVES


def _widen_operand(node: ir.Node) -> None:
    name = f"{node.outputs[0].name}{OWN_MARK}float32"
    wide = ir.Value(name=name, type=ir.TensorType(ir.DataType.FLOAT))
    node.prepend(ir.node("Cast", node.inputs, {"to": int(ir.DataType.FLOAT)}, outputs=[wide], name=name))
    node.replace_input_with(0, wide)


def _has_changed(node: ir.Node, analysis: Analysis, version: int) -> bool:
    schema = schema_of(node.op_type, opset(analysis.model)) if node.domain in ("", "ai.onnx") else None
    return schema is not None and schema.since_version > version


def _older_form(node: ir.Node, analysis: Analysis, version: int) -> tuple[int, dict[str, Any]] | None:
    """Return the node's number of inputs and its attributes in the older opset, or None."""
    old, new = schema_of(node.op_type, version), schema_of(node.op_type, opset(analysis.model))
    if old is None or new is None or node.op_type in _REDEFINED:
        return None
    if not (_takes_types(old, node, analysis) or _needs_float32(node, analysis)):
        return None
    attributes: dict[str, Any] = dict(node.attributes)
    count = max((position + 1 for position, value in enumerate(node.inputs) if value is not None), default=0)
    if node.op_type in having(Trait.REDUCES) and "axes" in old.attributes and count > 1:
        given = optional_operand(node, 1)
        stored = ir.convenience.get_const_tensor(given) if given else None
        if (
            axes := stored.numpy().ravel().tolist() if stored is not None else analysis.facts[given].ints()
        ) is None:
            return None
        count, attributes = 1, attributes | ({"axes": axes} if axes else {})
        if axes:
            attributes.pop("noop_with_empty_axes", None)
    elif node.op_type == "GridSample" and (mode := attribute(node, "mode")) in _SAMPLING_MODES:
        attributes["mode"] = _SAMPLING_MODES[mode]
    elif node.op_type == "Split" and version < 18:
        attributes.pop("num_outputs", None)  # an uneven Split has been given its sizes by now
    for name in attributes.keys() - old.attributes.keys():
        if not is_default(attributes.pop(name), new):
            return None
    return (max(count, min(len(node.inputs), old.min_input)), attributes) if count <= old.max_input else None


def _takes_types(schema: onnx.defs.OpSchema, node: ir.Node, analysis: Analysis) -> bool:
    pairs = [*zip(schema.inputs, node.inputs, strict=False), *zip(schema.outputs, node.outputs, strict=False)]
    types = ((formal, analysis.facts[value].dtype) for formal, value in pairs)
    return all(not dtype or f"tensor({dtype.name.lower()})" in formal.types for formal, dtype in types)
