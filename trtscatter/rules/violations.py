"""The judge's violations as findings, and the rules of those that no other rule names."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import onnx_ir as ir

from trtscatter.findings import Severity
from trtscatter.ir.nodes import label, origin
from trtscatter.legality.judge import Violation
from trtscatter.legality.limit import Effect
from trtscatter.passes.base import WorkingCopy
from trtscatter.passes.replacement import replacements
from trtscatter.passes.restating import Restatement, judged, restatement_of
from trtscatter.rules.catalogue import rules_named
from trtscatter.rules.rule import RUN_FIX, Problem, Repair, Rule

_SEVERITIES: Mapping[Effect, Severity] = {
    Effect.PLUGIN: "warning",
    Effect.SLOW: "warning",
    Effect.UNLISTED: "note",
}
_SEQUENCES = (
    "keep the values in one tensor, not in a list: `torch.stack` a fixed number of them, or reduce rows by "
    "group with `index_add` or `scatter_reduce`"
)


def foreseen(copy: WorkingCopy, others: Iterable[tuple[Rule, Problem]]) -> Iterator[tuple[Rule, Problem]]:
    """Yield the violations of the user's graph, each with what `fix` will do about it.

    A node of which one of the `others` already says that the target refuses or misreads it is left out.
    """
    said = {p.node for rule, p in others if p.severity == "error" and rule.code.startswith(("TS1", "TS301"))}
    # The scatter that clears the data for `include_self=False` is part of the one that follows it.
    said |= {site.fill for site in copy.analysis.sites if site.fill is not None and site.node in said}
    # By label: at an old opset a rule may speak of the node of an upgraded copy.
    labels = {label(node) for node in said if node is not None}
    for violation in _distinct(copy):
        if label(violation.node) not in labels:
            yield _with_outlook(violation, copy)


def remaining(copy: WorkingCopy, obstacles: Mapping[ir.Node, str]) -> Iterator[tuple[Rule, Problem]]:
    """Yield the violations of the fixed graph."""
    for violation in _distinct(copy):
        found = restatement_of(violation)
        rule, problem = _described(
            violation, found if isinstance(found, str) else obstacles.get(violation.node)
        )
        if (source := origin(violation.node)) is not None:
            problem = replace(problem, details=(f"The rewrite of {source} made this node.", *problem.details))
        yield rule, problem


def _distinct(copy: WorkingCopy) -> Iterable[Violation]:
    """Return one violation for each node and name: two rows may object to one thing."""
    first: dict[tuple[ir.Node, str], Violation] = {}
    for violation in copy.matched(judged):
        first.setdefault((violation.node, violation.limit.name), violation)
    return first.values()


def _with_outlook(violation: Violation, copy: WorkingCopy) -> tuple[Rule, Problem]:
    node, whole, found = violation.node, "", restatement_of(violation)
    is_repaired, obstacle = isinstance(found, Restatement), found if isinstance(found, str) else None
    for each in () if is_repaired else replacements():
        if node in (parts := copy.matched(each.parts)):
            is_repaired, whole = True, parts[node]
        elif violation.use.op in each.operators and node in (matches := copy.matched(each.match)):
            is_repaired, obstacle = matches[node] is None, matches[node]
        if is_repaired:
            break
    rule, problem = _described(violation, None if is_repaired else obstacle)
    if whole:
        problem = replace(problem, message=f"{problem.message}, which is part of {whole}")
    if not is_repaired:
        return rule, problem
    severity = "warning" if violation.limit.effect is Effect.DOUBTFUL else problem.severity
    return rule, replace(problem, severity=severity, repair=Repair.NODE, help=RUN_FIX)


def _described(violation: Violation, obstacle: str | None) -> tuple[Rule, Problem]:
    limit, (rule,) = violation.limit, rules_named(violation.limit.code)
    evidence = "" if limit.releases is None else f" ({limit.evidence(violation.use.target)})"
    details = [f"It cannot be rewritten: {obstacle}."] if obstacle else []
    details.append(f"Releases: {violation.releases}{evidence}.")
    remedy = limit.remedy or (_SEQUENCES if "Sequence" in violation.use.op else "")
    if not remedy and rule.help == RUN_FIX:
        remedy = REFUSED_FORM.help
    severity = _SEVERITIES.get(limit.effect, "error")
    return rule, Problem(severity, violation.message, tuple(details), help=remedy, node=violation.node)


MISSING_OPERATOR = Rule(
    code="TS110",
    title="operator that TensorRT lacks",
    explanation="""
    TensorRT imports no sequences, optionals, strings or bitwise operators, and each release lacks some
    others. `trtscatter fix` writes most of those that compute on plain tensors with other operators, and
    so the sequence that PyTorch's dynamo exporter makes of `embedding_bag`. If you build with a plugin
    of that name, ignore this code.
    """,
    help="write that step of the model with other operations, and export it again",
)
REFUSED_FORM = Rule(
    code="TS130",
    title="refused form of an operator",
    explanation="""
    The target has this operator, but its parser or builder stops at one of the node's attributes, at an
    operand that is not constant, or at a rank or a dynamic shape. docs/targets.md lists each such limit,
    and whether `trtscatter fix` can say the node another way.
    """,
    help="write that step of the model with other operations, or build with a release that is not listed",
)
LARGE_TENSOR = Rule(
    code="TS131",
    title="tensor with too many axes or elements",
    explanation="""
    No TensorRT takes a tensor of more than 8 axes. Up to 10.9 none may have 2^31 elements at any shape of
    the profile, even if the builder would fuse it away. `trtscatter fix` computes what is made of such a
    tensor in pieces, where it can. A size that no profile bounds is not judged.
    """,
    help="work on smaller tensors",
)
MISREAD_NODE = Rule(
    code="TS320",
    title="node that the parser misreads",
    explanation="""
    The target builds this node without a word, and computes something else than ONNX defines: it ignores
    an attribute, has another default for it, or takes a way that only suits some values. docs/targets.md
    lists each such fault. One that only unusual values or graphs meet is a warning if `trtscatter fix`
    repairs it, and else an error too.
    """,
    help=REFUSED_FORM.help,
)
SLOW_NODE = Rule(
    code="TS321",
    title="node that runs as a long loop",
    explanation="""
    Before 10.8 the parser makes a CumSum a loop with one step for each element of its axis, which the GPU
    cannot run side by side. Past 1,024 steps, `trtscatter fix` sums blocks of 16 at once, and then their
    totals. An axis that no profile bounds is not judged.
    """,
    help="build with TensorRT 10.8 or later",
)
AXES_INPUT = Rule(
    code="TS307",
    title="axes input ignored",
    explanation="""
    Opset 18 moved the `axes` of ReduceMax, ReduceMean and the like from an attribute to an input,
    which the parsers of TensorRT 8 and 9 do not read. The result has the wrong shape: the build
    fails later on, or the one value is broadcast. `trtscatter fix` writes the model in opset 17.
    """,
    help="export with opset_version=17",
)
