import onnx_ir as ir

from trtscatter.analysis.fact import type_name
from trtscatter.analysis.sites import Site
from trtscatter.rules.rule import Context, Problem, Repair, Rule, each_sound_site, reduction_handling

# Where adding one no longer changes a sum.
_STALLS_AT = {ir.DataType.FLOAT16: 2048, ir.DataType.BFLOAT16: 256}


@each_sound_site
def _check(site: Site, context: Context) -> Problem | None:
    if reduction_handling(site, context.target) != "nvidia_plugin" or site.dtype not in _STALLS_AT:
        return None
    if site.reduction not in ("add", "mean", "mul") or site.is_distinct:
        return None
    return Problem(
        "warning",
        f"NVIDIA's reduction plugin rounds to {type_name(site.dtype)} after each update",
        (f"Small updates are lost: a sum of ones stops at {_STALLS_AT[site.dtype]}.",),
        Repair.SITE,
    )


RULE = Rule(
    code="TS304",
    title="sum in half precision",
    explanation="""
    NVIDIA's reduction plugin accumulates in the tensor's own type, in no fixed order. In float16 or
    bfloat16 the error grows with the number of updates to an element.
    """,
    help="`trtscatter fix` accumulates in float32 and rounds once",
    check=_check,
)
