from collections.abc import Iterator

from trtscatter.legality.calls import misread_calls
from trtscatter.rules.rule import Context, Problem, Repair, Rule


def _check(context: Context) -> Iterator[Problem]:
    for node, fault in misread_calls(context.copy.original, context.target).items():
        yield Problem("error", f"{context.target.title} {fault}", repair=Repair.DONE, node=node)


RULE = Rule(
    code="TS308",
    title="call of a local function misread",
    explanation="""
    TensorRT's parser finds a local function by its name alone. Every call gets the first of several
    overloads, and a function named like one of ONNX's operators gets that operator. Up to 10.7, a function
    whose input is named like one of the caller's tensors reads that tensor in place of its operand. Later
    releases still mix up operands that are passed under each other's names. The engine builds all the same.
    """,
    help="`trtscatter fix` inlines the functions",
    check=_check,
)
