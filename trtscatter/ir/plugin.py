"""The nodes of this project's TensorRT plugin: all that the rest of the package knows about them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from trtscatter.ir.dims import PartialShape
from trtscatter.ir.nodes import attribute, nodes_in, optional_operand

DOMAIN = "trt.plugins"
INT32 = ir.DataType.INT32
FLOAT_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
VALUE_TYPES = (*FLOAT_TYPES, INT32, ir.DataType.INT64)


@dataclass(frozen=True)
class PluginLayer:
    """The signature of one plugin layer, as plugins/tensorrt declares it."""

    name: str
    inputs: tuple[str, ...]
    fields: tuple[str, ...]
    # For each output: its type (None: that of the first input), and the input whose shape it has (None: [1]).
    outputs: tuple[tuple[ir.DataType | None, str | None], ...]
    # The inputs whose values are combined into the first output; the data comes first.
    terms: tuple[str, ...]
    # Each index, with the input that it points into.
    indices: tuple[tuple[str, str], ...]

    @property
    def identifier(self) -> tuple[str, str, str]:
        return DOMAIN, self.name, ""

    def attributes(self, **fields: str | int) -> dict[str, Any]:
        """Return a node's attributes: these fields, plus the version and namespace that find the plugin."""
        given = {
            name: value if isinstance(value := fields[name], str) else int(value) for name in self.fields
        }
        return {"format_version": 1, **given, "plugin_version": "1", "plugin_namespace": ""}


SCATTER = PluginLayer(
    "TrtScatter",
    inputs=("data", "indices", "updates"),
    fields=("axis", "reduction", "include_self", "deterministic", "count_bad_indices"),
    outputs=((None, "data"), (INT32, None)),
    terms=("data", "updates"),
    indices=(("indices", "data"),),
)
ORDER = PluginLayer(
    "TrtScatterOrder",
    inputs=("bins", "indices"),
    fields=(),
    outputs=((INT32, "indices"), (INT32, "indices")),
    terms=(),
    indices=(("indices", "bins"),),
)
MESSAGES = PluginLayer(
    "TrtScatterMessages",
    inputs=("data", "indices", "order", "rows", "sources", "weights"),
    fields=("reduction", "include_self"),
    outputs=((None, "data"),),
    terms=("data", "rows", "weights"),
    indices=(("indices", "data"), ("sources", "rows")),
)
LAYERS = {layer.identifier: layer for layer in (SCATTER, ORDER, MESSAGES)}


def layer_of(node: ir.Node) -> PluginLayer | None:
    return LAYERS.get(node.op_identifier())


def plugin_nodes(model: ir.Model) -> list[ir.Node]:
    return [node for node in nodes_in(model.graph) if layer_of(node)]


def users_functions(model: ir.Model) -> dict[Any, ir.Function]:
    """Return the model's local functions, except those that only stand in for a plugin layer."""
    return {name: body for name, body in model.functions.items() if name not in LAYERS}


def term_positions(node: ir.Node) -> list[int]:
    """Return the positions of the plugin node's inputs whose values are combined into its first output."""
    layer = LAYERS[node.op_identifier()]
    return [layer.inputs.index(name) for name in layer.terms]


def index_uses(node: ir.Node) -> Iterator[tuple[ir.Value | None, ir.Value | None, int]]:
    """Yield (index, tensor that it points into, axis) for each index of a plugin node."""
    layer = LAYERS[node.op_identifier()]
    for names in layer.indices:
        index, target = (optional_operand(node, layer.inputs.index(name)) for name in names)
        yield index, target, attribute(node, "axis", 0)


def output_outlines(
    layer: PluginLayer, dtype: ir.DataType | None, shapes: Sequence[PartialShape | None]
) -> list[tuple[ir.DataType | None, PartialShape | None]]:
    """Infer the type and shape of each output from the first input's type and the shapes of all inputs."""
    by_name = dict(zip(layer.inputs, shapes, strict=False))
    return [(own or dtype, (1,) if like is None else by_name.get(like)) for own, like in layer.outputs]
