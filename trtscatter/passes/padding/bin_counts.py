"""Padding an output whose length is `index.max() + 1`: a bounded index gives that length a capacity."""

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains import interval_math as im
from trtscatter.emit.builder import INT64
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import operand, producer_of
from trtscatter.ir.operators import RESHAPES
from trtscatter.passes.padding.step import Step


def returned_maxima(analysis: Analysis) -> dict[ir.Node, bool]:
    """Map each scalar ReduceMax on which an output's size depends to whether its result is bounded."""
    facts = analysis.facts
    sizes = [size for value in analysis.model.graph.outputs for size in facts[value].shape or ()]
    numbers = {s.recipe[1]: s.high < dims.MAX_SIZE for s in im.roots(*sizes) if s.recipe[0] == "element"}
    maxima = {}
    for value, is_bounded in numbers.items():
        # The analysis gives `max + 1` a symbol of its own if it may overflow, so walk back to the ReduceMax.
        while not is_bounded and (step := producer_of(value, "Add", "Cast", "Gather", *RESHAPES)):
            value = next((v for v in step.inputs if v and facts[v].tensor is None), operand(step, 0))
        if (node := producer_of(value, "ReduceMax")) and im.only_value(facts[value]) is not None:
            maxima[node] = is_bounded
    return maxima


def as_count(s: Step, maximum: ir.Value) -> Dim:
    """Return the ReduceMax's result, held in `maximum`, as a symbolic size that has a capacity."""
    b, largest = s.b, im.of(s.facts[s.node.inputs[0]]).high
    # The analysis bounds a short index by its own elements, which give no capacity; use a number.
    if any(symbol.recipe[0] == "element" for symbol in im.roots(largest)):
        largest = dims.bounds(largest)[1]
    capacity = dims.maximum(s.counts.capacity(s.counts.resolve(largest)) + 1, 0)
    # The maximum of an empty index is taken as -1, which gives zero bins.
    bins = b.op("Add", b.op("Max", s.reshaped(b.cast(maximum, INT64), ()), -1), 1)
    return s.counts.new(b.op("Min", bins, capacity), capacity) - 1
