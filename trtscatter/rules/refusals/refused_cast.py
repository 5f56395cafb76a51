from collections.abc import Iterator

import onnx_ir as ir

from trtscatter.analysis.fact import type_name
from trtscatter.passes.base import WorkingCopy
from trtscatter.passes.operators.casts import CASTS, cast_types
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule


def _check(context: Context) -> Iterator[Problem]:
    for node, obstacle in context.copy.matched(CASTS.match).items():
        yield problem(node, obstacle, context.copy)


def problem(node: ir.Node, obstacle: str | None, copy: WorkingCopy) -> Problem:
    source, result = map(type_name, cast_types(node, copy.last_analysis.facts) or ())
    message = f"{copy.settings.target.title} cannot cast {source} to {result}"
    if obstacle is None:
        return Problem("error", message, (), Repair.NODE, RUN_FIX, node)
    return Problem("error", message, (f"No other cast can replace it: {obstacle}.",), node=node)


RULE = Rule(
    code="TS119",
    title="refused cast",
    explanation="""
    TensorRT 8 casts uint8 only to and from float32 and float16. `trtscatter fix` goes through float32,
    which holds each uint8 exactly. It has no cast at all for int8, which it takes for a quantised
    type, so nothing that computes on int8 values can be rewritten for it.
    """,
    help="pass and return these values as int32, and export again",
    check=_check,
)
