from trtscatter.analysis.sites import Site
from trtscatter.ir.nodes import attribute
from trtscatter.rules.rule import Context, Problem, Repair, Rule, each_sound_site


@each_sound_site
def _check(site: Site, context: Context) -> Problem | None:
    if site.fill is None or attribute(site.fill, "reduction") != site.reduction:
        return None
    side = "below" if site.reduction == "max" else "above"
    message = f"a {site.reduction} aggregation was exported so that it never goes {side} 0"
    return Problem("error", message, ("The file differs from eager PyTorch in every runtime.",), Repair.SITE)


RULE = Rule(
    code="TS311",
    title="max or min aggregation clamped at 0",
    explanation="""
    During export PyTorch Geometric replaces `include_self=False` by two scatters into zeros: one of the
    smallest update, meant to clear the zeros, and then the real one. The first takes a maximum too, so
    the zeros stay and a negative maximum becomes 0. The same goes for a minimum.
    """,
    help="`trtscatter fix` leaves the zeros out, as eager PyTorch does",
    check=_check,
)
