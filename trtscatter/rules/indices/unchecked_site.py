from trtscatter.analysis.sites import Site
from trtscatter.rules.rule import Context, Problem, Rule, each_site


@each_site
def _check(site: Site, context: Context) -> Problem | None:
    if not site.is_scatter or site.defect or site.is_outlined:
        return None
    return Problem("warning", f"{site.node.op_type} was not checked: the type or rank of an input is unknown")


RULE = Rule(
    code="TS205",
    title="indexing node not checked",
    explanation="""
    An input of this scatter comes from a custom operator, or from one whose output rank depends on
    values, and the file does not declare it.
    """,
    help="declare the input's type and rank in the model's value_info",
    check=_check,
)
