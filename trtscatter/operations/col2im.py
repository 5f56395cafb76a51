"""Col2Im, PyTorch's `fold`: each pixel gathers and sums the patches' elements that lie on it."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains.shapes import sizes_in
from trtscatter.analysis.fact import Inputs
from trtscatter.analysis.facts import Facts
from trtscatter.analysis.transfer import OUTLINES, Outline
from trtscatter.emit.builder import INT32, Builder
from trtscatter.emit.element_types import type_obstacle, widen, wrapped
from trtscatter.emit.torch_operators import FROM_TORCH, Exporter
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import operand, optional_operand
from trtscatter.ir.operators import Trait, declare
from trtscatter.options import Settings
from trtscatter.passes.replacement import Matches, Moment, Replacement
from trtscatter.primitives.blocks import blocks_in
from trtscatter.primitives.windows import WindowAxis, window_axes
from trtscatter.target import Target

COL2IM = declare("Col2Im", Trait.PER_SAMPLE | Trait.ACCUMULATES | Trait.OVERFLOWS, shape=(1,))


@FROM_TORCH.of("aten.col2im.default")
def _from_torch(t: Exporter, self: Any, size: Any, kernel: Any, dilation: Any, pads: Any, stride: Any) -> Any:
    """Unlike PyTorch's own translation, this takes patches without a batch axis."""
    is_batched = t.rank(self) == 3
    image = t.ints([each if isinstance(each, int) else t.reshape(each, [1]) for each in size])
    patches, window = (
        self if is_batched else t.unsqueeze(self, [0]),
        {"dilations": dilation, "strides": stride},
    )
    result = t.op.Col2Im(patches, image, t.ints(kernel), pads=[*pads, *pads], **window)
    return result if is_batched else t.op.Squeeze(result, t.ints([0]))


@OUTLINES.of(COL2IM)
def _outlines(node: ir.Node, inputs: Inputs) -> list[Outline]:
    patches, image, kernel = inputs[0], sizes_in(inputs[1]), inputs[2].ints()
    if patches.shape is None or image is None:
        return [(patches.dtype, None)]
    channels = dims.quotient(patches.shape[1], math.prod(kernel)) if kernel else None
    sizes = [size if size is not None and dims.at_most(0, size) else None for size in image]
    return [(patches.dtype, [patches.shape[0], channels, *sizes])]


def _obstacle(node: ir.Node, facts: Facts, target: Target) -> str | None:
    patches, image, kernel = (facts[optional_operand(node, at)] for at in range(3))
    if (found := type_obstacle(patches, target)) is not None:
        return found
    if (block := kernel.ints()) is None:
        return "its block shape is not constant"
    if patches.rank != 3 or image.elements is None or image.shape != (len(block),):
        return "it needs patches of three axes, and an image with as many axes as a block"
    if not (target.has_integer_reduce or (patches.dtype and patches.dtype.is_floating_point())):
        return f"{target.title} sums only floats"
    return None if window_axes(node, block) else "its strides, dilations and pads do not fit its blocks"


def _match(analysis: Analysis, settings: Settings) -> Matches:
    nodes = analysis.nodes_of(*settings.target.missing_operators & {COL2IM})
    return {node: _obstacle(node, analysis.facts, settings.target) for node in nodes}


def _emit(b: Builder, node: ir.Node) -> list[ir.Value]:
    patches, image = operand(node, 0), b.facts[node.inputs[1]].elements
    axes = window_axes(node, b.facts[node.inputs[2]].ints() or [])
    assert axes is not None and image is not None
    batch, rows, _ = b.facts[patches].sizes
    sizes, kernel = list(image.flat), [axis.kernel for axis in axes]
    blocks = [
        blocks_in(size + sum(axis.pads) - axis.reach + 1, axis.stride)
        for axis, size in zip(axes, sizes, strict=True)
    ]
    # The place in a channel's patches of each term of each pixel, as (terms, pixels), built axis by axis.
    places, counts, terms, pixels = b.constant([[0]], INT32), b.constant([[True]], ir.DataType.BOOL), 1, 1
    for at, (axis, size) in enumerate(zip(axes, sizes, strict=True)):
        taps = _taps_by_phase(axis)
        tap, block, lies_there = _covering(b, axis, taps, size, blocks[at])
        place = b.op(
            "Add",
            b.op("Mul", tap, math.prod(kernel[at + 1 :]) * dims.product(blocks)),
            b.op("Mul", block, dims.product(blocks[at + 1 :])),
        )
        terms, pixels = terms * len(taps), pixels * size
        places, counts = (
            b.reshape(b.op(op_type, b.unsqueeze(outer, 1, 3), b.unsqueeze(inner, 0, 2)), (terms, pixels))
            for op_type, outer, inner in (("Add", places, place), ("And", counts, lies_there))
        )
    channels = dims.quotient(rows, math.prod(kernel)) or 0
    planes = b.reshape(widen(b, patches), (batch * channels, math.prod(kernel) * dims.product(blocks)))
    gathered = b.op("Gather", planes, b.op("Where", counts, places, 0), axis=1)
    total = b.reduce("ReduceSum", b.op("Where", counts, gathered, 0), 1)
    total = wrapped(b, b.reshape(total, (batch, channels, *sizes)), b.dtype(patches))
    return [b.cast(total, b.dtype(patches))]


def _taps_by_phase(axis: WindowAxis) -> np.ndarray:
    """Return the kernel's taps that fall on each position modulo the stride, as columns filled up with -1."""
    period = axis.stride // math.gcd(axis.stride, axis.dilation)
    table, taps = np.full((-(-axis.kernel // period), axis.stride), -1), np.arange(axis.kernel)
    table[taps // period, taps * axis.dilation % axis.stride] = taps
    return table


def _covering(
    b: Builder, axis: WindowAxis, taps: np.ndarray, size: Dim, blocks: Dim
) -> tuple[ir.Value, ir.Value, ir.Value]:
    """Return the tap and the block of each position's terms along an axis, and whether that pair exists."""
    positions = b.arange(size, start=axis.pads[0])
    tap = b.op("Gather", b.constant(taps, INT32), b.remainder(positions, axis.stride), axis=1)
    block = b.op("Div", b.op("Sub", positions, b.op("Mul", tap, axis.dilation)), axis.stride)
    return tap, block, b.op("And", b.op("Greater", tap, -1), b.is_between(block, -1, blocks))


AS_GATHERS = Replacement(
    name="fold",
    summary="a sum of the patches that cover each pixel",
    moment=Moment.AFTER_LOWERING,
    operators={COL2IM},
    match=_match,
    emit=_emit,
    widens=True,
    waits_for_rules=True,
)
