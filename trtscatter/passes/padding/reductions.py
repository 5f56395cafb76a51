"""Operators that read across an axis. Its padding is first filled with the reduction's identity."""

import onnx_ir as ir

from trtscatter.analysis.empty_reductions import raises_on_nothing, result_of_nothing
from trtscatter.analysis.site_search import identity_of
from trtscatter.ir import dims
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import PADDING, Step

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
    return _reduced(s, source, real_position(s, found, source, axis), [axis])


def real_position(s: Step, found: ir.Value, source: Padded, axis: int) -> ir.Value:
    """Clamp positions to the real rows. Padding is picked only in a tie with equally extreme real values."""
    size = source.shape[axis]
    return s.b.op("Min", found, dims.maximum(size - 1, 0)) if s.counts.varies(size) else found


def _along_axis(s: Step) -> list[Padded]:
    source, op_type = s.input(0), s.node.op_type
    axis = range(source.rank)[s.ints(1)[0]] if op_type == "CumSum" else s.axis(source.rank, -1)
    return [Padded(s.copy([_neutral(s, source, _ALONG_AXIS[op_type], [axis])])[0], source.shape)]


PADDING.add(
    {
        **dict.fromkeys(_REDUCTIONS, _reduce),
        **dict.fromkeys(("ArgMax", "ArgMin"), _arg_extreme),
        **dict.fromkeys(_ALONG_AXIS, _along_axis),
    }
)
