"""Restoring the `add` reduction of scatters that an exporter wrote as overwrites."""

import onnx_ir as ir

from trtscatter.analysis.sites import Site
from trtscatter.emit.builder import Builder
from trtscatter.errors import TrtscatterError
from trtscatter.ir.editing import remove_unused
from trtscatter.ir.nodes import behind, operand, opset
from trtscatter.passes.base import PassResult, WorkingCopy, rewritten
from trtscatter.passes.exporter.sum_traces import LostSum, lost_sums
from trtscatter.passes.opset import raise_opset

# The first opset whose scatters have a reduction.
_ACCUMULATING_OPSET = 16
# The `meta` key under which a repaired node keeps its `LostSum`.
REPAIRED = "lost_sum"


def raise_for_sums(copy: WorkingCopy) -> PassResult:
    """Raise the opset to one whose scatters can add. If that fails, refuse each lost sum."""
    if opset(copy.model) >= _ACCUMULATING_OPSET or not (wanted := _to_restore(copy)):
        return PassResult()
    try:
        return raise_opset(copy, _ACCUMULATING_OPSET)
    except TrtscatterError as error:
        return PassResult(refused={lost.site.node: str(error) for lost in wanted})


def restore_sums(copy: WorkingCopy) -> PassResult:
    """Repair the sums that the exporter's nodes prove, and with --unsafe-fixes all that may be sums."""
    refused = copy.result(raise_for_sums).refused
    if refused or not (wanted := _to_restore(copy)):
        return PassResult(refused=refused)
    for lost in wanted:
        node = lost.site.node
        node.attributes["reduction"], node.meta[REPAIRED] = ir.AttrString("reduction", "add"), lost
    _align([lost.site for lost in wanted if lost.is_misshapen], copy)
    return rewritten([lost.site.node for lost in wanted], "accumulate", "the overwrite made a sum")


def _to_restore(copy: WorkingCopy) -> list[LostSum]:
    return [lost for lost in lost_sums(copy.analysis) if lost.is_proved or copy.settings.unsafe_fixes]


def _align(sites: list[Site], copy: WorkingCopy) -> None:
    """Give the index and the updates of each `index_add` one shape, starting from the call's own operands."""
    b, replaced = Builder(copy.model, copy.analysis.facts), list[ir.Node]()
    for site in sites:
        b.before(site.node)
        spread, expand = (operand(site.node, position).producer() for position in (1, 2))
        assert spread is not None and expand is not None
        positions, source = behind(operand(spread, 0), "Unsqueeze"), operand(expand, 0)
        along_axis = [-1 if axis == site.axis else 1 for axis in range(len(site.data_shape))]
        one_row = [1 if axis == site.axis else size for axis, size in enumerate(site.data_shape)]
        index = b.expand(b.op("Reshape", positions, b.constant(along_axis)), tuple(one_row))
        updates = b.op("Expand", source, b.op("Shape", index))
        site.node.replace_input_with(1, b.op("Expand", index, b.op("Shape", updates)))
        site.node.replace_input_with(2, updates)
        replaced += [spread, expand]
    remove_unused(replaced)
    b.finish()
