from collections.abc import Iterator

from trtscatter.passes.exporter.wrappers import unwrap
from trtscatter.rules.rule import Context, Problem, Repair, Rule


def _check(context: Context) -> Iterator[Problem]:
    for node in context.copy.result(unwrap).changed:
        yield Problem(
            "error", "an If around a scatter has branches of different rank", repair=Repair.DONE, node=node
        )


RULE = Rule(
    code="TS108",
    title="If around scatter_reduce",
    explanation="""
    TorchScript's exporter wraps `scatter_reduce` in If nodes that test for a scalar. TensorRT
    requires both branches of an If to have one rank, and the ranks that the file declares for
    them are often wrong. The test has the same result at every shape, so the If can go.
    """,
    help="`trtscatter fix` removes it",
    check=_check,
)
