"""Operators that ONNX itself defines as a function of simpler ones, written out."""

from typing import Any

import onnx
import onnx_ir as ir

from trtscatter.analysis.domains.onnx_inference import schema_of
from trtscatter.analysis.facts import Facts
from trtscatter.emit.builder import FLOAT, Builder
from trtscatter.ir.editing import inline_functions
from trtscatter.ir.nodes import made_values, subgraphs
from trtscatter.legality.judge import Violation
from trtscatter.legality.use import Use
from trtscatter.passes.restating import restates
from trtscatter.profiles.profile import Profile

# Their definitions hold only what some TensorRT has, and lose no accuracy.
_LAYERS = {"Attention", "CenterCropPad", "GeGLU", "Gelu", "Mish", "RotaryEmbedding", "SwiGLU", "Swish"}
_WINDOWS = {"BlackmanWindow", "HammingWindow", "HannWindow"}
_DOMAIN = "definition"


def _written_out(use: Use) -> tuple[ir.Graph, Facts] | None:
    """Return the node's definition as a flat, typed graph from its given operands to its named results."""
    node, schema = use.node, schema_of(use.op, use.opset)
    operands = [value and _stand_in(use, at) for at, value in enumerate(node.inputs)]
    if schema is None or (function := _function(schema, use, operands)) is None:
        return None
    defaults = [each.default_value for each in schema.attributes.values() if each.default_value.name]
    attributes = {each.name: ir.serde.deserialize_attribute(each) for each in defaults} | dict(
        node.attributes
    )
    results = [ir.Value(name=f"out{at}") for at in range(len(function.outputs))]
    call = ir.node(use.op, operands, attributes, domain=_DOMAIN, outputs=results)
    function.domain, function.opset_imports[""] = _DOMAIN, use.opset
    imports = {"": use.opset, _DOMAIN: 1}
    graph = ir.Graph([value for value in operands if value], results, nodes=[call], opset_imports=imports)
    inline_functions(model := ir.Model(graph, ir_version=10, functions=[function]))
    facts = Facts(model, Profile())
    is_flat = not any(list(subgraphs(each)) for each in graph)
    return (graph, facts) if is_flat and all(facts[v].dtype for v in made_values(model) if v.name) else None


def _stand_in(use: Use, position: int) -> ir.Value:
    fact = use.fact(position)
    return ir.val(
        f"in{position}", fact.dtype, ir.Shape([s if isinstance(s, int) else None for s in fact.sizes])
    )


def _function(schema: Any, use: Use, operands: list[ir.Value | None]) -> ir.Function | None:
    """Return ONNX's function for the node, with only the outputs that the node names."""
    plain = [version for version in schema.function_opset_versions if version <= use.opset]
    typed = [version for version in schema.context_dependent_function_opset_versions if version <= use.opset]
    if plain:
        data = schema.get_function_with_opset_version(max(plain))
    elif typed:
        types = [(ir.to_proto(v).type if v else onnx.TypeProto()).SerializeToString() for v in operands]
        node = ir.to_proto(use.node).SerializeToString()
        data = schema.get_context_dependent_function_with_opset_version(max(typed), node, types)
    else:
        return None
    function = onnx.FunctionProto.FromString(data)
    function.output[:] = [
        name for name, value in zip(function.output, use.node.outputs, strict=False) if value.name
    ]
    is_whole = function.node and set(function.output) <= {
        name for each in function.node for name in each.output
    }
    return ir.serde.deserialize_function(function) if is_whole else None


def _obstacle(violation: Violation) -> str | None:
    return None if _written_out(violation.use) else "ONNX gives no plain definition of this form"


@restates(
    "missing operator",
    "attention",
    "window type",
    operators=_LAYERS | _WINDOWS,
    summary="ONNX's definition of it",
    obstacle=_obstacle,
)
def write_out(b: Builder, use: Use) -> list[ir.Value]:
    written = _written_out(use)
    assert written is not None
    graph, facts = written
    new: dict[ir.Value | None, Any] = {None: None}
    new |= zip(graph.inputs, filter(None, use.node.inputs), strict=True)
    for node in graph:
        operands, dtypes = [new[v] for v in node.inputs], [facts[v].dtype or FLOAT for v in node.outputs]
        made = b.node(node.op_type, operands, dict(node.attributes), dtypes, salt=node)
        new |= zip(node.outputs, made, strict=True)
    results = (new[value] for value in graph.outputs)
    return [next(results) if old.name else old for old in use.node.outputs]
