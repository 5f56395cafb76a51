"""The axes along which an integer tensor is sorted in non-decreasing order.

Each transfer function must be sound, because a sort is skipped on its basis.
"""

import itertools
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.domains import integer_bounds
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import Along, Fact, Inputs, Lookup
from trtscatter.ir import dims
from trtscatter.ir.dims import Shape
from trtscatter.ir.nodes import (
    attribute,
    operand,
    operator,
    optional_operand,
    permutation,
    producer_of,
)
from trtscatter.ir.operators import RANKINGS, RESHAPES, Trait, having
from trtscatter.ir.tables import ByOperator
from trtscatter.profiles.profile import SortedInput

_NONE = Along()
_MAX_PARTS = 16


def of_constant(array: np.ndarray) -> Along:
    def ascends(values: np.ndarray) -> bool:
        return bool((values[1:] >= values[:-1]).all())

    axes = frozenset(axis for axis in range(array.ndim) if ascends(np.moveaxis(array, axis, 0)))
    return Along(ascends(array.ravel()), axes)


def promised(statements: list[SortedInput], shape: Shape) -> Along:
    """Return the order that --sorted-inputs states for a graph input."""
    axes = frozenset(each.axis for each in statements if each.part is None)
    parts = frozenset((*each.part, each.axis) for each in statements if each.part is not None)
    return Along(False, axes, parts).completed(shape)


def infer(node: ir.Node, known: Lookup, position: int, output: Fact) -> Along:
    op_type, inputs = operator(node), [known(value) for value in node.inputs]
    if output.shape is None or not inputs or inputs[0].shape is None:
        return _NONE
    if op_type == "Split":
        found = _split(node, inputs[0], [known(value) for value in node.outputs[:position]], output)
    elif op_type in ("Gather", "GatherElements") and (axis := _own_argsort(node, known)) is not None:
        found = Along(False, frozenset({axis}))
    else:
        found = _RULES[op_type](node, inputs, output) if op_type in _RULES else _NONE
    return found.completed(output.shape)


def _own_argsort(node: ir.Node, known: Lookup) -> int | None:
    """Return the sorted axis if this gather is `x[x.argsort()]`, else None."""
    data, index = known(node.inputs[0]), operand(node, 1)
    top = producer_of(index, *RANKINGS)
    if top is None or index is not top.outputs[1] or known(top.inputs[0]).number != data.number:
        return None
    axis = attribute(node, "axis", 0) % len(data.sizes)
    is_along = node.op_type == "GatherElements" or data.rank == 1
    return axis if is_along and axis in known(top.outputs[0]).order.axes else None


def _cast(_: ir.Node, inputs: Inputs, output: Fact) -> Along:
    assert output.dtype is not None
    return inputs[0].order if inputs[0].is_integer and im.fits(im.of(inputs[0]), output.dtype) else _NONE


def _stretched(source: Fact, shape: Shape, *, is_tiled: bool = False) -> Along:
    """Return the order that is left after broadcasting or tiling `source` to `shape`."""
    added = len(shape) - len(source.sizes)
    before = (1,) * added + source.sizes
    kept = {axis + added for axis in source.order.axes}
    kept -= {axis for axis in kept if is_tiled and before[axis] != shape[axis]}
    last = max((axis for axis, size in enumerate(before) if size != 1), default=-1)
    is_flat = source.order.everywhere and before[: last + 1] == shape[: last + 1]
    return Along(is_flat, frozenset(kept | {axis for axis, size in enumerate(before) if size == 1}))


def _rising_in_all(node: ir.Node, inputs: Inputs, output: Fact) -> Along:
    """Return the order after an elementwise operator that is monotonically non-decreasing in each operand."""
    given = [fact for fact, value in zip(inputs, node.inputs, strict=True) if value is not None]
    orders = [_stretched(fact, output.sizes) for fact in given]
    return Along(
        all(each.everywhere for each in orders), frozenset.intersection(*(each.axes for each in orders))
    )


def _arithmetic(node: ir.Node, inputs: Inputs, output: Fact) -> Along:
    is_steady = [im.only_value(fact) is not None for fact in inputs]
    is_unsigned = [dims.at_most(0, im.of(fact).low) for fact in inputs]
    rises = {
        "Add": True,
        "Sub": is_steady[1],
        "Mul": all(is_unsigned) or (True, True) in zip(is_steady, is_unsigned, strict=True),
        "Div": is_steady[1] and is_unsigned[1],
    }[node.op_type]
    # An output with an interval did not overflow.
    is_exact = node.op_type == "Div" or output.interval is not None
    return _rising_in_all(node, inputs, output) if rises and is_exact else _NONE


def _picked(source: Fact, axis: int, at: int) -> frozenset[int]:
    """Return the axes along which the slice of `source` at position `at` of `axis` is sorted."""
    size = source.sizes[axis]
    found = {
        along
        for own, position, along in source.order.parts
        if own == axis and at in (position, position - size)
    }
    return source.order.axes | found


def _gather(node: ir.Node, inputs: Inputs, _: Fact) -> Along:
    data, index = inputs
    if not integer_bounds.reads_in_range(node, inputs):
        return _NONE
    axis, rank = attribute(node, "axis", 0) % len(data.sizes), len(index.sizes)
    at = index.ints()
    others = _picked(data, axis, at[0]) if at is not None and len(at) == 1 else data.order.axes
    axes = {other + (rank - 1) * (other > axis) for other in others - {axis}}
    if axis in data.order.axes and dims.at_most(0, im.of(index).low):
        axes |= {axis + own for own in index.order.axes}
    return Along(False, frozenset(axes))


def _slice(node: ir.Node, inputs: Inputs, output: Fact) -> Along:
    source, starts = inputs[0], inputs[1].ints() if len(inputs) > 1 else None
    if optional_operand(node, 4) is not None and min(inputs[4].ints() or [0]) < 1:
        return _NONE
    axes = inputs[3].ints() if optional_operand(node, 3) is not None else list(range(len(starts or ())))
    if axes is None or starts is None:
        return Along(source.order.everywhere, source.order.axes)
    ascending, cut = source.order.axes, [axis % len(source.sizes) for axis in axes]
    for axis, start in zip(cut, starts, strict=True):
        ascending |= _picked(source, axis, start) if output.sizes[axis] == 1 else frozenset()
    return Along(
        source.order.everywhere, ascending, frozenset(p for p in source.order.parts if p[0] not in cut)
    )


def _split(node: ir.Node, source: Fact, earlier: list[Fact], output: Fact) -> Along:
    axis = attribute(node, "axis", 0) % len(source.sizes)
    start = sum(part.sizes[axis] for part in earlier)
    is_one = isinstance(start, int) and output.sizes[axis] == 1
    return Along(
        source.order.everywhere, _picked(source, axis, dims.largest(start)) if is_one else source.order.axes
    )


def _concat(node: ir.Node, inputs: Inputs, output: Fact) -> Along:
    axis = attribute(node, "axis") % len(output.sizes)
    shared = frozenset.intersection(*(part.order.axes for part in inputs))
    follow = len(inputs) <= _MAX_PARTS and all(
        dims.at_most(a.high, b.low) for a, b in itertools.combinations(map(im.of, inputs), 2)
    )
    return Along(False, shared if follow else shared - {axis})


def _cumulative(node: ir.Node, inputs: Inputs, output: Fact) -> Along:
    axis = inputs[1].ints()
    if axis is None or output.interval is None or attribute(node, "reverse"):
        return _NONE
    rises = dims.at_most(0, im.of(inputs[0]).low)
    return Along(False, frozenset({axis[0] % len(output.sizes)})) if rises else _NONE


def _transpose(node: ir.Node, inputs: Inputs, output: Fact) -> Along:
    return inputs[0].order.transposed(permutation(node, len(output.sizes)), keeps_all=False)


_RULES = ByOperator[Callable[[ir.Node, Inputs, Fact], Along]](
    {
        RESHAPES: lambda _, x, output: x[0].order.reshaped(x[0].sizes, output.sizes),
        having(Trait.CAST): _cast,
        **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _arithmetic),
        **dict.fromkeys(("Clip", "Max", "Min", "Relu"), _rising_in_all),
        "Concat": _concat,
        "CumSum": _cumulative,
        "Expand": lambda _, inputs, output: _stretched(inputs[0], output.sizes),
        "Gather": _gather,
        "Range": lambda _, inputs, __: Along(dims.at_most(0, im.of(inputs[2]).low)),
        "Slice": _slice,
        "Tile": lambda _, inputs, output: _stretched(inputs[0], output.sizes, is_tiled=True),
        "Transpose": _transpose,
    }
)
