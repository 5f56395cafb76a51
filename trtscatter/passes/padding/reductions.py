"""Operators that read across an axis. Its padding is first filled with the reduction's identity."""

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.empty_reductions import raises_on_nothing, result_of_nothing
from trtscatter.analysis.site_search import identity_of
from trtscatter.emit.builder import INT64
from trtscatter.emit.element_types import widened, work_type
from trtscatter.ir import dims
from trtscatter.ir.dims import with_size
from trtscatter.ir.nodes import is_used
from trtscatter.passes.operators.top_k import is_stable
from trtscatter.passes.padding.counts import Blocked
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import Handler, Step

_REDUCTIONS = {
    **dict.fromkeys(
        ("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceMean", "ReduceSum", "ReduceSumSquare"), "add"
    ),
    "ReduceLogSumExp": "max",
    "ReduceMax": "max",
    "ReduceMin": "min",
    "ReduceProd": "mul",
}
_ALONG_AXIS = {"CumSum": "add", "LpNormalization": "add", "LogSoftmax": "max", "Softmax": "max"}


def _neutral(s: Step, source: Padded, reduction: str, axes: list[int]) -> ir.Value:
    return s.cleared(source, identity_of(reduction, s.b.dtype(source.value)), axes)


def _reduced(s: Step, source: Padded, value: ir.Value, axes: list[int]) -> list[Padded]:
    if raises_on_nothing(s.node, s.facts):
        count = dims.product(source.shape[axis] for axis in axes)
        s.require_at_most(1, count, "has at least one selected row")
    kept = [1 if axis in axes else size for axis, size in enumerate(source.shape)]
    dropped = [] if s.attribute("keepdims", 1) else axes
    return [Padded(value, tuple(size for axis, size in enumerate(kept) if axis not in dropped))]


def _reduce(s: Step) -> list[Padded]:
    source = s.input(0)
    named = s.ints(1) if s.has(1) else s.attribute("axes", [])
    if not named and not s.attribute("noop_with_empty_axes"):
        named = range(source.rank)
    axes = [range(source.rank)[axis] for axis in named]
    is_any = result_of_nothing(s.node, s.facts) == 0
    value = _neutral(s, source, "add" if is_any else _REDUCTIONS[s.node.op_type], axes)
    count = dims.product(source.shape[axis] for axis in axes)
    if s.node.op_type != "ReduceMean" or not s.counts.varies(count):
        return _reduced(s, source, s.copy([value])[0], axes)
    b, dtype = s.b, s.b.dtype(value)
    total = b.op("ReduceSum", s.widened(value), b.constant(axes), keepdims=s.attribute("keepdims", 1))
    # The mean of nothing is NaN, as in PyTorch.
    mean = b.op("Div", total, count if dtype.is_floating_point() else dims.maximum(count, 1))
    return _reduced(s, source, b.cast(mean, dtype), axes)


def _arg_extreme(s: Step) -> list[Padded]:
    source = s.input(0)
    axis = s.axis(source.rank, 0)
    found = s.copy([_neutral(s, source, "max" if s.node.op_type == "ArgMax" else "min", [axis])])[0]
    return _reduced(s, source, _real_position(s, found, source, axis), [axis])


def _real_position(s: Step, found: ir.Value, source: Padded, axis: int) -> ir.Value:
    """Clamp positions to the real rows. Padding is picked only in a tie with equally extreme real values."""
    size = source.shape[axis]
    return s.b.op("Min", found, dims.maximum(size - 1, 0)) if s.counts.varies(size) else found


def _top_k(s: Step) -> list[Padded]:
    source, (count,) = s.input(0), s.sizes(1)
    axis, room = s.axis(source.rank, -1), s.room(source.shape)
    wanted = s.counts.capacity(count)
    taken = dims.minimum(wanted, room[axis]) if s.counts.varies(count) else wanted
    value = s.cleared(source, _sorting_last(s), [axis])
    if not s.attribute("sorted", 1) and s.counts.varies(count):
        raise Blocked("returns them in no set order", "use topk with sorted=True")
    s.require_at_most(count, source.shape[axis], "has at least K selected rows")
    is_long = any(k > s.b.target.largest_top_k for (k,) in dims.corners(taken).values())
    if is_long or is_stable(s.node):
        # This TopK is lowered to a stable sort, which keeps the padding behind equal values and real NaNs.
        ends_in_nan = not s.attribute("largest", 1) and s.b.dtype(value).is_floating_point()
        value = s.cleared(source, np.nan, [axis]) if ends_in_nan else value
        values, positions = s.copy([value, s.b.sizes([taken])])
    elif s.counts.varies(source.shape[axis]) and (keys := _keys(s, source, axis)) is not None:
        named = dict(s.node.attributes)
        _, positions = s.b.node(
            "TopK", [keys, s.b.sizes([taken])], named, [s.b.dtype(keys), INT64], salt=s.node
        )
        s.stand_for(s.node, positions)
        values = s.b.op("GatherElements", value, positions, axis=axis)
    else:
        values, positions = s.copy([value, s.b.sizes([taken])])
    room, shape = with_size(room, axis, taken), with_size(source.shape, axis, count)
    results = values, _real_position(s, positions, source, axis)
    return [Padded(s.resized(found, room, axis, wanted), shape) for found in results]


def _sorting_last(s: Step) -> float:
    """Return a fill value that TopK ranks last.

    For integers it is the nearest such value, since a long sort takes a pass for every few bits of its keys.
    """
    fact, is_descending = s.facts[s.node.inputs[0]], s.attribute("largest", 1)
    end = identity_of("max" if is_descending else "min", s.b.dtype(s.input(0).value))
    if fact.interval is None:
        return end
    low, high = im.static(fact.interval)
    return max(low - 1, end) if is_descending else min(high + 1, end)


def _keys(s: Step, source: Padded, axis: int) -> ir.Value | None:
    """Return keys for TopK under which no real value loses a tie to the padding; None to use the values."""
    b, fact, is_descending = s.b, s.facts[s.node.inputs[0]], s.attribute("largest", 1)
    dtype, last = b.dtype(source.value), _sorting_last(s)
    if dtype.is_floating_point() and not is_descending:
        return _ascending_keys(s, source, axis)
    if not any(map(is_used, s.node.outputs[1:])):
        return None
    if dtype.is_floating_point():
        return _descending_keys(s, source, axis)
    if last not in im.static(im.of(fact)):
        return None
    if dtype != work_type(dtype):
        beyond = last - 1 if is_descending else last + 1
        return s.cleared(Padded(s.widened(source.value), source.shape), beyond, [axis])
    is_other = b.op("Not", b.op("Equal", s.cleared(source, 0), last))
    s.check(is_other, f"sorts no selected value of {last}, which stands for the padding")
    return None


def _descending_keys(s: Step, source: Padded, axis: int) -> ir.Value:
    """Return keys in which only the padding is -inf: a real -inf and the least float each move up a step."""
    b, value, least = s.b, widened(s.b, source.value), np.finfo(np.float32).min
    following = np.nextafter(least, 0, dtype=np.float32)
    keys = b.op("Where", b.op("LessOrEqual", value, float(least)), float(following), value)
    keys = b.op("Where", b.op("Equal", value, -np.inf), float(least), keys)
    return s.cleared(Padded(keys, source.shape), -np.inf, [axis])


def _ascending_keys(s: Step, source: Padded, axis: int) -> ir.Value:
    """Return keys in which only the padding is +inf.

    A NaN sorts after infinity, which leaves no value for the padding, so both become large finite floats.
    """
    b, value = s.b, widened(s.b, source.value)
    # An engine has no float64, and its constants are clamped to float32.
    nan = np.finfo(np.float32).max
    infinity = np.nextafter(nan, 0, dtype=np.float32)
    numbers = b.op("Min", value, float(np.nextafter(infinity, 0, dtype=np.float32)))
    keys = b.op("Where", b.op("Equal", value, np.inf), float(infinity), numbers)
    keys = b.op("Where", b.op("IsNaN", value), float(nan), keys)
    return s.cleared(Padded(keys, source.shape), np.inf, [axis])


def _along_axis(s: Step) -> list[Padded]:
    source, op_type = s.input(0), s.node.op_type
    axis = range(source.rank)[s.ints(1)[0]] if op_type == "CumSum" else s.axis(source.rank, -1)
    return [Padded(s.copy([_neutral(s, source, _ALONG_AXIS[op_type], [axis])])[0], source.shape)]


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(("ArgMax", "ArgMin"), _arg_extreme),
    **dict.fromkeys(_ALONG_AXIS, _along_axis),
    "TopK": _top_k,
}
