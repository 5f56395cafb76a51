"""MaxPool with its indices, as a reduction of gathered windows, and MaxUnpool, as a scatter."""

import math

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.facts import Facts
from trtscatter.emit.builder import FLOAT, INT32, INT64, Builder
from trtscatter.emit.cpu_corrections import CORRECTIONS, Correction
from trtscatter.emit.element_types import type_obstacle, widen
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim, Shape
from trtscatter.ir.nodes import (
    ASSUMES_DISTINCT,
    attribute,
    label,
    operand,
    operator,
    optional_operand,
)
from trtscatter.options import Settings
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import PADDING, Step
from trtscatter.passes.replacement import Matches, Moment, Replacement
from trtscatter.primitives.blocks import blocks_in, power_of_two_from
from trtscatter.primitives.reduce import has_reducer, reduce_in_pairs
from trtscatter.primitives.search import taken
from trtscatter.primitives.sort import SortKey, stable_order
from trtscatter.primitives.windows import WindowAxis, window_axes
from trtscatter.rules.rule import Context, Problem, Rule, each_node, replaceable
from trtscatter.target import Target

# `_winners` scores the positions of a window in steps of 0.5, which float32 holds exactly up to here.
_LARGEST_WINDOW = 1 << 23


def returns_indices(node: ir.Node) -> bool:
    return operator(node) == "MaxPool" and any(value.name for value in node.outputs[1:])


def _axes(node: ir.Node) -> list[WindowAxis] | None:
    return window_axes(node, attribute(node, "kernel_shape", ()))


def _obstacle(node: ir.Node, facts: Facts, target: Target) -> str | None:
    data, axes = facts[optional_operand(node, 0)], _axes(node)
    if (found := type_obstacle(data, target)) is not None:
        return found
    if axes is None or data.rank != len(axes) + 2:
        return "its kernel, strides and pads do not fit its input"
    if operator(node) == "MaxUnpool":
        is_known = optional_operand(node, 1) is not None and unpooled_shape(node, facts) is not None
        return None if is_known else "it has no indices, or the rank of its output is unknown"
    return "its window is too large" if math.prod(axis.kernel for axis in axes) > _LARGEST_WINDOW else None


def _match_pools(analysis: Analysis, settings: Settings) -> Matches:
    target = settings.target
    nodes = [] if target.has_max_pool_indices else filter(returns_indices, analysis.nodes)
    return {node: _obstacle(node, analysis.facts, target) for node in nodes}


def _emit_pool(b: Builder, node: ir.Node) -> list[ir.Value]:
    data, shape, axes = operand(node, 0), b.facts[node.inputs[0]].shape, _axes(node)
    assert shape is not None and axes is not None
    sizes, planes, area = shape[2:], dims.product(shape[:2]), dims.product(shape[2:])
    layouts = [_layout(node, axis, size) for axis, size in zip(axes, sizes, strict=True)]
    pooled = (*shape[:2], *(count for count, _ in layouts))
    count, window = dims.product(pooled[2:]), math.prod(axis.kernel for axis in axes)
    # Without a reduction layer, a window is filled up with repeats of its last place.
    room = window if has_reducer(b, "max", FLOAT) else power_of_two_from(window)
    taps = np.unravel_index(np.minimum(np.arange(room), window - 1), [axis.kernel for axis in axes])
    along = [_positions(b, *each) for each in zip(axes, sizes, layouts, taps, strict=True)]

    def flat(steps: list[Dim]) -> ir.Value:
        """Return the flat position in its plane of each element of each window, as (count, room)."""
        terms = [
            b.unsqueeze(b.op("Mul", positions, step), *(other for other in range(len(axes)) if other != at))
            for at, (positions, step) in enumerate(zip(along, steps, strict=True))
        ]
        return b.reshape(b.chain("Add", terms), (count, room))

    by_rows = [dims.product(sizes[at + 1 :]) for at in range(len(axes))]
    by_columns = [dims.product(sizes[:at]) for at in range(len(axes))]
    rows = b.reshape(widen(b, data), (planes, area))
    if window == 1:
        chosen = b.expand(b.arange(count), (planes, count))
    else:
        winners = _winners(b, b.op("Gather", rows, flat(by_rows), axis=1), room)
        chosen = b.op("Add", winners, b.op("Mul", b.arange(count), room))
    read, told = (
        b.op("Gather", b.reshape(flat(steps), (count * room,)), chosen)
        for steps in (by_rows, by_columns if attribute(node, "storage_order") else by_rows)
    )
    values = b.reshape(taken(b, rows, planes, area, read), pooled)
    firsts = b.unsqueeze(b.op("Mul", b.arange(planes, INT64), area), 1)
    return [b.cast(values, b.dtype(data)), b.reshape(b.op("Add", b.cast(told, INT64), firsts), pooled)]


def _layout(node: ir.Node, axis: WindowAxis, size: Dim) -> tuple[Dim, Dim]:
    """Return the number of windows along an axis, and how far before the input the first one starts."""
    mode = attribute(node, "auto_pad", "NOTSET")
    if mode.startswith("SAME"):
        count = blocks_in(size, axis.stride)
        missing = dims.maximum((count - 1) * axis.stride + axis.reach - size, 0)
        after = blocks_in(missing, 2)
        return count, missing - after if mode == "SAME_UPPER" else after
    before, after = axis.pads if mode == "NOTSET" else (0, 0)
    starts = size + before + after - axis.reach + 1
    if not attribute(node, "ceil_mode"):
        return blocks_in(starts, axis.stride), before
    # No window starts in the padding at the end.
    return blocks_in(dims.minimum(starts + axis.stride - 1, size + before), axis.stride), before


def _positions(
    b: Builder, axis: WindowAxis, size: Dim, layout: tuple[Dim, Dim], taps: np.ndarray
) -> ir.Value:
    """Return the input position of each kernel tap along an axis, as (windows, taps).

    A tap in the padding repeats the nearest one inside, which changes no maximum.
    """
    count, before = layout
    starts = b.unsqueeze(b.op("Sub", b.op("Mul", b.arange(count), axis.stride), before), 1)
    first = b.op("Div", b.op("Sub", axis.dilation - 1, b.op("Min", starts, 0)), axis.dilation)
    last = b.op("Div", b.op("Sub", size - 1, starts), axis.dilation)
    inside = b.op("Min", b.op("Max", b.constant(taps, INT32), first), last)
    # A window may lie in the padding altogether.
    return b.op("Max", b.op("Min", b.op("Add", starts, b.op("Mul", inside, axis.dilation)), size - 1), 0)


def _winners(b: Builder, windows: ir.Value, room: int) -> ir.Value:
    """Return the position in each of `windows` (planes, count, room) of its last NaN or first maximum."""

    def greatest(values: ir.Value) -> ir.Value:
        if has_reducer(b, "max", FLOAT):
            return b.reduce("ReduceMax", values, 2)
        return reduce_in_pairs(b, values, 2, room, "max")

    # Only small integers are pooled, and float32 holds them.
    windows = windows if b.dtype(windows).is_floating_point() else b.cast(windows, FLOAT)
    is_top, places = b.op("Equal", windows, b.unsqueeze(greatest(windows), 2)), np.arange(room)
    scores = b.op("Where", is_top, b.constant(-places, FLOAT), -room)
    scores = b.op("Where", b.op("IsNaN", windows), b.constant(places + 0.5, FLOAT), scores)
    return b.cast(b.op("Abs", greatest(scores)), INT32)


def _match_unpools(analysis: Analysis, settings: Settings) -> Matches:
    nodes = analysis.nodes_of(*settings.target.missing_operators & {"MaxUnpool"})
    return {node: _obstacle(node, analysis.facts, settings.target) for node in nodes}


def unpooled_shape(node: ir.Node, facts: Facts) -> Shape | None:
    shape, axes = facts[optional_operand(node, 0)].shape, _axes(node)
    if optional_operand(node, 2) is not None:
        given = facts[node.inputs[2]].elements
        return None if given is None else tuple(given.flat)
    if shape is None or axes is None or len(shape) != len(axes) + 2:
        return None
    pairs = zip(shape[2:], axes, strict=True)
    return (*shape[:2], *((size - 1) * axis.stride + axis.kernel - sum(axis.pads) for size, axis in pairs))


@PADDING.of("MaxUnpool")
def _padded_unpool(s: Step) -> list[Padded]:
    """Unpool selected samples. Indices count from the first sample, so each padded one writes to its own."""
    b, data, shape = s.b, s.input(0), s.sizes(2) if s.has(2) else unpooled_shape(s.node, s.facts) or ()
    count, room = data.shape[0], s.room(data.shape)
    s.require_whole(data, range(1, data.rank))
    s.require_whole(Padded(data.value, tuple(shape)), range(1, data.rank))
    s.require_equal(s.input(1).shape[0], count)
    s.require_equal(s.counts.resolve(shape[0]), count)
    places, each = s.fitted(s.input(1), 0, count).value, dims.product(shape[1:])
    is_real = Padded(b.op("Less", places, count * each), data.shape)
    s.check(s.cleared(is_real, True), "names only selected samples")
    own = s.reshaped(b.op("Min", b.arange(dims.product(room[1:]), INT64), each - 1), room[1:])
    own = b.op("Add", own, s.along(b.op("Mul", s.positions(count), each), 0, data.rank))
    operands = [s.cleared(data, 0), s.cleared(Padded(places, data.shape), own)]
    return s.results(s.copy(operands + ([b.sizes([room[0], *shape[1:]])] if s.has(2) else [])), {0: count})


def _emit_unpool(b: Builder, node: ir.Node) -> list[ir.Value]:
    data, shape, axes = operand(node, 0), unpooled_shape(node, b.facts), _axes(node)
    assert shape is not None and axes is not None
    count, total = dims.product(b.facts[data].shape or ()), dims.product(shape)
    values, places = b.reshape(widen(b, data), (count,)), b.reshape(operand(node, 1), (count,))
    is_valid = b.is_between(places, -1, total)
    b.check(is_valid, f"the indices of {label(node)} are in range")
    # Without the check a bad index is dropped, in a spare element. With it the result is void anyway.
    spare = int(b.settings.unchecked)
    places, room = b.op("Where", is_valid, places, total * spare), total + spare
    if overlaps := any(axis.stride < axis.kernel for axis in axes):
        # Windows that overlap may name one element. The last write wins, and the others go past the end.
        keys = b.unsqueeze(b.cast(places, INT32), 0)
        order = stable_order(b, [SortKey(keys, dims.largest(total + spare))], 1, count)
        order, room = b.reshape(order, (count,)), total + count
        places, values = b.op("Gather", b.reshape(keys, (count,)), order), b.op("Gather", values, order)
        following = b.slice(b.op("Concat", places, b.constant([-1], INT32), axis=0), 0, 1)
        places = b.op("Where", b.op("Equal", places, following), b.op("Add", b.arange(count), total), places)
    result = b.op("ScatterElements", b.full((room,), 0, b.dtype(values)), places, values, axis=0)
    if not overlaps and (scatter := result.producer()) is not None:
        scatter.metadata_props[ASSUMES_DISTINCT] = "1"
    result = result if room == total else b.slice(result, 0, 0, total)
    return [b.cast(b.reshape(result, shape), b.dtype(data))]


def _flat_unpool(b: Builder, node: ir.Node) -> list[ir.Value]:
    """Emit the MaxUnpool along one axis. Its indices are flat, so the window decides only its shape."""
    if (shape := unpooled_shape(node, b.facts)) is None or optional_operand(node, 1) is None:
        return []
    values, places = (b.op("Reshape", operand(node, at), b.constant([1, 1, -1])) for at in (0, 1))
    room = b.op("Max", b.op("Shape", values), b.sizes([1, 1, dims.product(shape)]))
    flat = b.op("MaxUnpool", values, places, room, kernel_shape=[1])
    return [b.reshape(b.slice(flat, 2, 0, dims.product(shape)), shape)]


def _is_beyond_onnxruntime(node: ir.Node) -> bool:
    """onnxruntime unpools along three axes at most, and refuses an output shape below the default one."""
    return len(attribute(node, "kernel_shape", ())) > 3 or optional_operand(node, 2) is not None


CORRECTIONS.add({"MaxUnpool": Correction(_flat_unpool, _is_beyond_onnxruntime)})
POOL_INDICES = Replacement(
    name="pool",
    summary="the maximum of each gathered window, and its place",
    moment=Moment.AFTER_LOWERING,
    operators={"MaxPool"},
    match=_match_pools,
    emit=_emit_pool,
    widens=True,
    waits_for_rules=True,
)
UNPOOLS = Replacement(
    name="unpool",
    summary="a scatter into zeros",
    moment=Moment.AFTER_PADDING,
    operators={"MaxUnpool"},
    match=_match_unpools,
    emit=_emit_unpool,
    widens=True,
    waits_for_rules=True,
)


@each_node
def _check(node: ir.Node, context: Context) -> Problem | None:
    if node not in (matches := context.copy.matched(POOL_INDICES.match)):
        return None
    return replaceable(f"{context.target.title} refuses a MaxPool that returns indices", matches[node])


RULE = Rule(
    code="TS113",
    title="MaxPool with indices",
    explanation="""
    TensorRT's pooling gives no indices, and its parser refuses the second output even if nothing
    reads it. `max_pool2d(return_indices=True)`, which `max_unpool2d` needs, exports that way.
    `trtscatter fix` gathers each window and takes its first maximum, as PyTorch does.
    """,
    help="declare the type and shape of what it pools, or drop `return_indices` if nothing reads them",
    check=_check,
)
