from trtscatter.analysis.site_search import is_exported_mean
from trtscatter.analysis.sites import Site
from trtscatter.passes.checks.kept import has_undefined_negatives
from trtscatter.rules.rule import Context, Problem, Repair, Rule, each_site, reduction_handling


@each_site
def _check(site: Site, context: Context) -> Problem | None:
    if not site.is_scatter or site.defect or site.is_outlined:
        return None
    message = f"{site.node.op_type} was not checked: the type or rank of an input is unknown"
    if is_exported_mean(site.node):
        return Problem("error", message, ("It is a mean that was exported as an overwrite (TS303).",))
    if reduction_handling(site, context.target) == "nvidia_plugin":
        detail = "It runs in NVIDIA's reduction plugin, which is wrong for some shapes and types (TS302)."
        return Problem("error", message, (detail,))
    if site.reduction == "none" and has_undefined_negatives(site):
        detail = "Its index may be negative, so `trtscatter fix` wraps it and has the engine check its range."
        return Problem("warning", message, (detail,), Repair.NODE)
    return Problem("warning", message)


RULE = Rule(
    code="TS205",
    title="indexing node not checked",
    explanation="""
    An input of this scatter comes from a custom operator, or from one whose output rank depends on
    values, and the file does not declare it. An overwrite needs no more than its index wrapped and
    checked. A reduction cannot be shown right without the shapes, so it is an error.
    """,
    help="declare the input's type and rank in the model's value_info",
    check=_check,
)
