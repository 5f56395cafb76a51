"""A scatter or a OneHot that computes a shape, as comparisons and Where, which TensorRT runs on the host.

A shape tensor is small and static, so the writes are unrolled. Range and the reductions are left out too:
not every release takes them there.
"""

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.facts import Facts
from trtscatter.analysis.site_search import identity_of
from trtscatter.emit.builder import INT32, Builder
from trtscatter.ir import dims, plugin
from trtscatter.ir.nodes import operator
from trtscatter.options import Settings
from trtscatter.passes.replacement import Matches
from trtscatter.passes.scatter.lowering import Job, Lowering
from trtscatter.passes.scatter.rows import Reduced, Rows, reduce_rows
from trtscatter.primitives.reduce import combine
from trtscatter.target import Target


def match(analysis: Analysis, settings: Settings) -> Matches:
    """Match the scatters and OneHot nodes that compute a shape, if the target refuses them there."""
    if (target := settings.target).scatters_shape_tensors:
        return {}
    writers = (n for n in analysis.nodes if _writes(n, analysis))
    sizing = [node for node in writers if node.outputs and node.outputs[0] in analysis.shape_tensors]
    return {node: _obstacle(node, analysis.facts, target) for node in sizing}


def _writes(node: ir.Node, analysis: Analysis) -> bool:
    is_scatter = node in analysis.site_at and analysis.site_at[node].is_scatter
    return is_scatter or operator(node) == "OneHot" or plugin.layer_of(node) is not None


def _obstacle(node: ir.Node, facts: Facts, target: Target) -> str | None:
    if plugin.layer_of(node):
        return "it is a plugin node"
    if operator(node) == "OneHot" and (len(node.inputs) != 3 or facts[node.inputs[2]].shape != (2,)):
        return "the node is invalid"
    for value in filter(None, [*node.inputs, node.outputs[0]]):
        shape = facts[value].shape
        if shape is None or facts[value].dtype is None or not dims.is_static(shape):
            return f"the shape of {value.name!r} is not known when the engine is built"
        # A constant index is taken apart here, and never reaches the engine.
        is_folded = value is node.inputs[1] and facts[value].tensor is not None
        count, limit = dims.largest(dims.product(shape)), target.largest_shape_tensor
        if limit is not None and count > limit and not is_folded:
            return f"{value.name!r} has {count} elements, and shapes are computed from at most {limit}"
    return None


def _emit_scatter(job: Job) -> ir.Value:
    b, scatter = job.builder, job.scatter
    return reduce_rows(b, scatter, lambda rows: _reduce_in_turn(b, rows, scatter.reduction))


def _reduce_in_turn(b: Builder, rows: Rows, reduction: str) -> Reduced:
    layout, dtype = rows.layout, b.dtype(rows.updates)
    groups, bins, width = map(dims.largest, (layout.groups, layout.bins, layout.width))
    places = b.constant(np.arange(bins).reshape(1, bins, 1), INT32)
    values = b.constant(np.full((groups, bins, width), identity_of(reduction, dtype)), dtype)
    counts = b.constant(np.zeros((groups, bins, 1)), INT32)
    for at in range(dims.largest(layout.writes)):
        is_hit = b.op("Equal", b.unsqueeze(b.slice(rows.keys, 1, at, at + 1), 2), places)
        total = combine(b, reduction, values, b.slice(rows.updates, 1, at, at + 1))
        values = b.op("Where", is_hit, total, values)
        counts = b.op("Where", is_hit, b.op("Add", counts, 1), counts)
    return Reduced(values, counts)


SUMMARY = "shape arithmetic"

# The only lowering of the scatters that `match` names, and of no others.
UNROLLED = Lowering(name="shape", summary=SUMMARY, cost=lambda _: 0, emit=_emit_scatter)
