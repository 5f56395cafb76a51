"""Normalisations and global pooling. Over a padded axis, their statistics come from the real rows alone."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from trtscatter.emit.builder import FLOAT
from trtscatter.ir import dims
from trtscatter.passes.padding.counts import Blocked
from trtscatter.passes.padding.elementwise import common_sizes, stretched
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import PADDING, Step

OVER_EACH_SAMPLE = ("GlobalAveragePool", "GlobalMaxPool", "GroupNormalization", "InstanceNormalization")


def over_padded_axes(s: Step) -> list[Padded]:
    """Emit an operator of `OVER_EACH_SAMPLE` whose input has a padded axis after its channels."""
    b, source, op_type = s.b, s.input(0), s.node.op_type
    axes, pooled = range(2, source.rank), (*source.shape[:2], *[1] * (source.rank - 2))
    if op_type == "GlobalMaxPool":
        return [Padded(s.copy([s.cleared(source, -math.inf, axes)])[0], pooled)]
    wide = Padded(b.cast(source.value, FLOAT), source.shape)
    if op_type == "GlobalAveragePool":
        return [Padded(b.cast(_mean(s, wide, axes), b.dtype(source.value)), pooled)]
    batch, channels, *rest = source.shape
    groups = s.attribute("num_groups", channels)
    if not isinstance(channels, int) and op_type == "GroupNormalization":
        raise Blocked("has no fixed number of channels")
    grouped = (batch, groups, 1 if groups == channels else channels // groups, *rest)
    wide = Padded(s.reshaped(wide.value, s.room(grouped)), grouped)
    value = _standardised(s, wide, range(2, len(grouped)))
    for at, op in ((1, "Mul"), (2, "Add")):
        # Before opset 21, GroupNormalization has one factor for each group.
        factors = b.op("Reshape", b.cast(s.input(at).value, FLOAT), b.sizes([groups, -1, *[1] * len(rest)]))
        value = b.op(op, value, factors)
    return [Padded(b.cast(s.reshaped(value, s.room(source.shape)), b.dtype(source.value)), source.shape)]


def _layer_normalisation(s: Step) -> list[Padded]:
    b, source = s.b, s.input(0)
    axes = range(s.axis(source.rank, -1), source.rank)
    if not set(axes) & set(s.padded_axes(source)):
        return s.results(s.copy([source.value]), source.shape)
    if len(s.node.outputs) > 1:
        raise Blocked("also returns its statistics")
    wide = Padded(b.cast(source.value, FLOAT), source.shape)
    value = _standardised(s, wide, axes, centres=s.node.op_type == "LayerNormalization")
    for factors, op in zip(s.inputs()[1:], ("Mul", "Add"), strict=False):
        fitting = stretched(s, factors, common_sizes(s, [source.shape]))
        value = b.op(op, value, b.cast(fitting.value, FLOAT))
    return [Padded(b.cast(value, b.dtype(source.value)), source.shape)]


def _standardised(s: Step, tensor: Padded, axes: Sequence[int], *, centres: bool = True) -> ir.Value:
    b = s.b
    value = b.op("Sub", tensor.value, _mean(s, tensor, axes)) if centres else tensor.value
    variance = _mean(s, Padded(b.op("Mul", value, value), tensor.shape), axes)
    return b.op("Div", value, b.op("Sqrt", b.op("Add", variance, s.attribute("epsilon", 1e-5))))


def _mean(s: Step, tensor: Padded, axes: Sequence[int]) -> ir.Value:
    total = s.b.op("ReduceSum", s.cleared(tensor, 0, axes), s.b.constant(list(axes)), keepdims=1)
    return s.b.op("Div", total, dims.product(tensor.shape[axis] for axis in axes))


PADDING.add(dict.fromkeys(("LayerNormalization", "RMSNormalization"), _layer_normalisation))
