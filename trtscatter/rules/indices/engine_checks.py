"""What the engine checks, and how it shows that a check failed."""

from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from trtscatter.bad_indices import OUTPUT
from trtscatter.findings import Finding
from trtscatter.ir import marks
from trtscatter.ir.checks import OP_TYPE, Assumption
from trtscatter.ir.nodes import label, nodes_in
from trtscatter.ir.source_lines import recorded_source_line
from trtscatter.rules.rule import Problem, Rule

_MAX_LISTED = 5

MARKED = Rule(
    code="TS210",
    title="assumptions that the engine checks",
    explanation="""
    The fixed model is right only while these hold, and trtscatter could not prove them. An engine cannot
    raise, so it tests them in each run. If one fails, every float output is NaN and every integer output
    has the least value of its type. The fixed ONNX model lists them all in its metadata.
    """,
    help="--report-bad-indices drops bad indices and counts them; --unchecked leaves the checks out",
)

UNMARKED = Rule(
    code="TS211",
    title="no output can show a failed check",
    explanation="""
    A failed check shows as NaN or as the least integer. Every value of a boolean or an 8-bit output is
    plausible, so a model with only such outputs has no way to show it unless it gets one more.
    """,
    help=f"give --report-bad-indices: the new int32 output `{OUTPUT}` is then all zeros unless a check "
    "failed, and `trtscatter.raise_for_bad_indices` tests it",
)


def finding(original: ir.Model, fixed: ir.Model, assumptions: Sequence[Assumption]) -> Finding:
    """Return the finding that lists the engine's checks, located at the first one that has a source line."""
    nodes = {label(node): node for node in nodes_in(original.graph)}
    lines = (recorded_source_line(nodes[each.subject]) for each in assumptions if each.subject in nodes)
    return replace(_listing(fixed, assumptions), source=next(filter(None, lines), None))


def _line(assumption: Assumption) -> str:
    return f"{assumption.message}  {assumption.source}".strip()


def _listing(fixed: ir.Model, assumptions: Sequence[Assumption]) -> Finding:
    # What an export assumed is listed in full: unlike a bad index, valid inputs may break it.
    exported = dict.fromkeys(_line(each) for each in assumptions if each.operator == OP_TYPE)
    listed = list(exported | dict.fromkeys(map(_line, assumptions)))
    most = len(exported) + _MAX_LISTED
    count = f"{len(listed)} assumption{'s' * (len(listed) != 1)}"
    details = listed if len(listed) <= most else [*listed[:most], "and more"]
    if marks.flag_of(fixed) is None:
        return UNMARKED.finding(
            Problem("warning", f"no output can show a failed check of {count}", (*details,))
        )
    if plain := [repr(value.name) for value in fixed.graph.outputs if marks.unmarked(value) is value]:
        details.append(f"{', '.join(plain)} cannot show it: test another output first")
    message = f"the engine checks {count}; if one fails, its outputs are NaN or the least integer"
    return MARKED.finding(Problem("note", message, (*details,)))
