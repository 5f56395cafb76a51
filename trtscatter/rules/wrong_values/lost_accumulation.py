from collections.abc import Iterator

from trtscatter.analysis.sites import Site
from trtscatter.ir import dims
from trtscatter.ir.nodes import label
from trtscatter.passes.exporter.accumulation import REPAIRED, restore_sums
from trtscatter.passes.exporter.sum_traces import LostSum, lost_sums
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule

_LOSS = "Where an index repeats, one value survives in place of the sum, in every runtime."


def _check(context: Context) -> Iterator[Problem]:
    result = context.copy.result(restore_sums)
    for node in result.changed:
        lost: LostSum = node.meta[REPAIRED]
        if lost.is_proved:
            yield Problem("error", _message(lost), (_LOSS,), Repair.DONE, RUN_FIX, node)
        else:
            message = f"{label(node)} overwrites zeros, and is taken to be a sum"
            yield Problem("warning", message, (_LOSS,), Repair.DONE, "--unsafe-fixes makes it a sum", node)
    for lost in lost_sums(context.analysis):
        node, repeats = lost.site.node, _repeats(lost.site, context)
        if lost.needs_repeats and not repeats:
            continue
        if (reason := result.refused.get(node)) is not None:
            yield Problem(
                "error", _message(lost), (_LOSS,), help=f"it cannot be rewritten: {reason}", node=node
            )
        else:
            details = (f"A sum by {lost.call} is exported as the same nodes.", _LOSS, *repeats)
            yield Problem("error", _message(lost), details, node=node)


def _message(lost: LostSum) -> str:
    if lost.is_proved:
        return f"{lost.call} was exported as an overwrite, {lost.site.label}"
    return f"{lost.site.label} overwrites zeros, and the file does not tell whether a sum was meant"


def _repeats(site: Site, context: Context) -> list[str]:
    """Give the evidence, if there is any, that an index does repeat."""
    if seen := next((seen for seen in context.seen(site) if seen.repeats), None):
        return [f"{seen.repeats} of its writes repeat an index."]
    for corner, (writes, bins) in dims.corners(site.writes, site.bins).items() if site.is_sound else ():
        if writes > bins:
            where = corner and f" at {corner}"
            return [f"It writes {writes} times into {bins} places{where}, so an index repeats."]
    return []


RULE = Rule(
    code="TS310",
    title="sum exported as an overwrite",
    explanation="""
    TorchScript's exporter writes `index_add` and `index_put(..., accumulate=True)` as
    `Add(data, Scatter(zeros, index, values))`, and below opset 16 also `scatter_add`. tf2onnx writes
    `tf.scatter_nd` as a scatter into zeros. Where an index repeats, one value survives in place of the
    sum. `trtscatter fix` restores the sum where the exporter's other nodes or names prove it.
    They prove nothing for `scatter_add`, or after a tool has simplified the graph: a count then looks like
    a mask such as `data + zeros.scatter(0, index, 1)`, and only the author can tell. The fixed model is
    compared with the original plus this repair, which cannot show that the repair was meant.
    """,
    help="if it is a sum or a count, use --unsafe-fixes; if it is an overwrite or a mask, use --ignore TS310",
    check=_check,
)
