from trtscatter.analysis.sites import Site
from trtscatter.rules.rule import Context, Problem, Repair, Rule, each_sound_site


@each_sound_site
def _check(site: Site, context: Context) -> Problem | None:
    if site.reduction == site.written_reduction:
        return None
    details = ("The file gives wrong values in every runtime.",)
    return Problem(
        "error", 'scatter_reduce(reduce="mean") was exported as an overwrite', details, Repair.SITE
    )


RULE = Rule(
    code="TS303",
    title="mean exported as an overwrite",
    explanation="""
    PyTorch's dynamo exporter writes `scatter_reduce(..., "mean")` as a scatter without a reduction.
    The node's metadata, or else its name, still tells of the call, so the mean can be restored.
    """,
    help="`trtscatter fix` restores the mean",
    check=_check,
)
