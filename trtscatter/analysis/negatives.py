"""Signs that an index can be negative. They are evidence, not proof."""

from collections.abc import Iterator

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.extremes import LARGE_SIZE
from trtscatter.analysis.fact import Interval
from trtscatter.analysis.facts import Facts
from trtscatter.ir import dims
from trtscatter.ir.dataflow import reachable
from trtscatter.ir.nodes import is_own, operator
from trtscatter.ir.operators import Trait, having

# A bound below this comes from the index's type, and says nothing about its values.
_LEAST_TELLING = -(dims.MAX_SIZE // 2)
_READS_ALL = having(Trait.ELEMENTWISE) | {"Concat"}


def is_stated_negative(index: ir.Value, analysis: Analysis) -> bool:
    """Return whether the index comes from an input whose --val-range starts below zero."""
    stated = {name for name, (low, _) in analysis.profile.value_ranges.items() if low < 0}
    return bool(stated) and not stated.isdisjoint(analysis.value_origins[index])


def reaches_below_zero(index: ir.Value, interval: Interval | None, facts: Facts) -> bool:
    """Return whether the model's own arithmetic lets the index be negative, as in `x[lengths - 1]`.

    Empty axes are left out: `x[len(x) - 1]` has no valid index there.
    """
    if interval is None:
        return _counts_down(index, facts)
    low = interval.low
    if not im.is_made_of_sizes(low):
        least = dims.bounds(low)[0]
        return least < 0 if least > _LEAST_TELLING else _counts_down(index, facts)
    # With every size at its least, then with each in turn large.
    ends = (_with_one_large(low, large) for large in (None, *im.roots(low)))
    return any(end is not None and _LEAST_TELLING < end < 0 for end in ends)


def _counts_down(index: ir.Value, facts: Facts) -> bool:
    """Return whether an index without bounds comes from a subtraction, a negation or a negative constant."""

    def may_be_negative(value: ir.Value | None) -> bool:
        return facts[value].is_integer and not dims.at_most(0, im.of(facts[value]).low)

    def sources(value: ir.Value) -> Iterator[ir.Value | None]:
        node = value.producer()
        if node is not None and operator(node) in _READS_ALL | having(Trait.MOVES | Trait.GATHER):
            yield from filter(may_be_negative, node.inputs if node.op_type in _READS_ALL else node.inputs[:1])

    for value in reachable([index], sources):
        node = value.producer()
        is_lowering = facts[value].tensor is not None or operator(node) in ("Neg", "Sub")
        if is_lowering and not (node and is_own(node)):
            return True
    return False


def _with_one_large(bound: dims.Dim, large: dims.Symbol | None) -> int | None:
    return dims.evaluated(
        bound, lambda size: min(size.high, LARGE_SIZE) if size == large else max(size.low, 1)
    )
