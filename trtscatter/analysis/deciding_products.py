"""Matrix products that decide an index, so that their rounding can move a point to another bin."""

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.fact import INDEX_TYPES
from trtscatter.ir.dataflow import Dataflow
from trtscatter.ir.nodes import every_node, is_used, operator
from trtscatter.ir.operators import Trait, having

# None stands for an unknown type. TensorRT computes float64 in float32.
_ROUNDED_TYPES = (ir.DataType.FLOAT, ir.DataType.DOUBLE, None)


def deciding_products(analysis: Analysis) -> list[ir.Node]:
    """Return the float32 matrix products whose values reach an integer that is used, last one first.

    Any used integer counts, not only a site's index, because a fixed model may have no site left.
    """
    model, facts = analysis.model, analysis.facts
    nodes = every_node(model)
    pending: list[ir.Value | None] = [
        value
        for node in nodes
        for value in node.outputs
        if facts[value].dtype in INDEX_TYPES and is_used(value)
    ]
    pending += [node.inputs[1] for node in nodes if operator(node) == "Compress"]
    # The walk steps over a call, but the product or the integer may be inside the function.
    links: list[tuple[ir.Value, ir.Value | None]] = []
    for node in nodes:
        if (function := model.functions.get(node.op_identifier())) is not None:
            links += zip(node.outputs, function.outputs, strict=False)
            links += zip(function.inputs, node.inputs, strict=False)
    flow, upstream = Dataflow(model), set[ir.Value]()
    while fresh := flow.upstream(pending, lambda value: value not in upstream):
        upstream.update(fresh)
        pending = [source for result, source in links if result in fresh]
    return [
        node
        for node in reversed(nodes)
        if operator(node) in having(Trait.MATRIX_PRODUCT | Trait.HOLDS_PRODUCTS)
        and any(value in upstream and facts[value].dtype in _ROUNDED_TYPES for value in node.outputs)
    ]
