from collections.abc import Iterator

from trtscatter.rules.rule import Context, Problem, Rule


def _check(context: Context) -> Iterator[Problem]:
    for site in context.analysis.sites:
        if site.defect is not None:
            yield Problem(
                "error", f"{site.node.op_type} is invalid: {site.defect}", node=site.node, site=site
            )


RULE = Rule(
    code="TS107",
    title="invalid indexing node",
    explanation="""
    The node's data, index and updates disagree in rank, shape or type, or an attribute is not
    one that ONNX defines. No runtime can compute it, and the file does not say what was meant.
    """,
    help="correct the model and export it again",
    check=_check,
)
