from trtscatter.analysis.sites import Site
from trtscatter.ir import dims
from trtscatter.ir.nodes import ASSUMES_DISTINCT, is_own
from trtscatter.rules.rule import Context, Problem, Repair, Rule, each_sound_site

_UNDEFINED = "TensorRT does not define which write wins. PyTorch on the CPU and onnxruntime keep the last."


def is_open_overwrite(site: Site) -> bool:
    """Return whether the site is a scatter without a reduction that may write one element twice."""
    is_settled = is_own(site.node) and ASSUMES_DISTINCT not in site.node.metadata_props
    return site.is_scatter and site.reduction == "none" and not is_settled and not site.is_distinct


def duplicate_problem(site: Site, context: Context) -> Problem | None:
    if not is_open_overwrite(site):
        return None
    differ = site.facts[site.updates].uniform is None
    for seen in context.seen(site):
        if seen.repeats and differ:
            when = "" if seen.sample is None else f" with {seen.sample}"
            count = f"{seen.repeats} write{'s' * (seen.repeats > 1)}"
            message = f"{site.label} makes {count} to an element that is already written{when}"
            return Problem("error", message, (_UNDEFINED,), Repair.DUPLICATES)
    for corner, (writes, bins) in dims.corners(site.writes, site.bins).items():
        if writes > bins:
            message = f"{site.label} writes {writes} times into {bins} places" + (corner and f" at {corner}")
            return Problem("warning", message, (_UNDEFINED,), Repair.DUPLICATES)
    if context.settings.harden:
        return Problem(
            "warning", f"{site.label} may write an element twice", (_UNDEFINED,), Repair.DUPLICATES
        )
    return None


RULE = Rule(
    code="TS202",
    title="duplicate writes",
    explanation="""
    A scatter without a reduction writes one element more than once. In TensorRT any of the writes
    may win, and not the same one in each run. It is an error where differing writes are seen, in a
    constant index or with --load-inputs, and a warning where there are more writes than places.
    """,
    help="`trtscatter fix` makes the last write win",
    check=each_sound_site(duplicate_problem),
)
