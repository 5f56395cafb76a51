from collections.abc import Iterator

from trtscatter.analysis.domains import attained_values
from trtscatter.findings import Severity
from trtscatter.ir import dims
from trtscatter.ir.nodes import operand
from trtscatter.passes.operators.remainders import EXACT_UP_TO, REMAINDERS, is_small
from trtscatter.rules.rule import Context, Problem, Repair, Rule


def _check(context: Context) -> Iterator[Problem]:
    analysis, title = context.analysis, context.target.title
    for node, obstacle in context.copy.matched(REMAINDERS.match).items():
        large = operand(node, int(is_small(analysis.facts[node.inputs[0]])))
        ends = attained_values.of(analysis.facts[large])
        values = [value for end in ends for (value,) in dims.corners(end).values()]
        worst = max(values, key=abs, default=0)
        extent = f"reaches {worst}" if abs(worst) > EXACT_UP_TO else "may be larger"
        message = f"{title} computes Mod rightly only up to 2^24, and {large.name!r} {extent}"
        severity: Severity = "error" if abs(worst) > EXACT_UP_TO else "warning"
        if obstacle is not None:
            yield Problem("error", message, help=f"it cannot be rewritten: {obstacle}", node=node)
        else:
            yield Problem(severity, message, (), Repair.NODE, node=node)


RULE = Rule(
    code="TS313",
    title="integer Mod above 2^24",
    explanation="""
    Standard TensorRT gives -1 for 18542495 % 32, without an error, so a hashed key reads the wrong row.
    `trtscatter fix` replaces each such Mod, unless it only computes a shape, by an integer division, a
    product and a difference. It is an error where an operand is known to pass 2^24, and a warning where
    it may.
    """,
    help="`trtscatter fix` rewrites it; --val-range or a profile may prove the values small",
    check=_check,
)
