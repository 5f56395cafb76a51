from collections.abc import Iterator

from trtscatter.rules.rule import Context, Problem, Rule


def _check(context: Context) -> Iterator[Problem]:
    for site in context.analysis.sites:
        if site.is_scatter and site.defect is None and not site.is_outlined:
            message = f"{site.node.op_type} was not checked: the type or rank of an input is unknown"
            yield Problem("warning", message, node=site.node, site=site)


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
