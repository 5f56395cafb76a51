from collections.abc import Iterator

from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule, reduction_handling


def _check(context: Context) -> Iterator[Problem]:
    for site in context.analysis.sites:
        if site.defect is None and reduction_handling(site, context.target) == "ignored":
            message = f'{context.target.title} ignores reduction="{site.written_reduction}" and overwrites'
            details = ("The engine builds without a warning and gives wrong values.",)
            yield Problem("error", message, details, Repair.SITE, node=site.node, site=site)


RULE = Rule(
    code="TS301",
    title="reduction ignored",
    explanation="""
    TensorRT 8 and 9 do not read a scatter's `reduction` attribute, so a sum becomes an overwrite.
    """,
    help=RUN_FIX,
    check=_check,
)
