from trtscatter.analysis.sites import Site
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule, each_sound_site


@each_sound_site
def _check(site: Site, context: Context) -> Problem | None:
    is_spelled = "reduction" in site.node.attributes and site.written_reduction == "none"
    if site.form != "nd" or not is_spelled or context.target.takes_spelled_none:
        return None
    return Problem(
        "error", f'{context.target.title} refuses ScatterND with reduction="none"', repair=Repair.SITE
    )


RULE = Rule(
    code="TS103",
    title='reduction="none" spelled out',
    explanation="""
    TensorRT 10.0 to 10.8 refuse a ScatterND that has a `reduction` attribute, even when it holds
    the default. PyTorch's dynamo exporter writes it.
    """,
    help=RUN_FIX,
    check=_check,
)
