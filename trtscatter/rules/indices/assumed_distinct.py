from trtscatter.analysis.sites import Site
from trtscatter.rules.indices.duplicate_writes import duplicate_problem, is_open_overwrite
from trtscatter.rules.rule import Context, Problem, Rule, each_sound_site


@each_sound_site
def _check(site: Site, context: Context) -> Problem | None:
    if not is_open_overwrite(site) or duplicate_problem(site, context) is not None:
        return None
    return Problem("note", f"if two indices of this {site.node.op_type} are equal, either write may win")


RULE = Rule(
    code="TS204",
    title="indices assumed distinct",
    explanation="""
    ONNX, PyTorch on a GPU and TensorRT all leave open which of two writes to an element wins, so each
    of them is a right result, and models such as `first.scatter_(0, inverse, positions)` count on that.
    On the CPU the last one wins. Making the engine do the same costs a sort, so it is done only where
    indices are seen or proved to repeat, or on request.
    """,
    help="give real inputs with --load-inputs to test that, or use --harden",
    check=_check,
)
