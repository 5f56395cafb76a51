from trtscatter.analysis.sites import Site
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule, each_sound_site


@each_sound_site
def _check(site: Site, context: Context) -> Problem | None:
    if not site.has_larger_updates:
        return None
    message = f"the updates {list(site.updates_shape)} are larger than the index {list(site.index_shape)}"
    return Problem("error", message, ("PyTorch ignores the surplus. ONNX does not allow it.",), Repair.SITE)


RULE = Rule(
    code="TS106",
    title="src larger than index",
    explanation="""
    PyTorch lets `src` be larger than `index` and reads only the part that the index covers. Its
    exporters do not cut `src`, so the file is invalid: onnxruntime stops, and TensorRT's builder fails.
    """,
    help=RUN_FIX,
    check=_check,
)
