"""Giving each axis of TorchScript's flattened `x[i, j]` the wrapping and the range of any other index."""

from collections.abc import Iterable

from trtscatter.analysis.flat_gathers import FlatAxis, flat_gathers
from trtscatter.analysis.negatives import is_stated_negative, reaches_below_zero
from trtscatter.emit.builder import Builder
from trtscatter.ir import dims
from trtscatter.ir.nodes import operand
from trtscatter.passes.base import PassResult, WorkingCopy, rewritten
from trtscatter.passes.checks.adding import is_being_repaired


def wrap_flat_indices(copy: WorkingCopy) -> PassResult:
    """Wrap each such index where there is a sign that it can be negative, as for any other gather."""
    if not copy.holds_any({"Flatten"}):
        return PassResult()
    analysis = copy.analysis

    def is_wanted(axis: FlatAxis) -> bool:
        is_asked = copy.settings.harden or is_stated_negative(axis.index, analysis)
        return is_asked or reaches_below_zero(axis.index, analysis.facts[axis.index].interval, analysis.facts)

    found = {
        gather: wanted
        for gather, axes in flat_gathers(analysis).items()
        if (wanted := [axis for axis in axes if axis.lacks_wrapping and is_wanted(axis)])
    }
    if found:
        b = Builder(copy.model, analysis.facts, copy.settings)
        wrap(b, (axis for axes in found.values() for axis in axes))
        b.finish()
    return rewritten(found, "wrap", "the negative indices of each axis wrapped")


def confine_flat_indices(copy: WorkingCopy) -> PassResult:
    """In a model that is repaired anyway, wrap every axis's index and hold it to its range.

    Where one is out of range the flat index is too. So it is checked, counted or dropped with the Gather's.
    """
    if not copy.holds_any({"Flatten"}) or not is_being_repaired(copy):
        return PassResult()
    found = {
        gather: axes
        for gather, axes in flat_gathers(copy.analysis).items()
        if any(axis.lacks_wrapping or not axis.coordinate.is_in_range_unless_empty for axis in axes)
    }
    if found:
        b = Builder(copy.model, copy.analysis.facts, copy.settings)
        for gather, axes in found.items():
            wrap(b, axes)
            b.before(gather)
            if unproved := [axis for axis in axes if not axis.coordinate.is_in_range_unless_empty]:
                valid = (b.is_between(operand(a.reader, 0), -1, a.coordinate.size) for a in unproved)
                gather.replace_input_with(
                    1, b.op("Where", b.chain("And", valid), operand(gather, 1), dims.MAX_SIZE)
                )
        b.finish()
    return rewritten(found, "wrap", "the index of each axis kept to that axis")


def wrap(b: Builder, axes: Iterable[FlatAxis]) -> None:
    """Make the negative indices of these axes count from the end of their own axis."""
    for axis in axes:
        if axis.lacks_wrapping:
            b.before(axis.reader)
            size = b.scalar(axis.coordinate.size, b.dtype(axis.index))
            axis.reader.replace_input_with(0, b.from_end(axis.index, size))
