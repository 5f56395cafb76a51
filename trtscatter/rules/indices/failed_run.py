import re
from collections.abc import Iterator

from trtscatter.rules.rule import Context, Problem, Rule

# onnxruntime names the outer nodes first.
_NODE_NAME = re.compile(r"Name:'(.*?)' Status Message")


def _check(context: Context) -> Iterator[Problem]:
    if not context.failures:
        return
    analysis, failure = context.analysis, max(context.failures, key=lambda each: each.is_certain)
    nodes = {node.name: node for node in analysis.nodes}
    node = next((nodes[name] for name in reversed(_NODE_NAME.findall(failure.reason)) if name in nodes), None)
    # The failure may just follow from an invalid node or a bad index, which has its own finding.
    has_known_cause = any(
        site.defect or any(seen.bad for seen in context.seen(site)) for site in analysis.sites
    )
    others = f" and {len(context.failures) - 1} more of the given sets" if len(context.failures) > 1 else ""
    verb = "does not run" if failure.is_certain else "could not be run"
    yield Problem(
        "error" if failure.is_certain and not has_known_cause else "warning",
        f"the model {verb} on {failure.sample}{others}",
        (failure.reason, "Indices that depend on the failing node were not checked."),
        node=node,
    )


RULE = Rule(
    code="TS207",
    title="the model does not run on the given inputs",
    explanation="""
    The model stopped on the CPU with inputs from --load-inputs. Either they do not fit each other, or
    tracing froze a size that depends on values. It is a warning where onnxruntime cannot load the
    model, as with a custom operator, where a bad index or an invalid node may be the cause, and in
    `fix` and `convert` if the fixed model does run on them.
    """,
    help="check that the inputs fit each other; if PyTorch takes them, tracing froze a size at this node",
    check=_check,
)
