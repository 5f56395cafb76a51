"""Where an integer tensor repeats no value. Each rule must be sound: a reduction is skipped on its word."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.domains import integer_bounds
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.domains.shapes import Inputs
from trtscatter.analysis.fact import Fact
from trtscatter.ir import dims
from trtscatter.ir.dims import Shape
from trtscatter.ir.nodes import attribute, operator
from trtscatter.ir.operators import RESHAPES, Trait, having

# Sorting a larger constant would cost more than it tells.
_MAX_SORTED = 1 << 16
_MAX_PARTS = 16


class Distinct(NamedTuple):
    everywhere: bool = False
    # Along each of these, the other coordinates being fixed.
    axes: frozenset[int] = frozenset()


def of_constant(array: np.ndarray) -> bool:
    return array.size <= _MAX_SORTED and np.unique(array).size == array.size


def infer(node: ir.Node, inputs: Inputs, position: int, output: Fact) -> Distinct:
    op_type, shape = operator(node), output.shape
    if op_type == "Range" or (op_type == "Unique" and position == 0 and "axis" not in node.attributes):
        return Distinct(True)
    if shape is None or not inputs or inputs[0].shape is None:
        return Distinct()
    if op_type == "TopK":
        along = frozenset({attribute(node, "axis", -1) % len(shape)})
        found = Distinct(False, along) if position == 1 else _subset(inputs[0], along)
    else:
        found = _RULES[op_type](node, inputs, output) if op_type in _RULES else Distinct()
    long = {axis for axis, size in enumerate(shape) if size != 1}
    return Distinct(found.everywhere or (len(long) <= 1 and long <= found.axes), found.axes)


def _shape(fact: Fact) -> Shape:
    assert fact.shape is not None
    return fact.shape


def _same(_: ir.Node, inputs: Inputs, __: Fact) -> Distinct:
    return Distinct(inputs[0].all_distinct, inputs[0].distinct_axes)


def _subset(source: Fact, axes: frozenset[int]) -> Distinct:
    """Of distinct places along one axis, chosen anew for each row."""
    return Distinct(source.all_distinct, source.distinct_axes & axes)


def _cast(node: ir.Node, inputs: Inputs, output: Fact) -> Distinct:
    assert output.dtype is not None
    is_exact = inputs[0].is_integer and im.fits(im.of(inputs[0]), output.dtype)
    return _same(node, inputs, output) if is_exact else Distinct()


def _reshape(_: ir.Node, inputs: Inputs, output: Fact) -> Distinct:
    source, before, after = inputs[0], _shape(inputs[0]), _shape(output)
    old, new = ([axis for axis, size in enumerate(sizes) if size != 1] for sizes in (before, after))
    if [before[axis] for axis in old] != [after[axis] for axis in new]:
        return Distinct(source.all_distinct)
    pairs = zip(old, new, strict=True)
    return Distinct(source.all_distinct, frozenset(b for a, b in pairs if a in source.distinct_axes))


def _transpose(node: ir.Node, inputs: Inputs, output: Fact) -> Distinct:
    order = attribute(node, "perm") or range(len(_shape(output)))[::-1]
    axes = frozenset(new for new, old in enumerate(order) if old in inputs[0].distinct_axes)
    return Distinct(inputs[0].all_distinct, axes)


def _stretched(source: Fact, shape: Shape) -> Distinct:
    """After broadcasting or tiling to `shape`."""
    before = _shape(source)
    added = len(shape) - len(before)
    axes = frozenset(a + added for a in source.distinct_axes if before[a] == shape[a + added])
    return Distinct(source.all_distinct and (1,) * added + before == shape, axes)


def _one_to_one(node: ir.Node, inputs: Inputs, output: Fact) -> Distinct:
    """Adding, or multiplying by other than zero, keeps values apart where the other operand is steady."""
    # An output with an interval did not overflow.
    if output.interval is None:
        return Distinct()
    shape, everywhere, axes = _shape(output), False, frozenset[int]()
    for source, other in (inputs, inputs[::-1]):
        if node.op_type == "Mul" and not dims.at_most(1, im.absolute(im.of(other)).low):
            continue
        found, is_steady = _stretched(source, shape), im.only_value(other) is not None
        aligned = (1,) * (len(shape) - len(_shape(other))) + _shape(other)
        everywhere |= found.everywhere and is_steady
        axes |= {axis for axis in found.axes if is_steady or aligned[axis] == 1}
    return Distinct(everywhere, axes)


def _gather(node: ir.Node, inputs: Inputs, output: Fact) -> Distinct:
    data, index = inputs
    # -1 and size - 1 differ, yet read one element.
    if not integer_bounds.reads_in_range(node, inputs) or not dims.at_most(0, im.of(index).low):
        return Distinct()
    axis = attribute(node, "axis", 0) % len(_shape(data))
    if axis not in data.distinct_axes:
        return Distinct()
    if node.op_type == "GatherElements":
        return _subset(data, index.distinct_axes & {axis}) if axis in index.distinct_axes else Distinct()
    return Distinct(
        data.all_distinct and index.all_distinct, frozenset(axis + a for a in index.distinct_axes)
    )


def _concat(node: ir.Node, inputs: Inputs, output: Fact) -> Distinct:
    axis = attribute(node, "axis") % len(_shape(output))
    shared = frozenset.intersection(*(part.distinct_axes for part in inputs))
    are_apart = len(inputs) <= _MAX_PARTS and all(
        dims.at_most(a.high + 1, b.low) or dims.at_most(b.high + 1, a.low)
        for a, b in itertools.combinations(map(im.of, inputs), 2)
    )
    if not are_apart:
        return Distinct(False, shared - {axis})
    return Distinct(all(part.all_distinct for part in inputs), shared)


def _cumulative(_: ir.Node, inputs: Inputs, output: Fact) -> Distinct:
    axis = inputs[1].ints()
    if axis is None or output.interval is None or not dims.at_most(1, im.of(inputs[0]).low):
        return Distinct()
    return Distinct(False, frozenset({axis[0] % len(_shape(output))}))


_RULES: dict[str, Callable[[ir.Node, Inputs, Fact], Distinct]] = {
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(("Neg", "Slice", "Split"), _same),
    **dict.fromkeys(having(Trait.CAST), _cast),
    **dict.fromkeys(("Add", "Sub", "Mul"), _one_to_one),
    **dict.fromkeys(("Expand", "Tile"), lambda _, inputs, output: _stretched(inputs[0], _shape(output))),
    **dict.fromkeys(("Gather", "GatherElements"), _gather),
    "Compress": lambda _, inputs, __: Distinct(inputs[0].all_distinct),
    "Concat": _concat,
    "CumSum": _cumulative,
    "NonZero": lambda _, inputs, __: Distinct(inputs[0].rank == 1),
    "Transpose": _transpose,
}
