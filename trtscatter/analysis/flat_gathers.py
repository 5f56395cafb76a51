"""`x[i, j]` as TorchScript's exporter writes it: a Gather at `j + i * width` from the flattened tensor.

A `j` that is negative or too large then reads another row, where PyTorch counts from the end or raises.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.facts import Facts
from trtscatter.analysis.sites import Coordinate
from trtscatter.ir import dims
from trtscatter.ir.nodes import attribute, is_from_dynamo, is_own, operand, producer_of


@dataclass(frozen=True)
class FlatAxis:
    """One of the flattened axes."""

    # The Add or Mul whose first operand is this axis's index.
    reader: ir.Node
    # The index as the author gave it, before any wrapping.
    index: ir.Value
    coordinate: Coordinate

    @property
    def lacks_wrapping(self) -> bool:
        return self.coordinate.may_be_negative and self.reader.inputs[0] is self.index


def flat_gathers(analysis: Analysis) -> dict[ir.Node, list[FlatAxis]]:
    """Map each such Gather to its axes but the first, which the Gather's own wrapping and range cover."""
    if analysis.model.producer_name != "pytorch" or not analysis.nodes_of("Flatten"):
        return {}
    found = {gather: _inner_axes(gather, analysis.facts) for gather in analysis.nodes_of("Gather")}
    return {gather: axes for gather, axes in found.items() if axes}


def _inner_axes(gather: ir.Node, facts: Facts) -> list[FlatAxis]:
    if len(gather.inputs) != 2 or None in gather.inputs or is_from_dynamo(gather) or is_own(gather):
        return []
    flatten = producer_of(operand(gather, 0), "Flatten")
    if flatten is None or attribute(gather, "axis", 0) or (shape := facts[flatten.inputs[0]].shape) is None:
        return []
    sizes = shape[: attribute(flatten, "axis", 1)]
    readers = list(_readers(operand(gather, 1), sizes, facts))
    indices = [_unwrapped(operand(reader, 0)) for reader in readers]
    if len(readers) != len(sizes) or not all(facts[index].is_integer for index in indices):
        return []
    return [
        FlatAxis(readers[axis], indices[axis], Coordinate(axis, sizes[axis], im.of(facts[indices[axis]])))
        for axis in range(1, len(sizes))
    ]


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


def _unwrapped(index: ir.Value) -> ir.Value:
    """Return the `j` of a rewrite's `Where(j < 0, j + size, j)`, or else the index itself."""
    if (choice := producer_of(index, "Where")) is None or not is_own(choice):
        return index
    test, inner = producer_of(operand(choice, 0), "Less"), operand(choice, 2)
    return inner if test is not None and test.inputs[0] is inner else index
