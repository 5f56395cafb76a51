"""OneHot: the range of its index, and its form where it computes a shape, which the host has to run."""

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.axis_indices import INDEX_OPERANDS, AxisIndex, is_in_range
from trtscatter.analysis.domains.interval_math import only_value
from trtscatter.analysis.sites import Coordinate
from trtscatter.emit.builder import INT64, Builder
from trtscatter.ir import dims
from trtscatter.ir.nodes import attribute, operand, operator, optional_operand
from trtscatter.options import Settings
from trtscatter.passes.replacement import Matches, Moment, Replacement
from trtscatter.passes.scatter import shape_arithmetic


@INDEX_OPERANDS.of("OneHot")
def _classes(node: ir.Node, analysis: Analysis) -> AxisIndex | None:
    """PyTorch raises for a class outside [0, depth). In other files ONNX's row of zeros may be meant."""
    index, depth = (analysis.facts[optional_operand(node, at)] for at in (0, 1))
    if analysis.model.producer_name != "pytorch" or not index.is_integer or index.rank is None:
        return None
    if (size := only_value(depth)) is None:
        return None
    axis = attribute(node, "axis", -1) % (index.rank + 1)
    coordinate = Coordinate(axis, size, index.interval, wraps=False)
    return AxisIndex(node, operand(node, 0), coordinate, is_in_range(node))


def _match(analysis: Analysis, settings: Settings) -> Matches:
    matches = shape_arithmetic.match(analysis, settings)
    return {node: obstacle for node, obstacle in matches.items() if operator(node) == "OneHot"}


def _emit(b: Builder, node: ir.Node) -> list[ir.Value]:
    shape = b.facts[node.outputs[0]].sizes
    axis = attribute(node, "axis", -1) % len(shape)
    depth = dims.largest(shape[axis])
    index = b.unsqueeze(b.cast(operand(node, 0), INT64), axis)
    index = b.from_end(index, depth)
    places = b.constant(np.arange(depth).reshape([depth if at == axis else 1 for at in range(len(shape))]))
    off, on = (b.slice(operand(node, 2), 0, at, at + 1) for at in (0, 1))
    return [b.op("Where", b.op("Equal", index, places), on, off)]


ONE_HOTS = Replacement(
    name="shape",
    summary=shape_arithmetic.SUMMARY,
    moment=Moment.AFTER_PADDING,
    operators={"OneHot"},
    match=_match,
    emit=_emit,
)
