from collections.abc import Iterator

from trtscatter.ir.nodes import label
from trtscatter.passes.exporter.mask_indices import misread_masks, restore_masks
from trtscatter.passes.exporter.row_masks import find_row_masks, restore_row_masks
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule

_ORIGIN = "TorchScript exports `x[mask, i] = v` so. It also writes to row 0, or fails, in every runtime."
_FILL = "TorchScript exports `x[mask] = number` as it does `x.masked_fill(mask, number)`."
_EITHER = "if it is an assignment, use `trtscatter export`; if it is `masked_fill`, use --ignore TS312"


def _check(context: Context) -> Iterator[Problem]:
    analysis = context.analysis
    for node in context.copy.result(restore_masks).changed:
        yield Problem("error", _message(label(node)), (_ORIGIN,), Repair.DONE, RUN_FIX, node)
    for node in misread_masks(analysis.model, analysis.facts):
        yield Problem("error", _message(label(node)), (_ORIGIN,), node=node)
    for node in context.copy.result(restore_row_masks).changed:
        message = f"{label(node)} puts a mask of the first axes on the last ones"
        yield Problem("error", message, (_FILL,), Repair.DONE, RUN_FIX, node)
    for node in context.copy.matched(find_row_masks).ambiguous:
        message = (
            f"{label(node)} masks the last axes, and the file does not tell whether the first were meant"
        )
        yield Problem("error", message, (_FILL,), help=_EITHER, node=node)


def _message(name: str) -> str:
    return f"{name} gives the coordinates of several axes as the index of one"


RULE = Rule(
    code="TS312",
    title="mask misread in an assignment",
    explanation="""
    For an assignment through a mask and a further index or slice, as in `x[mask, 1] = v` or
    `x[mask, :] = v`, TorchScript's exporter adds axes to the mask before it lists the true positions.
    The coordinates of those axes, all zero, then count as positions too. `fix` repairs it for a mask
    of one axis. With more axes the file no longer says what was meant. The exporter also puts the mask
    of `x[mask] = number` on the last axes of `x`. `fix` moves it to the first where it fits only those.
    """,
    help="export it with `trtscatter export`, or write the assignment with `torch.where`",
    check=_check,
)
