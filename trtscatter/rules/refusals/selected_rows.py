"""The rule for the selections, such as NonZero, whose output sizes depend on the data."""

from collections.abc import Iterator
from dataclasses import replace

import onnx_ir as ir

from trtscatter.ir.nodes import behind, label, operator, optional_operand
from trtscatter.ir.operators import SELECTORS, Trait, having
from trtscatter.passes.early_returns import working_branches
from trtscatter.passes.padding.removal import Obstacle, match
from trtscatter.passes.padding.sources import refused_lengths, refused_selectors
from trtscatter.passes.replacement import replacements
from trtscatter.rules.rule import Context, Problem, Repair, Rule

_SUPPRESSING = having(Trait.COMPARES_BOXES)
_OTHER_TARGET = "target standard TensorRT from 8.6 on, which takes NonZero"


def _check(context: Context) -> Iterator[Problem]:
    if (plan := context.copy.matched(match)) is None:
        return
    refused = refused_selectors(plan.analysis, context.target)
    everywhere = {obstacle for node, obstacle in plan.selectors.items() if node.op_type != "NonZero"}
    # TS118 and TS121 report the lengths that the target refuses.
    told = {each.node for each in refused_lengths(plan.lengths, plan.analysis, context.settings)}
    going = _replaced_first(context) if any(plan.selectors.values()) else set()
    for node, obstacle in plan.selectors.items():
        if node in told:
            continue
        if obstacle is not None and label(obstacle.node) in going:
            obstacle = None
        problem = _problem(node, refused.get(node), obstacle, context)
        if obstacle is not None and node in refused and obstacle not in everywhere and not obstacle.remedy:
            problem = replace(problem, help=f"{RULE.help}; or {_OTHER_TARGET}")
        yield problem


def _replaced_first(context: Context) -> set[str]:
    """Return the nodes that a pass replaces before the rows are padded, when the rule runs again.

    They go by their labels, since the plan for an old opset is of an upgraded copy.
    """
    opened = context.copy.matched(working_branches)
    nodes = [*opened, *(inner for branch in opened.values() for inner in branch)]
    for each in filter(lambda each: each.selects, replacements()):
        nodes += [node for node, obstacle in context.copy.matched(each.match).items() if obstacle is None]
    return set(map(label, nodes))


def _keeps_boxes(node: ir.Node) -> bool:
    """Return whether the selection is the end of a suppression, of which the user knows no NonZero."""
    mask = optional_operand(node, 0)
    return mask is not None and operator(behind(mask, "And").producer()) in _SUPPRESSING


def _problem(node: ir.Node, refused: str | None, obstacle: Obstacle | None, context: Context) -> Problem:
    if refused and _keeps_boxes(node):
        kept = "the boxes that non-maximum suppression keeps, whose number depends on the data"
        message = f"{context.target.title} cannot select {kept}"
    elif refused:
        message = f"{context.target.title} refuses {refused}"
    elif operator(node) not in SELECTORS:
        message = f"the length of a tensor depends on the value of {node.op_type}"
    else:
        message = f"the size of {node.op_type} depends on the data"
    if obstacle is None:
        fixing = "`trtscatter fix` keeps the selected rows at full length, with their count"
        return Problem("error" if refused else "note", message, (), Repair.NODE, fixing, node)
    details = (f"Its rows cannot be kept at full length: {obstacle}.",)
    return Problem("error" if refused else "warning", message, details, help=obstacle.remedy, node=node)


RULE = Rule(
    code="TS120",
    title="rows selected by a mask or by `unique`",
    explanation="""
    `x[mask]`, `x[mask] = v`, `masked_scatter`, `torch.where(mask)` and `unique_consecutive` export as
    NonZero. Its size, like that of `torch.unique`, is known only when the model runs. TensorRT-RTX refuses
    NonZero, and no TensorRT has Compress or finds distinct values. `trtscatter fix` keeps the selected rows
    in a tensor with room for all rows, until a scatter or a reduction ends the selection. Where their count
    sets the size of an output, that takes --pad-outputs. Where they reach an operator that padding would
    change, that part of the graph stays as it is. Standard TensorRT takes NonZero and keeps it, unless
    --remove-nonzero is given or --pad-outputs needs it gone; 8.5 does not where it gives a scatter its
    shapes.
    """,
    help="compute that step on all rows, before the selection, and mask with `torch.where`; or end the model "
    "before it, with --pad-outputs",
    check=_check,
)
