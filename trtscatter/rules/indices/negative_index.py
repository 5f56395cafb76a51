from collections.abc import Iterator

import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.sites import Coordinate, Site
from trtscatter.ir import dims
from trtscatter.ir.dataflow import reachable
from trtscatter.ir.nodes import is_own, operator
from trtscatter.ir.operators import Trait, having
from trtscatter.rules.rule import Context, Problem, Repair, Rule

# A bound below this comes from the index's type, and says nothing about its values.
_LEAST_TELLING = -(dims.MAX_SIZE // 2)
_LARGE_SIZE = 1 << 16
_READS_ALL = having(Trait.ELEMENTWISE) | {"Concat"}


def _check(context: Context) -> Iterator[Problem]:
    stated = {name for name, (low, _) in context.analysis.profile.value_ranges.items() if low < 0}
    sources = context.analysis.value_origins if stated else None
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
        is_stated = sources is not None and not stated.isdisjoint(sources[site.index])
        is_asked = is_seen or is_stated or context.settings.harden
        if dynamic and (is_asked or any(_reaches_below_zero(site, each) for each in dynamic)):
            detail = "TensorRT defines them only on a static axis."
            yield Problem("warning", f"{message} on a dynamic axis", (detail,), Repair.SITE, node=site.node)


def _reaches_below_zero(site: Site, coordinate: Coordinate) -> bool:
    """Whether the model's own arithmetic lets the index be negative, as in `x[lengths - 1]`.

    Empty axes are left out: `x[len(x) - 1]` has no valid index there.
    """
    if coordinate.interval is None:
        return _counts_down(site)
    low = coordinate.interval.low
    if not im.is_made_of_sizes(low):
        least = dims.bounds(low)[0]
        return least < 0 if least > _LEAST_TELLING else _counts_down(site)
    # With every size at its least, then with each in turn large.
    ends = (_with_one_large(low, large) for large in (None, *im.roots(low)))
    return any(end is not None and _LEAST_TELLING < end < 0 for end in ends)


def _counts_down(site: Site) -> bool:
    """Return whether an index without bounds comes from a subtraction, a negation or a negative constant."""

    def may_be_negative(value: ir.Value | None) -> bool:
        return site.facts[value].is_integer and not dims.at_most(0, im.of(site.facts[value]).low)

    def sources(value: ir.Value) -> Iterator[ir.Value | None]:
        node = value.producer()
        if node is not None and operator(node) in _READS_ALL | having(Trait.MOVES | Trait.GATHER):
            yield from filter(may_be_negative, node.inputs if node.op_type in _READS_ALL else node.inputs[:1])

    for value in reachable([site.index], sources):
        node = value.producer()
        is_lowering = site.facts[value].tensor is not None or operator(node) in ("Neg", "Sub")
        if is_lowering and not (node and is_own(node)):
            return True
    return False


def _with_one_large(bound: dims.Dim, large: dims.Symbol | None) -> int | None:
    return dims.evaluated(
        bound, lambda size: min(size.high, _LARGE_SIZE) if size == large else max(size.low, 1)
    )


RULE = Rule(
    code="TS203",
    title="negative index",
    explanation="""
    In ONNX a negative index counts from the end. TensorRT leaves it undefined in a scatter, and in
    a gather along a dynamic axis. A scatter's index is wrapped unless it is proved not to be negative.
    A gather's is wrapped where --val-range, the model's own arithmetic or --load-inputs shows that it
    can be negative, and with --harden always.
    """,
    help="`trtscatter fix` wraps them; --val-range tells that an input is never negative",
    check=_check,
)
