from collections.abc import Iterator

from trtscatter.passes.functions import confused_calls
from trtscatter.rules.rule import Context, Problem, Repair, Rule


def _check(context: Context) -> Iterator[Problem]:
    for node in confused_calls(context.copy.original, context.target):
        message = f"{context.target.title} gives every call of {node.op_type} the same one of its overloads"
        yield Problem("error", message, repair=Repair.DONE, node=node)


RULE = Rule(
    code="TS308",
    title="function overloads ignored",
    explanation="""
    A model may hold several local functions of one name, told apart by `overload`. TensorRT's parser
    does not read that field, and builds the first body for each call without a warning.
    """,
    help="`trtscatter fix` inlines them",
    check=_check,
)
