"""Settling the ranks that depend on a size, which an engine fixes when it is built.

A Squeeze without axes gets them, and an If whose branches differ in rank becomes one of its branches. This is
part of normalising, since nothing behind such a node can be analysed without its rank.
"""

import sys
from collections.abc import Collection
from dataclasses import replace

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.extremes import is_selected_count
from trtscatter.analysis.facts import Facts, taken_branch
from trtscatter.emit.builder import Builder
from trtscatter.findings import Rewrite
from trtscatter.ir import dims
from trtscatter.ir.dataflow import reachable
from trtscatter.ir.dims import Dim
from trtscatter.ir.editing import remove_unused
from trtscatter.ir.nodes import attribute, label, nodes_of, operand, operator, opset, optional_operand
from trtscatter.ir.operators import Trait, having
from trtscatter.ir.upgrade import OLDEST_OPSET
from trtscatter.passes.base import PassResult, Preserved, WorkingCopy
from trtscatter.passes.exporter.wrappers import splice
from trtscatter.passes.opset import raise_opset
from trtscatter.passes.restating import judged

_LIMITS = ("bare squeeze", "branch ranks", "branch sizes")
_SUMMARIES = {"If": "the branch that it takes", "Squeeze": "its axes spelled out"}


def settle_ranks(copy: WorkingCopy) -> PassResult:
    """Do one round. Each rank that is settled shows those of the tensors behind it, for the next."""
    if not any(map(_is_candidate, nodes_of(copy.model, "If", "Squeeze"))):
        return PassResult()
    analysis = copy.analysis
    refused = {each.node for each in copy.matched(judged) if each.limit.name in _LIMITS}
    squeezes = [node for node in analysis.imported_nodes if _can_name_axes(node, analysis, refused)]
    choices = (node for node in nodes_of(copy.model, "If") if node in refused)
    branches = {node: taken for node in choices if (taken := _branch(node, analysis.facts)) is not None}
    if not (changed := squeezes or list(branches)):
        return PassResult()
    if opset(copy.model) < OLDEST_OPSET:
        return replace(raise_opset(copy, OLDEST_OPSET), most_rounds=sys.maxsize)
    if squeezes:
        Builder(copy.model, analysis.facts, copy.settings).rewrite(squeezes, _with_axes)
    else:
        for node, taken in reversed(branches.items()):  # inner ones first
            splice(node, taken, f"{label(node)}/")
        remove_unused(branches)
    rewrites = [Rewrite(node=label(n), lowering="rank", summary=_SUMMARIES[n.op_type]) for n in changed]
    # Each round removes a candidate, so the rounds end by themselves.
    return PassResult(rewrites, changed, preserved=Preserved.NOTHING, most_rounds=sys.maxsize)


def _is_candidate(node: ir.Node) -> bool:
    return operator(node) == "If" or _is_bare(node)


def _is_bare(node: ir.Node) -> bool:
    is_squeeze = operator(node) == "Squeeze" and any(value.name for value in node.outputs)
    return is_squeeze and optional_operand(node, 1) is None and not attribute(node, "axes")


def _is_one(size: Dim) -> bool:
    return dims.bounds(size) == (1, 1)


def _undecided(shape: dims.Shape) -> list[Dim]:
    """Return the sizes that may or may not be 1."""
    return [size for size in shape if not (isinstance(size, int) or _is_one(size) or dims.at_most(2, size))]


def _is_count(size: Dim) -> bool:
    return any(map(is_selected_count, im.roots(size)))


def _can_name_axes(node: ir.Node, analysis: Analysis, refused: Collection[ir.Node]) -> bool:
    """Return whether the node is a bare Squeeze that stands in the way, and whose axes can be told.

    An axis of selected rows is kept, under a check. Any other must be decided by the profile, since a check
    would fail for every input of that size.
    """
    if not _is_bare(node) or (shape := analysis.facts[optional_operand(node, 0)].shape) is None:
        return False
    open_sizes = _undecided(shape)
    if node not in refused and not any(map(_is_count, open_sizes)):
        return False
    if all(map(_is_count, open_sizes)):
        return not (open_sizes and _is_returned(node.outputs[0], analysis.facts))
    is_dynamic = all(_is_count(size) or im.is_made_of_input_sizes(size) for size in open_sizes)
    return is_dynamic and _is_reshaped(node.outputs[0], analysis.facts)


def _is_unary(node: ir.Node, facts: Facts) -> bool:
    operands = {each for each in node.inputs if each is not None and facts[each].rank != 0}
    return operator(node) in having(Trait.ELEMENTWISE) and len(operands) == 1


def _of_same_rank(value: ir.Value, facts: Facts) -> list[ir.Value]:
    """Return the value, and all that is computed from it element by element, with scalars at most."""
    return [*reachable([value], lambda each: [n.outputs[0] for n in each.consumers() if _is_unary(n, facts)])]


def _is_returned(value: ir.Value, facts: Facts) -> bool:
    return any(each.is_graph_output() for each in _of_same_rank(value, facts))


def _is_reshaped(value: ir.Value, facts: Facts) -> bool:
    """Return whether the value's rank cannot show, since a Reshape ends every use of it."""

    def sets_shape(node: ir.Node) -> bool:
        if operator(node) != "Reshape" or (sizes := facts[operand(node, 1)].elements) is None:
            return False
        copies_no_size = all(size == -1 or dims.at_most(1, size) for size in sizes.flat)
        return copies_no_size or bool(attribute(node, "allowzero"))

    uses = (use for each in _of_same_rank(value, facts) for use in each.uses())
    return not _is_returned(value, facts) and all(
        _is_unary(node, facts) or (position == 0 and sets_shape(node)) for node, position in uses
    )


def _with_axes(b: Builder, node: ir.Node) -> list[ir.Value]:
    data = operand(node, 0)
    shape = b.facts[data].sizes
    for size in () if _is_reshaped(node.outputs[0], b.facts) else _undecided(shape):
        message = f"{label(node)} does not get exactly one selected row, whose axis it would drop"
        b.check(b.op("Not", b.op("Equal", b.scalar(size), 1)), message)
    axes = [axis for axis, size in enumerate(shape) if _is_one(size)]
    return [b.op("Squeeze", data, b.constant(axes)) if axes else data]


def _branch(node: ir.Node, facts: Facts) -> ir.Graph | None:
    """Return the branch that the If takes throughout the profile, or None if it may take both.

    TorchScript tests a size that it cannot infer before it squeezes that axis. If the analysis cannot infer
    it either, the author is taken at their word: the Squeeze stops the build or the run if the size is not 1.
    """
    if (taken := taken_branch(node, facts[node.inputs[0]])) is not None:
        return taken
    then, otherwise = (attribute(node, name) for name in ("then_branch", "else_branch"))
    squeeze, copy = (branch.outputs[0].producer() for branch in (then, otherwise))
    test = operand(node, 0).producer()
    while operator(test) == "Cast" and test is not None:
        test = operand(test, 0).producer()
    if test is None or squeeze is None or copy is None or len(node.outputs) != 1:
        return None
    if [*map(operator, (test, squeeze, copy))] != ["Equal", "Squeeze", "Identity"]:
        return None
    shape = facts[operand(squeeze, 0)].shape
    axes = facts[optional_operand(squeeze, 1)].ints() or attribute(squeeze, "axes", ())
    if shape is None or len(axes) != 1 or squeeze.inputs[0] is not copy.inputs[0]:
        return None
    size, compared = shape[axes[0]], {im.only_value(facts[value]) for value in test.inputs}
    is_seen_longer = any(seen != 1 for (seen,) in dims.corners(size).values())
    is_unknown = not (im.is_made_of_input_sizes(size) or _is_count(size) or is_seen_longer)
    return then if compared == {size, 1} and is_unknown else None
