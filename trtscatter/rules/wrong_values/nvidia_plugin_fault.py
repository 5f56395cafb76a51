from trtscatter.analysis.extremes import largest_attained
from trtscatter.analysis.sites import Site
from trtscatter.ir import dims
from trtscatter.ir.nodes import is_own
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule, each_sound_site, reduction_handling


@each_sound_site
def _check(site: Site, context: Context) -> Problem | None:
    if reduction_handling(site, context.target) != "nvidia_plugin":
        return None
    if site.written_reduction == "mean":
        return Problem("error", 'NVIDIA\'s plugin computes a sum for reduction="mean"', repair=Repair.SITE)
    counts = (
        largest_attained(dims.product(shape), site.facts) for shape in (site.data_shape, site.updates_shape)
    )
    if (most := max(count or 0 for count in counts)) > dims.MAX_SIZE:
        message = f"NVIDIA's plugin has 32-bit offsets, and a tensor here has {most} elements"
        return Problem("error", message, repair=Repair.SITE)
    # A rewrite's index spans its data, even where the analysis cannot see that.
    problems = (
        [] if is_own(site.node) else [_narrow_index(site, axis) for axis in range(len(site.data_shape))]
    )
    if not is_own(site.node) and _may_meet_nan(site):
        message = f"NVIDIA's plugin may lose a NaN in a {site.reduction}, where PyTorch keeps it"
        problems.append(Problem("warning", message, repair=Repair.SITE))
    return min(filter(None, problems), key=lambda problem: problem.severity != "error", default=None)


def _may_meet_nan(site: Site) -> bool:
    if site.reduction not in ("max", "min") or not site.dtype.is_floating_point():
        return False
    bounds = (site.facts[value].float_interval for value in (site.data, site.updates))
    return any(each is None or each.may_be_nan for each in bounds)


def _narrow_index(site: Site, axis: int) -> Problem | None:
    span, size = site.index_shape[axis], site.data_shape[axis]
    # The stride of the outermost axis that the index moves along does not depend on that axis's size.
    is_outermost = axis < site.axis and all(outer == 1 for outer in site.index_shape[:axis])
    if axis == site.axis or is_outermost or span == size:
        return None
    start = "NVIDIA's plugin misplaces values"
    for corner, (spanned, whole) in dims.corners(span, size).items():
        if spanned < whole:
            message = f"{start} when the index spans {spanned} of {whole} on axis {axis}"
            return Problem("error", message + (corner and f" at {corner}"), repair=Repair.SITE)
    return Problem("warning", f"{start} unless the index spans the data on axis {axis}", repair=Repair.SITE)


RULE = Rule(
    code="TS302",
    title="wrong in NVIDIA's reduction plugin",
    explanation="""
    From 10.0, TensorRT hands ScatterElements with a reduction to a plugin of NVIDIA's. It takes the
    output's strides from the updates, so values land in the wrong place when the index is smaller
    than the data. It also computes a sum for "mean", can lose a NaN in a maximum or minimum, and its
    offsets have 32 bits.
    """,
    help=RUN_FIX,
    check=_check,
)
