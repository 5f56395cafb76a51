from trtscatter.analysis.fact import type_name
from trtscatter.analysis.sites import Site
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule, each_sound_site


@each_sound_site
def _check(site: Site, context: Context) -> Problem | None:
    target, name = context.target, type_name(site.dtype)
    if name in (target.scatter_types if site.is_scatter else target.gather_types):
        return None
    return Problem("error", f"{target.title} refuses {name} data in {site.node.op_type}", repair=Repair.SITE)


RULE = Rule(
    code="TS104",
    title="refused element type",
    explanation="""
    TensorRT's layers take fewer types than ONNX's operators. None takes uint8 or int16, only
    TensorRT-RTX scatters bool, and some lack integers or half precision. The rewrite computes in a wider
    type and casts back, with PyTorch's overflow. It is a note where the parser takes a type that NVIDIA's
    list of operators does not name.
    """,
    help=RUN_FIX,
    check=_check,
)
