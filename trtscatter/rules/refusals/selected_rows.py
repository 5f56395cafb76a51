"""NonZero and Compress."""

from collections.abc import Iterator

import onnx_ir as ir

from trtscatter.ir.nodes import label
from trtscatter.ir.source_lines import source_line
from trtscatter.passes.padding.removal import Obstacle, match, refused_selectors
from trtscatter.rules.rule import Context, Problem, Repair, Rule


def _check(context: Context) -> Iterator[Problem]:
    if (plan := context.copy.matched(match)) is None:
        return
    refused = refused_selectors(plan.analysis, context.target)
    for node, obstacle in plan.selectors.items():
        yield _problem(node, refused.get(node), obstacle, context)


def _problem(node: ir.Node, refused: str | None, obstacle: Obstacle | None, context: Context) -> Problem:
    if refused:
        message = f"{context.target.title} refuses {refused}"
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
    and keeps it, unless --remove-nonzero is given; 8.5 does not where it gives a scatter its shapes.
    """,
    help="compute that step on all rows and mask its result with `torch.where`, or target standard TensorRT "
    "from 8.6 on, which takes NonZero",
    check=_check,
)
