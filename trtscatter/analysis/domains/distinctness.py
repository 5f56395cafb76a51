"""The axes along which an integer tensor has distinct values.

Each transfer function must be sound, because a scatter's reduction is skipped on its basis.
"""

import itertools
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.domains import integer_bounds
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import Along, Fact, Inputs
from trtscatter.ir import dims
from trtscatter.ir.dims import Shape
from trtscatter.ir.nodes import attribute, operator, permutation
from trtscatter.ir.operators import RESHAPES, Trait, having
from trtscatter.ir.tables import ByOperator

# Sorting a larger constant would cost more than it tells.
_MAX_SORTED = 1 << 16
_MAX_PARTS = 16


def of_constant(array: np.ndarray) -> Along:
    is_distinct = array.size <= _MAX_SORTED and np.unique(array).size == array.size
    return Along(True).completed(array.shape) if is_distinct else Along()


def infer(node: ir.Node, inputs: Inputs, output: Fact) -> Along:
    op_type, shape = operator(node), output.shape
    if op_type == "Range":
        return Along(True).completed(shape or ())
    if shape is None or not inputs or inputs[0].shape is None:
        return Along()
    found = _RULES[op_type](node, inputs, output) if op_type in _RULES else Along()
    return found.completed(shape)


def _subset(source: Fact, axes: frozenset[int]) -> Along:
    """Return the distinctness left after each row takes its own distinct positions along an axis."""
    return Along(source.distinct.everywhere, source.distinct.axes & axes)


def _cast(node: ir.Node, inputs: Inputs, output: Fact) -> Along:
    assert output.dtype is not None
    is_exact = inputs[0].is_integer and im.fits(im.of(inputs[0]), output.dtype)
    return inputs[0].distinct if is_exact else Along()


def _stretched(source: Fact, shape: Shape) -> Along:
    """Return the distinctness that is left after broadcasting or tiling `source` to `shape`."""
    before = source.sizes
    added = len(shape) - len(before)
    axes = frozenset(a + added for a in source.distinct.axes if before[a] == shape[a + added])
    return Along(source.distinct.everywhere and (1,) * added + before == shape, axes)


def _one_to_one(node: ir.Node, inputs: Inputs, output: Fact) -> Along:
    """Add, Sub and Mul by a non-zero keep values distinct along axes where the other operand is constant."""
    # An output with an interval did not overflow.
    if output.interval is None:
        return Along()
    shape, everywhere, axes = output.sizes, False, frozenset[int]()
    for source, other in (inputs, inputs[::-1]):
        if node.op_type == "Mul" and not dims.at_most(1, im.absolute(im.of(other)).low):
            continue
        found, is_steady = _stretched(source, shape), im.only_value(other) is not None
        aligned = (1,) * (len(shape) - len(other.sizes)) + other.sizes
        everywhere |= found.everywhere and is_steady
        axes |= {axis for axis in found.axes if is_steady or aligned[axis] == 1}
    return Along(everywhere, axes)


def _gather(node: ir.Node, inputs: Inputs, output: Fact) -> Along:
    data, index = inputs
    # -1 and size - 1 differ, yet read one element.
    if not integer_bounds.reads_in_range(node, inputs) or not dims.at_most(0, im.of(index).low):
        return Along()
    if node.op_type == "GatherND":
        is_of_rows = index.sizes[-1] == 1 and not attribute(node, "batch_dims", 0)
        return Along(is_of_rows and data.distinct.everywhere and index.distinct.everywhere)
    axis = attribute(node, "axis", 0) % len(data.sizes)
    if axis not in data.distinct.axes:
        return Along()
    if node.op_type == "GatherElements":
        return _subset(data, index.distinct.axes & {axis}) if axis in index.distinct.axes else Along()
    axes = frozenset(axis + own for own in index.distinct.axes)
    return Along(data.distinct.everywhere and index.distinct.everywhere, axes)


def _concat(node: ir.Node, inputs: Inputs, output: Fact) -> Along:
    axis = attribute(node, "axis") % len(output.sizes)
    shared = frozenset.intersection(*(part.distinct.axes for part in inputs))
    are_apart = len(inputs) <= _MAX_PARTS and all(
        dims.at_most(a.high + 1, b.low) or dims.at_most(b.high + 1, a.low)
        for a, b in itertools.combinations(map(im.of, inputs), 2)
    )
    if not are_apart:
        return Along(False, shared - {axis})
    return Along(all(part.distinct.everywhere for part in inputs), shared)


def _cumulative(_: ir.Node, inputs: Inputs, output: Fact) -> Along:
    axis = inputs[1].ints()
    if axis is None or output.interval is None or not dims.at_most(1, im.of(inputs[0]).low):
        return Along()
    return Along(False, frozenset({axis[0] % len(output.sizes)}))


def _transpose(node: ir.Node, inputs: Inputs, output: Fact) -> Along:
    return inputs[0].distinct.transposed(permutation(node, len(output.sizes)), keeps_all=True)


_RULES = ByOperator[Callable[[ir.Node, Inputs, Fact], Along]](
    {
        RESHAPES: lambda _, x, output: x[0].distinct.reshaped(x[0].sizes, output.sizes),
        **dict.fromkeys(("Neg", "Slice", "Split"), lambda _, inputs, __: inputs[0].distinct),
        having(Trait.CAST): _cast,
        **dict.fromkeys(("Add", "Sub", "Mul"), _one_to_one),
        **dict.fromkeys(("Expand", "Tile"), lambda _, inputs, output: _stretched(inputs[0], output.sizes)),
        **dict.fromkeys(("Gather", "GatherElements", "GatherND"), _gather),
        # The dynamo exporter takes the maximum of an operator's indices, even of one, for their joint shape.
        "Max": lambda _, inputs, __: inputs[0].distinct if len(inputs) == 1 else Along(),
        "Concat": _concat,
        "CumSum": _cumulative,
        "Transpose": _transpose,
    }
)
