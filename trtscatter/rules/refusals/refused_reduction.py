from collections.abc import Iterator

from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule, reduction_handling


def _check(context: Context) -> Iterator[Problem]:
    for site in context.analysis.sites:
        if site.defect is None and reduction_handling(site, context.target) == "refused":
            what = f'{site.node.op_type} with reduction="{site.written_reduction}"'
            message = f"{context.target.title} refuses {what}"
            yield Problem("error", message, repair=Repair.SITE, node=site.node, site=site)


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
