from trtscatter.graph.sites import Site
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule, each_site, reduction_handling


@each_site
def _check(site: Site, context: Context) -> Problem | None:
    if reduction_handling(site, context.target) != "nvidia_plugin":
        return None
    if site.written_reduction == "mean":
        return Problem("error", 'NVIDIA\'s plugin computes a sum for reduction="mean"', repair=Repair.SITE)
    for axis, (span, size) in enumerate(zip(site.index_shape, site.data_shape, strict=True)):
        if axis not in (0, site.axis) and span != size:
            is_certain = isinstance(span, int) and isinstance(size, int)
            message = f"NVIDIA's plugin misplaces values when the index spans {span} of {size} on axis {axis}"
            return Problem("error" if is_certain else "warning", message, repair=Repair.SITE)
    return None


RULE = Rule(
    code="TS302",
    title="wrong in NVIDIA's reduction plugin",
    explanation="""
    From 10.0, TensorRT hands ScatterElements with a reduction to a plugin of NVIDIA's. It takes the
    output's strides from the updates, so values land in the wrong place when the index is smaller
    than the data, and it computes a sum for "mean".
    """,
    help=RUN_FIX,
    check=_check,
)
