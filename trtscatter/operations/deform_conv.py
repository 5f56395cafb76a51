"""DeformConv, as a gather of each tap's corners and one matrix product.

An export for an opset before 19, which lacks the operator, has our own of the same name and operands.
"""

import itertools
import math
from typing import Any

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.fact import Inputs
from trtscatter.analysis.facts import Facts
from trtscatter.analysis.transfer import OUTLINES, Outline
from trtscatter.emit.builder import INT32, Builder
from trtscatter.emit.element_types import type_obstacle, widened
from trtscatter.emit.own_operations import EXPANSIONS, Expansion
from trtscatter.emit.torch_operators import FROM_TORCH, STANDARD_FROM, Exporter
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import attribute, operand, optional_operand
from trtscatter.ir.operators import Trait, declare, declare_own
from trtscatter.legality.judge import Violation
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import PADDING, Step
from trtscatter.passes.restating import Restatement
from trtscatter.primitives.pixels import blended, pixel_table
from trtscatter.primitives.windows import WindowAxis, window_axes

DEFORM_CONV = declare("DeformConv", Trait.HOLDS_PRODUCTS)
_IMAGE, _WEIGHTS, _OFFSETS, _BIAS, _MASK = range(5)
_OWN = declare_own("DeformConv", Trait.HOLDS_PRODUCTS)
_SUMMARY = "weighted gathers of each tap's corners, and a matrix product"
_OVERLOAD = "torchvision.deform_conv2d.default"
STANDARD_FROM.add({_OVERLOAD: 19})


@FROM_TORCH.of(_OVERLOAD)
def _from_torch(t: Exporter, image: Any, weights: Any, offsets: Any, mask: Any, bias: Any, *rest: Any) -> Any:
    *window, groups, offset_groups, has_mask = rest
    options = {"strides": window[:2], "pads": window[2:4] * 2, "dilations": window[4:]}
    operands = [image, weights, offsets, bias, *([mask] if has_mask else [])]
    return t.own(_OWN, *operands, group=groups, offset_group=offset_groups, **options)


@OUTLINES.of(DEFORM_CONV, _OWN)
def _outlines(node: ir.Node, inputs: Inputs) -> list[Outline]:
    image, weights, offsets = (fact.shape for fact in inputs[:3])
    shape = None if not (image and weights and offsets) else [image[0], weights[0], *offsets[2:]]
    return [(inputs[_IMAGE].dtype, shape)]


@PADDING.of(DEFORM_CONV, _OWN)
def _padded(s: Step) -> list[Padded]:
    count, operands = s.input(_IMAGE).shape[0], list(s.node.inputs)
    for position in filter(s.has, (_IMAGE, _OFFSETS, _MASK)):
        samples = s.input(position)
        s.require_whole(samples, range(1, samples.rank))
        s.require_equal(samples.shape[0], count)
        operands[position] = s.fitted(samples, 0, count).value
    return s.results(s.copy(operands), {0: count})  # type: ignore[arg-type]


def _axes(node: ir.Node, facts: Facts) -> list[WindowAxis] | None:
    kernel = attribute(node, "kernel_shape") or facts[node.inputs[_WEIGHTS]].sizes[2:]
    return window_axes(node, list(map(dims.largest, kernel))) if dims.is_static(kernel) else None


def _obstacle(violation: Violation) -> str | None:
    node, facts = violation.node, violation.use.analysis.facts
    image, weights, offsets = map(violation.use.fact, (_IMAGE, _WEIGHTS, _OFFSETS))
    for fact in (image, weights, offsets):
        if (found := type_obstacle(fact, violation.use.target)) is not None:
            return found
    if (axes := _axes(node, facts)) is None or {image.rank, weights.rank, offsets.rank} != {len(axes) + 2}:
        return "its kernel is not static, or its kernel, strides and pads do not fit its input"
    groups, channels = [attribute(node, name, 1) for name in ("group", "offset_group")], image.sizes[1]
    if min(groups) < 1 or (isinstance(channels, int) and any(channels % each for each in groups)):
        return "its groups do not divide its channels"
    return None


def _emit(b: Builder, node: ir.Node) -> list[ir.Value]:
    image, weights, axes = operand(node, _IMAGE), operand(node, _WEIGHTS), _axes(node, b.facts)
    assert axes is not None
    (batch, channels), filters = b.facts[image].sizes[:2], b.facts[weights].sizes[0]
    outputs, groups = b.facts[node.inputs[_OFFSETS]].sizes[2:], attribute(node, "group", 1)
    places, taps = dims.product(outputs), math.prod(axis.kernel for axis in axes)
    reads, writes = (dims.quotient(count, groups) or 0 for count in (channels, filters))
    columns = b.reshape(
        b.cast(_sampled(b, node, axes), b.dtype(image)), (batch * places, taps, groups, reads)
    )
    columns = b.reshape(b.op("Transpose", columns, perm=[2, 0, 1, 3]), (groups, batch * places, taps * reads))
    matrices = b.op("Transpose", b.reshape(weights, (groups, writes, reads, taps)), perm=[0, 3, 2, 1])
    result = b.op("MatMul", columns, b.reshape(matrices, (groups, taps * reads, writes)))
    result = b.op("Transpose", b.reshape(result, (groups, batch, places, writes)), perm=[1, 0, 3, 2])
    result = b.reshape(result, (batch, filters, *outputs))
    if (bias := optional_operand(node, _BIAS)) is None:
        return [result]
    return [b.op("Add", result, b.unsqueeze(bias, *range(1, len(axes) + 1)))]


def _sampled(b: Builder, node: ir.Node, axes: list[WindowAxis]) -> ir.Value:
    """Return what each tap reads, as (batch, output position, tap, offset group, channel in that group)."""
    image, offsets = operand(node, _IMAGE), widened(b, operand(node, _OFFSETS))
    (batch, _, *sizes), outputs = b.facts[image].sizes, b.facts[node.inputs[_OFFSETS]].sizes[2:]
    groups, kernel = attribute(node, "offset_group", 1), [axis.kernel for axis in axes]
    layout = (batch, groups, math.prod(kernel), dims.product(outputs))

    def by_position(values: ir.Value) -> ir.Value:
        return b.op("Transpose", b.reshape(values, layout), perm=[0, 3, 2, 1])

    offsets, neighbours = b.reshape(offsets, (*layout[:3], len(axes), layout[3])), []
    for at, (axis, taps) in enumerate(zip(axes, np.indices(kernel), strict=True)):
        output = b.op("Div", b.arange(layout[3]), dims.maximum(dims.product(outputs[at + 1 :]), 1))
        starts = b.op("Mul", b.remainder(output, dims.maximum(outputs[at], 1)), axis.stride)
        steps = b.constant(taps.reshape(-1, 1) * axis.dilation - axis.pads[0], INT32)
        undeformed = b.cast(b.op("Add", b.unsqueeze(starts, 1, 2), steps), b.dtype(offsets))
        positions = b.op("Add", undeformed, by_position(b.slice(offsets, 3, at, at + 1)))
        neighbours.append(_neighbours(b, positions, sizes[at], groups * dims.product(sizes[at + 1 :])))
    planes = b.unsqueeze(b.op("Mul", b.arange(batch), groups * dims.product(sizes)), 1, 2, 3)
    firsts = b.op("Add", planes, b.constant(1 + np.arange(groups), INT32))
    rows, weights = [], []
    for corner in itertools.product(*neighbours):
        distances, shares, insides = zip(*corner, strict=True)
        rows.append(b.op("Where", b.chain("And", insides), b.chain("Add", [firsts, *distances]), 0))
        weights.append(b.chain("Mul", shares))
    if (mask := optional_operand(node, _MASK)) is not None:
        weights = [b.op("Mul", weight, by_position(widened(b, mask))) for weight in weights]
    stacked = (b.op("Concat", *(b.unsqueeze(each, 0) for each in terms), axis=0) for terms in (rows, weights))
    return blended(b, pixel_table(b, [image], groups), next(stacked), next(stacked), len(rows))


def _neighbours(b: Builder, positions: ir.Value, size: Dim, step: Dim) -> list[tuple[ir.Value, ...]]:
    """Return the cell on either side of each position: its distance in rows, its weight, and if it exists."""
    lower = b.op("Floor", positions)
    # An infinite offset reads zeros, as any other far outside does. A NaN stays one.
    share = b.op("Where", b.op("Equal", lower, positions), 0, b.op("Sub", positions, lower))
    found = list[tuple[ir.Value, ...]]()
    for cell, weight in ((lower, b.op("Sub", 1, share)), (b.op("Add", lower, 1), share)):
        is_inside = b.is_between(cell, -1, size)
        found.append((b.op("Mul", b.cast(b.op("Where", is_inside, cell, 0), INT32), step), weight, is_inside))
    return found


AS_GATHERS = Restatement(
    limits={"missing operator", "deformable"},
    operators={DEFORM_CONV},
    summary=_SUMMARY,
    emit=lambda b, use: _emit(b, use.node),
    obstacle=_obstacle,
)
EXPANSIONS.add({_OWN: Expansion(name="deform", summary=_SUMMARY, emit=_emit)})
