"""NonZero and Compress. Whether one can go is found by removing it from a copy."""

from collections.abc import Iterator

import onnx_ir as ir

from trtscatter.graph.analysis import analyse
from trtscatter.graph.nodes import label, opset
from trtscatter.graph.source_lines import source_line
from trtscatter.graph.upgrade import OLDEST_OPSET, upgraded
from trtscatter.lowerings.masks.removal import Obstacle, is_refused, remove_masks, unwanted_selectors
from trtscatter.rules.rule import Context, Problem, Repair, Rule


def _check(context: Context) -> Iterator[Problem]:
    model, settings = context.analysis.model, context.settings
    if not unwanted_selectors(model, settings):
        return
    trial = analyse(model if opset(model) >= OLDEST_OPSET else upgraded(model), context.analysis.profile)
    for node, obstacle in remove_masks(trial, settings).selectors.items():
        yield _problem(node, obstacle, context)


def _problem(node: ir.Node, obstacle: Obstacle | None, context: Context) -> Problem:
    refused = is_refused(node, context.target)
    if refused:
        message = f"{context.target.title} refuses {node.op_type}, whose size depends on the data"
    else:
        message = f"the size of {node.op_type} depends on the data"
    if obstacle is None:
        fixing = "`trtscatter fix` keeps the selected rows at full length, with their count"
        return Problem("error" if refused else "note", message, (), Repair.MASK, fixing, node)
    source = source_line(obstacle.node)
    place = "" if source is None else f", {source.file}:{source.line}"
    details = (
        f"Its rows cannot be kept at full length: {label(obstacle.node)} "
        f"({obstacle.node.op_type}{place}) {obstacle.reason}.",
    )
    return Problem("error" if refused else "warning", message, details, help=obstacle.remedy, node=node)


RULE = Rule(
    code="TS120",
    title="rows selected by a mask",
    explanation="""
    `x[mask]`, `x[mask] = v`, `masked_scatter` and `torch.where(mask)` export as NonZero, whose size is
    known only when the model runs. TensorRT-RTX refuses it, and no TensorRT has Compress. `trtscatter fix`
    keeps the selected rows in a tensor with room for all rows, until a scatter or a reduction ends the
    selection. It cannot where their count sets the size of an output, or reaches an operator that
    padding would change: that part of the graph then stays as it is. Standard TensorRT takes NonZero
    and keeps it, unless --remove-nonzero is given.
    """,
    help="compute that step on all rows and mask its result with `torch.where`, or target standard TensorRT, "
    "which takes NonZero",
    check=_check,
)
