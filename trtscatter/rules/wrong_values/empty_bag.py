from collections.abc import Iterator

from trtscatter.passes.exporter.empty_bags import zero_empty_bags
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule


def _check(context: Context) -> Iterator[Problem]:
    for loop in context.copy.result(zero_empty_bags).changed:
        message = "this embedding_bag takes the mean or maximum of an empty bag, where PyTorch gives zeros"
        yield Problem("warning", message, repair=Repair.DONE, node=loop)


RULE = Rule(
    code="TS314",
    title="empty bag is not zero",
    explanation="""
    TorchScript's exporter writes `embedding_bag` as a loop that reduces each bag's rows. With
    `mode="max"` an empty bag becomes -inf, and with `mode="mean"` it is undefined. `trtscatter fix`
    gives zeros, as PyTorch does.
    """,
    help=RUN_FIX,
    check=_check,
)
