from trtscatter.analysis.sites import Site
from trtscatter.ir.nodes import is_own
from trtscatter.rules.rule import Context, Problem, Repair, Rule, each_sound_site


@each_sound_site
def _check(site: Site, context: Context) -> Problem | None:
    if is_own(site.node) or site.form == "cache" or not site.may_be_negative:
        return None
    is_seen = any(seen.negatives for seen in context.seen(site))
    if site.is_scatter:
        message = f"the index of {site.label} {'has' if is_seen else 'may have'} negative values"
        return Problem("warning", message, ("TensorRT promises nothing for them in a scatter.",), Repair.SITE)
    is_dynamic = any(not isinstance(coordinate.size, int) for coordinate in site.coordinates)
    if is_dynamic and (is_seen or context.settings.harden):
        message = (
            f"the index of {site.label} {'has' if is_seen else 'may have'} negative values on a dynamic axis"
        )
        return Problem("warning", message, ("TensorRT defines them only on a static axis.",), Repair.SITE)
    return None


RULE = Rule(
    code="TS203",
    title="negative index",
    explanation="""
    In ONNX a negative index counts from the end. TensorRT leaves it undefined in a scatter, and in
    a gather along a dynamic axis.
    """,
    help="`trtscatter fix` wraps them; --val-range tells that an input is never negative",
    check=_check,
)
