from collections.abc import Iterator

from trtscatter.passes.varying_ranks import settle_ranks
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule

_FORMS = {
    "If": "an If whose branches differ in shape",
    "Squeeze": "a Squeeze of a dynamic shape without `axes`",
}


def _check(context: Context) -> Iterator[Problem]:
    for node in context.copy.result(settle_ranks).changed:
        message = f"{context.target.title} cannot build {_FORMS[node.op_type]} here"
        yield Problem("error", message, repair=Repair.DONE, node=node)


RULE = Rule(
    code="TS132",
    title="rank that depends on a size",
    explanation="""
    `squeeze()` drops each axis that has size 1 in that run, and TorchScript writes `squeeze(1)` of a size
    that it cannot infer as an If. An engine's ranks are fixed. `trtscatter fix` names the axes that are 1
    throughout the profile, and replaces the If by the branch that it takes. The axis of the rows that a mask
    selects is kept, and the engine checks that there is not exactly one. Where the profile allows a size to
    be 1 or more, the node stays, as TS130.
    """,
    help=RUN_FIX,
    check=_check,
)
