"""Checks that 64-bit values fit in the 32 bits that TensorRT computes them in.

An engine without int64 cannot see an overflow in the result itself. So the nodes that may overflow are
computed once more in float32, which is coarse but does not wrap, and the two results must be near.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import onnx_ir as ir

from trtscatter.analysis import doubles, overflow
from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.overflow import Overflows, Suspect
from trtscatter.analysis.site_search import identity_of
from trtscatter.analysis.sites import Site
from trtscatter.emit.builder import FLOAT, INT64, Builder
from trtscatter.ir.checks import Assumption
from trtscatter.ir.editing import placeholder
from trtscatter.ir.hoisting import enclosing, owners
from trtscatter.ir.nodes import behind, label, operand, operator
from trtscatter.ir.operators import Trait, having
from trtscatter.options import Settings

# How the message of each kind of check ends.
FITS, IS_SMALL = "fits in 32 bits", "is below 2^24, where float32 is exact"


def overflows(analysis: Analysis, _: Settings) -> Overflows:
    return overflow.find_overflows(analysis)


def double_casts(analysis: Analysis, _: Settings) -> doubles.DoubleCasts:
    return doubles.find_double_casts(analysis)


def add_checks(
    b: Builder,
    analysis: Analysis,
    found: Overflows,
    whole: Iterable[ir.Node],
    is_wanted: Callable[[Assumption], bool],
) -> bool:
    """Check the suspects in `found` and the `whole` numbers in float64. Return whether any got a check."""
    by_graph = defaultdict[ir.Graph | None, list[tuple[ir.Node, Assumption]]](list)
    held_by = owners(analysis.model)
    suspects = [(each.node, FITS) for each in found.suspects.values() if each.must_fit]
    for node, claim in (*suspects, *((node, IS_SMALL) for node in whole)):
        assumption = Assumption.about(node, f"the result of {label(node)} {claim}")
        can_raise_flag = all(operator(o) in having(Trait.CONTROL_FLOW) for o, _ in enclosing(node, held_by))
        if can_raise_flag and is_wanted(assumption):
            by_graph[node.graph].append((node, assumption))
    for graph, wanted in by_graph.items():
        assert graph is not None
        with placeholder(graph, "overflow") as end:
            b.before(end)
            estimates: dict[ir.Value, ir.Value] = {}
            for result, suspect in found.suspects.items():
                if result.graph is graph:
                    estimates[result] = _estimate(
                        b, suspect.node, analysis.site_at.get(suspect.node), estimates
                    )
            for node, assumption in wanted:
                if (result := node.outputs[0]) in estimates:
                    site = analysis.site_at.get(node)
                    b.check(_fits(b, found.suspects[result], site, estimates[result]), assumption)
                else:
                    b.check(_is_below(b, b.cast(result, FLOAT), doubles.WHOLE_BELOW), assumption)
    b.finish()
    return bool(by_graph)


def _fits(b: Builder, suspect: Suspect, site: Site | None, estimate: ir.Value) -> ir.Value:
    # A mean's estimate is its sum, and a cast does not wrap: neither can be held against the result.
    if suspect.is_from_floats or (site is not None and site.reduction == "mean"):
        return _is_below(b, estimate, 2**31)
    result = b.cast(suspect.node.outputs[0], INT64)
    # A result that has wrapped is off by a multiple of 2^32.
    is_near = _is_below(b, b.op("Sub", b.cast(result, FLOAT), estimate), 2**30)
    # Always true in the engine. It makes a runtime with int64 raise the flag on the same inputs.
    is_inside = b.op(
        "And", b.op("GreaterOrEqual", result, overflow.LEAST), b.op("LessOrEqual", result, overflow.MOST)
    )
    return b.op("And", is_near, is_inside)


def _is_below(b: Builder, value: ir.Value, limit: int) -> ir.Value:
    """Emit `|value| < limit`. A NaN passes, since it is none in any precision."""
    return b.op("Not", b.op("GreaterOrEqual", b.op("Abs", value), limit))


def _estimate(b: Builder, node: ir.Node, site: Site | None, earlier: dict[ir.Value, ir.Value]) -> ir.Value:
    """Emit the node again in float32, on the estimates of its operands where there are any."""

    def real(value: ir.Value) -> ir.Value:
        if value in earlier:
            return earlier[value]
        if (constant := b.constant_of(value)) is not None:
            return b.constant(constant, FLOAT)
        if b.dtype(value) == ir.DataType.UINT64:  # TensorRT has no such tensor; the bit operations go signed.
            value = b.cast(behind(value, "Cast"), INT64)
        return b.cast(value, FLOAT)

    if operator(node) in having(Trait.CAST):
        return real(operand(node, 0))
    if operator(node) == "BitShift":
        return b.op("Mul", real(operand(node, 0)), b.op("Pow", 2, real(operand(node, 1))))
    operands: list[Any] = list(node.inputs)
    attributes: dict[str, Any] = dict(node.attributes)
    for position in overflow.value_positions(node):
        operands[position] = real(operand(node, position))
    if site is not None and site.is_scatter:
        attributes["reduction"] = reduction = "mul" if site.reduction == "mul" else "add"
        if not site.include_self:
            operands[0] = b.full(site.data_shape, identity_of(reduction, FLOAT), FLOAT)
        for axis, size in enumerate(site.index_shape if site.form == "elements" else ()):
            if size != site.updates_shape[axis]:
                operands[2] = b.slice(operands[2], axis, 0, size)
    return b.node(operator(node), operands, attributes, [FLOAT])[0]
