"""Flattening each emitted Where that computes a shape: above rank 1, the builder fails an assertion."""

from dataclasses import replace

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.fact import MAX_ELEMENTS
from trtscatter.emit.builder import Builder
from trtscatter.ir import dims
from trtscatter.ir.dataflow import shape_tensors
from trtscatter.ir.nodes import is_own, nodes_of, operand
from trtscatter.options import Settings
from trtscatter.passes.base import PassResult, WorkingCopy
from trtscatter.passes.replacement import Matches, Moment, Replacement


def flatten_choices(copy: WorkingCopy) -> PassResult:
    """Flatten the Where nodes without a line in the report: they belong to the rewrites that made them."""
    return replace(_FLAT(copy), rewrites=()) if copy.rewrites and _choices(copy.model) else PassResult()


def _choices(model: ir.Model) -> list[ir.Node]:
    nodes = list(filter(is_own, nodes_of(model, "Where")))
    shapes = shape_tensors(model) if nodes else {}
    return [node for node in nodes if node.outputs[0] in shapes]


def _match(analysis: Analysis, _: Settings) -> Matches:
    shapes = {node: analysis.facts[node.outputs[0]].shape or () for node in _choices(analysis.model)}
    return {
        node: None
        for node, shape in shapes.items()
        if len(shape) > 1 and dims.is_static(shape) and dims.at_most(dims.product(shape), MAX_ELEMENTS)
    }


def _emit(b: Builder, node: ir.Node) -> list[ir.Value]:
    shape = b.facts[node.outputs[0]].shape or ()
    given = [operand(node, at) for at in range(3)]
    whole = [value if b.facts[value].shape == shape else b.expand(value, shape) for value in given]
    return [b.reshape(b.op("Where", *(b.reshape(value, [dims.product(shape)]) for value in whole)), shape)]


_FLAT = Replacement(
    name="shape", summary="a choice on one axis", moment=Moment.LAST, match=_match, emit=_emit
)
