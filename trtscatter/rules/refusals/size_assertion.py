from trtscatter.analysis.sites import Site
from trtscatter.ir.nodes import attribute
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule, each_sound_site, reduction_handling


@each_sound_site
def _check(site: Site, context: Context) -> Problem | None:
    if not site.is_scatter or site.form != "elements" or not context.target.asserts_index_size:
        return None
    # The scatter that clears the data for `include_self=False` is a plain one, and has the same index.
    has_plain_fill = site.fill is not None and attribute(site.fill, "reduction", "none") == "none"
    if reduction_handling(site, context.target) not in (None, "ignored") and not has_plain_fill:
        return None
    writes, bins = site.writes, site.bins
    if not (isinstance(writes, int) and isinstance(bins, int) and writes > bins):
        return None
    return Problem(
        "error",
        f"{context.target.title} refuses an index of {writes} on axis {site.axis}, where the data has {bins}",
        ("It compares the shapes, when only the index values matter.",),
        Repair.DUPLICATES,
    )


RULE = Rule(
    code="TS102",
    title="index longer than the data",
    explanation="""
    TensorRT's parser asserts that a ScatterElements index is no longer than the data on any axis.
    On the scatter axis ONNX and PyTorch allow any length. The rewrite checks the index values
    instead, and where several writes reach one element the last one wins.
    """,
    help=RUN_FIX,
    check=_check,
)
