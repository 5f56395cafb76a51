from trtscatter.analysis.sites import Site
from trtscatter.rules.indices.duplicate_writes import duplicate_problem, is_open_overwrite
from trtscatter.rules.rule import Context, Problem, Rule, each_sound_site


@each_sound_site
def _check(site: Site, context: Context) -> Problem | None:
    if not is_open_overwrite(site) or duplicate_problem(site, context) is not None:
        return None
    return Problem("note", f"{site.node.op_type} is right only while its indices are distinct and in range")


RULE = Rule(
    code="TS204",
    title="indices assumed distinct",
    explanation="""
    TensorRT computes this plain scatter rightly if no element is written twice. Nothing proves or
    disproves that, and resolving duplicates costs a sort, so it is not done unasked.
    """,
    help="give real inputs with --load-inputs to test that, or use --harden",
    check=_check,
)
