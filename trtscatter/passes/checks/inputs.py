"""Checks of what the user states about the inputs: --val-range and --sorted-inputs."""

import math
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.fact import type_limits
from trtscatter.emit.builder import INT64, Builder
from trtscatter.emit.element_types import is_supported, work_type
from trtscatter.ir import dims, plugin
from trtscatter.ir.checks import Assumption
from trtscatter.ir.dataflow import Dataflow, reachable
from trtscatter.ir.nodes import fed_inputs, made_values, nodes_in, operands, operator, optional_operand
from trtscatter.ir.operators import Trait, having
from trtscatter.profiles.profile import SortedInput

_Ends = tuple[float, float]
_VIEWS = having(Trait.VIEW)


def order_assumption(statement: SortedInput) -> Assumption:
    return Assumption(f"input {str(statement)!r} is sorted", "order", str(statement))


def range_assumption(name: str, ends: _Ends) -> Assumption:
    return Assumption(f"input {name!r} lies in [{ends[0]},{ends[1]}]", subject=name)


def check_order(b: Builder, statement: SortedInput) -> None:
    """Emit a check that the input is sorted, with one boolean for each pair of neighbours."""
    given = fed_inputs(b.model)[statement.name]
    values = b.cast(given, INT64)
    if statement.part is not None:
        axis, at = statement.part
        values = b.slice(values, axis, at, at + 1)
    falls = b.op("Less", b.slice(values, statement.axis, 1), b.slice(values, statement.axis, 0, -1))
    rises, volume = b.flatten(b.op("Not", falls)), _volume(b, given)
    pairs = None if volume is None else dims.Symbol(("dim", rises, 0), "", 0, dims.largest(volume)).dim
    b.check(rises, order_assumption(statement), pairs)


def check_ranges(b: Builder, ranges: Mapping[str, _Ends]) -> None:
    """Check each range, and clamp the inputs that reach an index or a size. `b` is at the graph's start.

    The rewrites relied on the range to leave out guards. Without the clamp, a value outside it could make the
    engine write past a buffer before the flag is read.
    """
    inputs = fed_inputs(b.model)
    limited = {n: ends for n in ranges if (ends := _in_type(b.dtype(inputs[n]), *ranges[n])) is not None}
    if not limited:
        return
    addressing = _addressing_tensors(b.model)
    clamped = {v: ends for n, ends in limited.items() for v in _wide_forms(b, inputs[n]) if v in addressing}
    readers = {
        value: [use for use in value.uses() if operator(use.node) not in having(Trait.MEASURES)]
        for value in [*inputs.values(), *made_values(b.model)]
        if value in clamped
    }
    for name, ends in limited.items():
        is_inside = _is_inside(b, _widened(b, inputs[name]), ends)
        b.check(is_inside, range_assumption(name, ranges[name]), _volume(b, inputs[name]))
    for value, uses in readers.items():
        if (cast := value.producer()) is not None:
            b.before(next(user for user in cast.graph or () if value in operands(user)))
        wide, ends = _widened(b, value), clamped[value]
        result = b.cast(b.op("Where", _is_inside(b, wide, ends), wide, ends[0]), b.dtype(value))
        for reader, position in uses:
            reader.replace_input_with(position, result)


def _in_type(dtype: ir.DataType, low: float, high: float) -> _Ends | None:
    """Convert a range to the input type; None if the range excludes nothing or cannot be checked."""
    if not is_supported(dtype):
        return None
    if dtype.is_floating_point():
        largest = float(dtype.max)
        least, most = np.clip([low, high], -largest, largest).astype(dtype.numpy()).astype(float)
        return least, most
    limits = type_limits(dtype)
    ends = max(math.ceil(low), limits[0]), min(math.floor(high), limits[1])
    return None if ends == limits else ends


def _is_inside(b: Builder, value: ir.Value, ends: _Ends) -> ir.Value:
    """Emit `low <= value <= high`, which is false for a NaN."""
    return b.op("And", b.op("GreaterOrEqual", value, ends[0]), b.op("LessOrEqual", value, ends[1]))


def _widened(b: Builder, value: ir.Value) -> ir.Value:
    return b.cast(value, work_type(b.dtype(value)))


def _volume(b: Builder, given: ir.Value) -> dims.Dim | None:
    shape = b.facts[given].shape
    return None if shape is None else dims.product(shape)


def _addressing_tensors(model: ir.Model) -> set[ir.Value]:
    """Return the tensors whose values flow into an index or a size."""
    flow, ends = Dataflow(model), list[ir.Value | None]()
    for node in nodes_in(model.graph):
        ends += flow.shape_operands(node)
        if plugin.layer_of(node):
            ends += [index for index, _, _ in plugin.index_uses(node)]
        elif operator(node) in having(Trait.GATHER | Trait.SCATTER):
            ends.append(optional_operand(node, 2 if node.op_type == "TensorScatter" else 1))
    return flow.upstream(ends)


def _wide_forms(b: Builder, given: ir.Value) -> list[ir.Value]:
    """Return the tensors to clamp: the input, or its casts to wider types if it has only 8 bits.

    TensorRT computes nothing in 8 bits.
    """

    def moved(value: ir.Value) -> list[ir.Value]:
        return [v for user, at in value.uses() if not at and operator(user) in _VIEWS for v in user.outputs]

    if b.dtype(given).bitwidth > 8:
        return [given]
    casts = [user for v in reachable([given], moved) for user in v.consumers() if operator(user) == "Cast"]
    return [cast.outputs[0] for cast in casts if b.dtype(cast.outputs[0]).bitwidth > 8]
