"""Operators that read across an axis. Its padding first gets a value that changes nothing."""

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.empty_reductions import result_of_nothing
from trtscatter.analysis.site_search import identity_of
from trtscatter.emit.builder import INT64
from trtscatter.emit.element_types import widened
from trtscatter.ir import dims
from trtscatter.ir.dims import with_size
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
    """Padding can only win a tie with real values that are as extreme as its own."""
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
    is_keyed = not s.attribute("largest", 1) and s.b.dtype(value).is_floating_point()
    is_long = any(k > s.b.target.largest_top_k for (k,) in dims.corners(taken).values())
    if is_keyed and (is_long or is_stable(s.node)):
        # It becomes a stable sort, in which the padding stays behind the real NaNs.
        values, positions = s.copy([s.cleared(source, np.nan, [axis]), s.b.sizes([taken])])
    elif is_keyed and s.counts.varies(source.shape[axis]):
        keys, named = _ascending_keys(s, source, axis), dict(s.node.attributes)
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
    """For integers the nearest such value, since a long sort takes a pass for every few bits of its keys."""
    fact, is_descending = s.facts[s.node.inputs[0]], s.attribute("largest", 1)
    end = identity_of("max" if is_descending else "min", s.b.dtype(s.input(0).value))
    if fact.interval is None:
        return end
    low, high = im.static(fact.interval)
    return max(low - 1, end) if is_descending else min(high + 1, end)


def _ascending_keys(s: Step, source: Padded, axis: int) -> ir.Value:
    """A NaN sorts after infinity, so no value is left for the padding. These keys make room at the top."""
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
