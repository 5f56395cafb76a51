from collections.abc import Iterator

from trtscatter.analysis.flat_gathers import flat_gathers
from trtscatter.analysis.negatives import is_stated_negative, reaches_below_zero
from trtscatter.ir.nodes import is_own, label
from trtscatter.passes.exporter.flat_indices import wrap_flat_indices
from trtscatter.rules.rule import Context, Problem, Repair, Rule

_ANOTHER_ROW = "TorchScript exports `x[i, j]` so that a negative `j` reads another row, in every runtime."


def _check(context: Context) -> Iterator[Problem]:
    for node in context.copy.result(wrap_flat_indices).changed:
        message = f"an index of {label(node)} may have negative values"
        yield Problem("warning", message, (_ANOTHER_ROW,), Repair.DONE, node=node)
    yield from _seen_in_flat_gathers(context)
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


def _seen_in_flat_gathers(context: Context) -> Iterator[Problem]:
    if (experiments := context.experiments) is None or not experiments.given:
        return
    gathers = flat_gathers(context.analysis)
    unwrapped = {node: [axis.index for axis in axes if axis.lacks_wrapping] for node, axes in gathers.items()}
    seen = experiments.tensors((index for each in unwrapped.values() for index in each), experiments.given)
    for node, indices in unwrapped.items():
        if sets := [name for name, x in seen.items() if any((x[i] < 0).any() for i in indices if i in x)]:
            message = f"an index of {label(node)} has negative values with {sets[0]}"
            yield Problem("error", message, (_ANOTHER_ROW,), Repair.NODE, node=node)


RULE = Rule(
    code="TS203",
    title="negative index",
    explanation="""
    In ONNX a negative index counts from the end. TensorRT leaves it undefined in a scatter, and in
    a gather along a dynamic axis. A scatter's index is wrapped unless it is proved not to be negative.
    A gather's is wrapped where --val-range, the model's own arithmetic or --load-inputs shows that it
    can be negative, and always with --harden or in a model that is repaired anyway. TorchScript's
    `x[i, j]` needs it on every axis, and is wrong in every runtime without it.
    """,
    help="`trtscatter fix` wraps them; --val-range tells that an input is never negative",
    check=_check,
)
