from collections.abc import Iterator

from trtscatter.analysis.negatives import is_stated_negative, reaches_below_zero
from trtscatter.ir.nodes import is_own, label
from trtscatter.passes.exporter.flat_indices import wrap_flat_indices
from trtscatter.rules.rule import Context, Problem, Repair, Rule


def _check(context: Context) -> Iterator[Problem]:
    for node in context.copy.result(wrap_flat_indices).changed:
        message = f"an index of {label(node)} may have negative values"
        detail = "TorchScript exports `x[i, j]` so that a negative `j` reads another row, in every runtime."
        yield Problem("warning", message, (detail,), Repair.DONE, node=node)
    for site in context.analysis.sites:
        if not site.is_sound or is_own(site.node) or site.form == "cache" or not site.may_be_negative:
            continue
        is_seen = any(seen.negatives for seen in context.seen(site))
        message = f"the index of {site.label} {'has' if is_seen else 'may have'} negative values"
        if site.is_scatter:
            detail = "TensorRT promises nothing for them in a scatter."
            yield Problem("warning", message, (detail,), Repair.SITE, node=site.node)
            continue
        dynamic = [c for c in site.coordinates if not isinstance(c.size, int) and c.may_be_negative]
        if not dynamic or site.index is None:
            continue
        is_asked = is_seen or context.settings.harden or is_stated_negative(site.index, context.analysis)
        if is_asked or any(reaches_below_zero(site.index, each.interval, site.facts) for each in dynamic):
            detail = "TensorRT defines them only on a static axis."
            yield Problem("warning", f"{message} on a dynamic axis", (detail,), Repair.SITE, node=site.node)


RULE = Rule(
    code="TS203",
    title="negative index",
    explanation="""
    In ONNX a negative index counts from the end. TensorRT leaves it undefined in a scatter, and in
    a gather along a dynamic axis. A scatter's index is wrapped unless it is proved not to be negative.
    A gather's is wrapped where --val-range, the model's own arithmetic or --load-inputs shows that it
    can be negative, and with --harden always. TorchScript's `x[i, j]` needs it on every axis, and there
    --load-inputs does not count.
    """,
    help="`trtscatter fix` wraps them; --val-range tells that an input is never negative",
    check=_check,
)
