from trtscatter.analysis.sites import Site
from trtscatter.rules.rule import Context, Problem, Rule, each_site


@each_site
def _check(site: Site, context: Context) -> Problem | None:
    return Problem("error", f"{site.node.op_type} is invalid: {site.defect}") if site.defect else None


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
