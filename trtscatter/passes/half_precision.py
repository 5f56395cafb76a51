"""`--fp16` and `--bf16`: casts around the layers that gain from them, as `torch.autocast` adds.

Everything else keeps its type, so sums over bins and normalisations stay in float32.
"""

from collections.abc import Iterator

import onnx_ir as ir

from trtscatter.analysis.domains.folding import plain_attributes
from trtscatter.analysis.fact import INDEX_TYPES
from trtscatter.analysis.facts import Facts
from trtscatter.emit.builder import FLOAT, Builder
from trtscatter.ir.dataflow import Dataflow
from trtscatter.ir.editing import inline_functions
from trtscatter.ir.nodes import nodes_in, operator
from trtscatter.ir.operators import Trait, having
from trtscatter.profiles.profile import Profile

# What a coordinate goes through on its way to a bin. An activation is not among them: it ends the geometry.
_ARITHMETIC = (
    having(Trait.EXACT | Trait.ROUNDS_ONCE | Trait.CAST | Trait.SCATTER | Trait.CONTROL_FLOW)
    | having(Trait.MATRIX_PRODUCT | Trait.ACCUMULATES)
    | {"Mod", "Sum", "Acos", "Asin", "Atan", "Cos", "Sin", "Log"}
) - {"Relu", "ThresholdedRelu"}


def half_matrix_product(
    b: Builder, node: ir.Node, dtype: ir.DataType = ir.DataType.FLOAT16
) -> list[ir.Value]:
    inputs = [value for value in node.inputs if value is not None]
    if operator(node) not in having(Trait.MATRIX_PRODUCT) or any(b.facts[v].dtype != FLOAT for v in inputs):
        return []
    halves = [b.cast(value, dtype) for value in inputs]
    return [b.cast(b.op(node.op_type, *halves, **plain_attributes(node)), FLOAT)]


def with_bfloat16_products(model: ir.Model, profile: Profile) -> ir.Model:
    """Return a copy whose matrix products are in bfloat16, except those that compute an integer."""
    inline_functions(copy := model.clone())
    b = Builder(copy, Facts(copy, profile))
    kept = integer_products(copy, b.facts)
    nodes = [node for node in nodes_in(copy.graph) if node not in kept]
    is_changed = b.rewrite(nodes, lambda b, node: half_matrix_product(b, node, ir.DataType.BFLOAT16))
    return copy if is_changed else model


def integer_products(model: ir.Model, facts: Facts) -> set[ir.Node]:
    """Return the matrix products whose results are cast to integers, with only arithmetic in between.

    bfloat16 cannot count past 256, so it would move such an index.
    """

    def cast_floats() -> Iterator[ir.Value | None]:
        for node in nodes_in(model.graph):
            if operator(node) in having(Trait.CAST) and facts[node.outputs[0]].dtype in INDEX_TYPES:
                yield node.inputs[0]

    def is_coordinate(value: ir.Value) -> bool:
        dtype, maker = facts[value].dtype, value.producer()
        is_float = dtype is None or dtype.is_floating_point()
        return is_float and (maker is None or operator(maker) in _ARITHMETIC)

    makers = (value.producer() for value in Dataflow(model).upstream(cast_floats(), is_coordinate))
    return {node for node in makers if node is not None and operator(node) in having(Trait.MATRIX_PRODUCT)}
