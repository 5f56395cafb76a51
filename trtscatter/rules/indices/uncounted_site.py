from collections.abc import Iterator, Sequence

from trtscatter.bad_indices import OUTPUT, UNSORTED, CountedSite
from trtscatter.findings import Finding
from trtscatter.ir.nodes import is_own, nodes_in
from trtscatter.passes.checks import indices
from trtscatter.profiles import sorted_inputs
from trtscatter.rules.rule import Context, Problem, Rule


def _check(context: Context) -> Iterator[Problem]:
    model = context.copy.original
    if not context.settings.report_bad_indices:
        return
    if indices.has_counts(model):
        earlier = sorted_inputs.stated(model, ())
        for statement in (each for each in context.analysis.profile.sorted_inputs if each not in earlier):
            message = f"the model has its counts already, and none for the order of input {str(statement)!r}"
            yield Problem("warning", message, help="give --sorted-inputs the original model")
        return
    if any(map(is_own, nodes_in(model.graph))):
        message = "the bad indices of the nodes that an earlier fix rewrote are not counted"
        yield Problem("warning", message, help="give --report-bad-indices the original model")
    for site, reason in context.copy.matched(indices.sites_to_count).items():
        if reason is not None:
            yield Problem("warning", f"bad indices of {site.label} are not counted: {reason}", node=site.node)


RULE = Rule(
    code="TS208",
    title="bad indices not counted",
    explanation=f"""
    --report-bad-indices has no count for this node, so zeros in `{OUTPUT}` say nothing
    of it.
    """,
    help="test its indices with `trtscatter check --load-inputs`",
    check=_check,
)

LEGEND = Rule(
    code="TS209",
    title="what the counts stand for",
    explanation=f"""
    --report-bad-indices adds the int32 output `{OUTPUT}`, with one count for each node
    whose range is not proved, and one for each of --sorted-inputs. The fixed ONNX model stores this list
    in its metadata. An engine does not.
    """,
    help="`trtscatter.raise_for_bad_indices(counts, fixed_onnx)` raises an error that names the node",
)


def legend(sites: Sequence[CountedSite]) -> Finding:
    lines = tuple(
        f"{position}: {site.node}  {UNSORTED if site.operator == UNSORTED else site.source}".strip()
        for position, site in enumerate(sites)
    )
    message = f"the output {OUTPUT} counts the bad indices of {len(sites)} node{'s' * (len(sites) != 1)}"
    return LEGEND.finding(Problem("note", message, lines or ("no node needs and can have a count",)))
