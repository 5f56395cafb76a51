"""`x[i, j]` as TorchScript's exporter writes it: a Gather at `j + i * width` from the flattened tensor.

A negative `j` then counts back into the row before, not from the end of its own.
"""

from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.facts import Facts
from trtscatter.analysis.negatives import is_stated_negative, reaches_below_zero
from trtscatter.emit.builder import Builder
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import attribute, is_from_dynamo, is_own, operand, producer_of
from trtscatter.passes.base import PassResult, WorkingCopy, rewritten


class _Term(NamedTuple):
    # The Add or Mul whose first operand is the index of one axis, and the size of that axis.
    reader: ir.Node
    size: Dim


def wrap_flat_indices(copy: WorkingCopy) -> PassResult:
    """Wrap each such index where there is a sign that it can be negative, as for any other gather."""
    if copy.model.producer_name != "pytorch" or not copy.holds_any({"Flatten"}):
        return PassResult()
    analysis, found = copy.analysis, dict[ir.Node, list[_Term]]()
    for gather in analysis.nodes_of("Gather"):
        terms = _inner_terms(gather, analysis.facts)
        if wanted := [term for term in terms if _needs_wrapping(term, analysis, copy.settings.harden)]:
            found[gather] = wanted
    if found:
        b = Builder(copy.model, analysis.facts, copy.settings)
        for reader, size in dict.fromkeys(term for terms in found.values() for term in terms):
            b.before(reader)
            index = operand(reader, 0)
            reader.replace_input_with(0, b.from_end(index, b.scalar(size, b.dtype(index))))
        b.finish()
    return rewritten(found, "wrap", "the negative indices of each axis wrapped")


def _inner_terms(gather: ir.Node, facts: Facts) -> list[_Term]:
    """Return the terms of all axes but the first, which the Gather itself wraps; none for any other node."""
    if len(gather.inputs) != 2 or None in gather.inputs or is_from_dynamo(gather) or is_own(gather):
        return []
    flatten = producer_of(operand(gather, 0), "Flatten")
    if flatten is None or attribute(gather, "axis", 0) or (shape := facts[flatten.inputs[0]].shape) is None:
        return []
    sizes = shape[: attribute(flatten, "axis", 1)]
    readers = list(_readers(operand(gather, 1), sizes, facts))
    return list(map(_Term, readers, sizes))[1:] if len(readers) == len(sizes) > 1 else []


def _readers(index: ir.Value, sizes: dims.Shape, facts: Facts) -> Iterator[ir.Node]:
    """Yield the node that reads each axis's index, outermost first, as far as the exporter's form holds."""
    for axis in range(1, len(sizes)):
        if (add := producer_of(index, "Add")) is None or (mul := producer_of(operand(add, 1), "Mul")) is None:
            return
        # The exporter's stride is a vector. One that the model's author took from `shape` is a scalar.
        stride = facts[mul.inputs[1]]
        if stride.shape != (1,) or im.only_value(stride) != dims.product(sizes[axis:]):
            return
        yield from (mul, add) if axis == len(sizes) - 1 else (mul,)
        index = operand(add, 0)


def _needs_wrapping(term: _Term, analysis: Analysis, is_hardened: bool) -> bool:
    index, facts = operand(term.reader, 0), analysis.facts
    is_wrapped = (maker := producer_of(index, "Where")) is not None and is_own(maker)
    if is_wrapped or not facts[index].is_integer or dims.at_most(0, im.of(facts[index]).low):
        return False
    is_asked = is_hardened or is_stated_negative(index, analysis)
    return is_asked or reaches_below_zero(index, facts[index].interval, facts)
