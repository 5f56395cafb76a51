"""`index.max() + 1` as the length of an output. Where the index is bounded, it is a count like a mask's."""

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
    """Each ReduceMax to one number on which a size of an output depends, with whether that is bounded."""
    facts = analysis.facts
    sizes = [size for value in analysis.model.graph.outputs for size in facts[value].shape or ()]
    numbers = {s.recipe[1]: s.high < dims.MAX_SIZE for s in im.roots(*sizes) if s.recipe[0] == "element"}
    maxima = {}
    for value, is_bounded in numbers.items():
        # `max + 1` is a number of its own where it may overflow.
        while not is_bounded and (step := producer_of(value, "Add", "Cast", "Gather", *RESHAPES)):
            value = next((v for v in step.inputs if v and facts[v].tensor is None), operand(step, 0))
        if (node := producer_of(value, "ReduceMax")) and im.only_value(facts[value]) is not None:
            maxima[node] = is_bounded
    return maxima


def as_count(s: Step, maximum: ir.Value) -> Dim:
    """The node's result, which `maximum` holds, as a size that has a capacity."""
    b, largest = s.b, im.of(s.facts[s.node.inputs[0]]).high
    if any(symbol.recipe[0] == "element" for symbol in im.roots(largest)):  # a short index bounds itself
        largest = dims.bounds(largest)[1]
    capacity = dims.maximum(s.counts.capacity(s.counts.resolve(largest)) + 1, 0)
    # -1 stands for the maximum of no index.
    bins = b.op("Add", b.op("Max", s.reshaped(b.cast(maximum, INT64), ()), -1), 1)
    return s.counts.new(b.op("Min", bins, capacity), capacity) - 1
