import onnx_ir as ir

from trtscatter.analysis.fact import type_name
from trtscatter.analysis.sites import Site
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule, each_sound_site, reduction_handling


@each_sound_site
def _check(site: Site, context: Context) -> Problem | None:
    target, name = context.target, type_name(site.dtype)
    if reduction_handling(site, target) != "nvidia_plugin":
        return None
    # A type that the target scatters in no way has a finding already.
    if name in target.scatter_types - target.nvidia_plugin_types:
        return Problem("error", f"NVIDIA's reduction plugin refuses {name} data", repair=Repair.SITE)
    if site.facts[site.index].dtype == ir.DataType.INT32:
        return Problem("error", "NVIDIA's reduction plugin refuses an int32 index", repair=Repair.SITE)
    return None


RULE = Rule(
    code="TS109",
    title="refused by NVIDIA's reduction plugin",
    explanation="""
    From 10.0, TensorRT hands ScatterElements with a reduction to a plugin of NVIDIA's, which takes
    only an int64 index and no 8-bit data. The parser adds no cast, so the builder fails.
    """,
    help=RUN_FIX,
    check=_check,
)
