from collections import Counter
from collections.abc import Iterator

import onnx_ir as ir

from trtscatter.rules.rule import Context, Problem, Repair, Rule
from trtscatter.target import Target


def confused_calls(model: ir.Model, target: Target) -> list[ir.Node]:
    """The calls for which the target may take another function of the same name."""
    if target.reads_function_overloads or not target.takes_local_functions:
        return []
    bodies = Counter((domain, name) for domain, name, _ in model.functions)
    nodes = [*model.graph.all_nodes(), *(n for body in model.functions.values() for n in body.all_nodes())]
    return [node for node in nodes if bodies[node.domain, node.op_type] > 1]


def _check(context: Context) -> Iterator[Problem]:
    for node in confused_calls(context.analysis.original, context.target):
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
