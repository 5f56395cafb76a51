from collections.abc import Iterator

from trtscatter.ir.nodes import label
from trtscatter.passes.exporter.mask_indices import misread_masks, restore_masks
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule

_ORIGIN = "TorchScript exports `x[mask, i] = v` so. It also writes to row 0, or fails, in every runtime."


def _check(context: Context) -> Iterator[Problem]:
    analysis = context.analysis
    for node in context.copy.result(restore_masks).changed:
        yield Problem("error", _message(label(node)), (_ORIGIN,), Repair.DONE, RUN_FIX, node)
    for node in misread_masks(analysis.model, analysis.facts):
        yield Problem("error", _message(label(node)), (_ORIGIN,), node=node)


def _message(name: str) -> str:
    return f"{name} gives the coordinates of several axes as the index of one"


RULE = Rule(
    code="TS312",
    title="mask misread beside another index",
    explanation="""
    For an assignment through a mask and a further index or slice, as in `x[mask, 1] = v` or
    `x[mask, :] = v`, TorchScript's exporter adds axes to the mask before it lists the true positions.
    The coordinates of those axes, all zero, then count as positions too. `fix` repairs it for a mask
    of one axis. With more axes the file no longer says what was meant.
    """,
    help="export it with `trtscatter export`, or write the assignment with `torch.where`",
    check=_check,
)
