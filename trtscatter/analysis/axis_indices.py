"""The indices that no site's own range covers: a OneHot's, a RoiAlign's batch indices, the `j` of `x[i, j]`.

The rules, the checks, the reference and the input generator all take their ranges from here.
"""

from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.flat_gathers import flat_gathers
from trtscatter.analysis.sites import Coordinate
from trtscatter.ir.checks import Assumption
from trtscatter.ir.nodes import is_own, label, operator
from trtscatter.ir.tables import ByOperator


@dataclass(frozen=True)
class AxisIndex:
    """A tensor that must address one axis for `node` to compute what PyTorch does."""

    node: ir.Node
    index: ir.Value
    coordinate: Coordinate
    assumption: Assumption
    # The operand that holds the index, if a bad value would make the engine read outside a buffer.
    unsafe_operand: int | None = None


# For each operator with such an index among its operands, a function that returns it, or None.
INDEX_OPERANDS = ByOperator[Callable[[ir.Node, Analysis], AxisIndex | None]]()


def is_in_range(node: ir.Node) -> Assumption:
    return Assumption.about(node, f"the index of {label(node)} is in range", "index")


def unproved_operands(analysis: Analysis) -> list[AxisIndex]:
    """Return the indices from `INDEX_OPERANDS` that are not proved in range, in node order."""
    nodes = [node for node in analysis.nodes_of(*INDEX_OPERANDS) if not is_own(node)]
    found = (INDEX_OPERANDS[operator(node)](node, analysis) for node in nodes)
    return [each for each in found if each is not None and not each.coordinate.is_in_range]


def unproved_indices(analysis: Analysis) -> list[AxisIndex]:
    """Return the `unproved_operands` and the unproved axes of each flattened Gather, in node order."""
    found = unproved_operands(analysis) + [
        AxisIndex(gather, axis.index, axis.coordinate, is_in_range(gather))
        for gather, axes in flat_gathers(analysis).items()
        for axis in axes
        if not axis.coordinate.is_in_range_unless_empty
    ]
    positions = {node: position for position, node in enumerate(analysis.nodes)} if found else {}
    return sorted(found, key=lambda each: positions[each.node])
