from trtscatter.analysis.sites import Site
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule, each_site, reduction_handling


@each_site
def _check(site: Site, context: Context) -> Problem | None:
    if site.defect or reduction_handling(site, context.target) != "refused":
        return None
    what = f'{site.node.op_type} with reduction="{site.written_reduction}"'
    return Problem("error", f"{context.target.title} refuses {what}", repair=Repair.SITE)


RULE = Rule(
    code="TS101",
    title="refused reduction",
    explanation="""
    No TensorRT takes ScatterND with a reduction, which is what `index_add` and
    `index_put(accumulate=True)` export to. TensorRT-RTX also refuses ScatterElements with one
    (`scatter_add`, `scatter_reduce`), and its message names no node.
    """,
    help=RUN_FIX,
    check=_check,
)
