from trtscatter.graph.sites import Site
from trtscatter.rules.rule import Context, Problem, Rule, each_site


@each_site
def _check(site: Site, context: Context) -> Problem | None:
    for seen in context.seen(site):
        if (bad := seen.first_bad) is None:
            continue
        origin = "the constant index" if seen.sample is None else f"the index, with {seen.sample}"
        effect = "may write outside its buffer" if site.is_scatter else "returns zeros"
        return Problem(
            "error",
            f"index {bad.value} is outside [-{bad.size}, {bad.size}) on axis {bad.axis} of {site.label}",
            (
                f"{seen.bad} of {seen.total} indices are out of range; "
                f"the first is at {list(bad.position)} of {origin}",
                f"TensorRT {effect} here without an error. PyTorch on CUDA stops with a device-side assert.",
            ),
        )
    return None


RULE = Rule(
    code="TS201",
    title="index out of range",
    explanation="""
    On the axis that it addresses, an index must lie in [-size, size). TensorRT does not check
    that: a gather returns zeros, and a scatter's result is undefined.
    """,
    help="build the index for the size of the tensor that it addresses",
    check=_check,
)
