from trtscatter.analysis.sites import Site
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule, each_site, reduction_handling


@each_site
def _check(site: Site, context: Context) -> Problem | None:
    if site.defect or reduction_handling(site, context.target) != "ignored":
        return None
    message = f'{context.target.title} ignores reduction="{site.written_reduction}" and overwrites'
    details = ("The engine builds without a warning and gives wrong values.",)
    return Problem("error", message, details, Repair.SITE)


RULE = Rule(
    code="TS301",
    title="reduction ignored",
    explanation="""
    TensorRT 8 and 9 do not read a scatter's `reduction` attribute, so a sum becomes an overwrite.
    """,
    help=RUN_FIX,
    check=_check,
)
