"""Our SegmentReduce: the sum, product, maximum or minimum of each run of consecutive rows.

    trtscatter::SegmentReduce(rows, offsets; reduction) -> reduced

`rows` is (n, width), in a type to compute in. The int32 `offsets` (segments + 1,) ascend within [0, n]. An
empty segment gives the reduction's identity. Where the opset has reducing scatters, a Search and a site say
the same, and can also become the plugin.
"""

import onnx_ir as ir

from trtscatter.analysis.fact import Inputs
from trtscatter.analysis.producers import match_producer
from trtscatter.analysis.transfer import OUTLINES, Outline
from trtscatter.emit.builder import Builder
from trtscatter.emit.own_operations import EXPANSIONS, Expansion
from trtscatter.ir import dims
from trtscatter.ir.nodes import attribute, operand
from trtscatter.ir.operators import Trait, declare_own
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import PADDING, Step
from trtscatter.passes.scatter.row_sources import fused_rows
from trtscatter.primitives.blocks import stored
from trtscatter.primitives.segments import Segments, reduce_segments

SEGMENT_REDUCE = declare_own("SegmentReduce", Trait.OVERFLOWS)


@OUTLINES.of(SEGMENT_REDUCE)
def _outlines(node: ir.Node, inputs: Inputs) -> list[Outline]:
    rows, offsets = inputs
    return [(rows.dtype, [dims.maximum(offsets.sizes[0] - 1, 0), rows.sizes[1]])]


@PADDING.of(SEGMENT_REDUCE)
def _padded(s: Step) -> list[Padded]:
    rows, offsets = s.input(0), s.input(1)
    # The padding of the offsets must go on ascending.
    (reduced,) = s.copy([rows.value, s.cleared(offsets, s.counts.capacity(rows.shape[0]))])
    return [Padded(reduced, (offsets.shape[0] - 1, rows.shape[1]))]


def _expand(b: Builder, node: ir.Node) -> list[ir.Value]:
    rows = operand(node, 0)
    length, (count, width) = b.facts[rows].sizes[0], b.facts[node.outputs[0]].sizes
    source = fused_rows(b, match_producer(b.facts, rows, 0, 1), rows, length, width)
    offsets = stored(b, b.unsqueeze(operand(node, 1), 0), 1)
    segments = Segments(offsets, 1, count, length, dims.largest(length))
    return [b.reshape(reduce_segments(b, segments, source, attribute(node, "reduction")), (count, width))]


EXPANSIONS.add({SEGMENT_REDUCE: Expansion(name="segments", summary="a reduction of each run", emit=_expand)})
