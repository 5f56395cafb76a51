"""Python's `//`, which both of PyTorch's exporters can write as a Div that rounds toward zero.

The dynamo exporter does so for sizes, and records the call. TorchScript does so for tensors too, with the
nodes of `torch.div(rounding_mode="trunc")`.
"""

import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains import attained_values, float_bounds
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.extremes import LARGE_SIZE, at_corners
from trtscatter.analysis.fact import INDEX_TYPES
from trtscatter.analysis.facts import Facts
from trtscatter.emit.builder import INT64, Builder
from trtscatter.ir import dims
from trtscatter.ir.checks import Assumption
from trtscatter.ir.dataflow import Dataflow
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import (
    FX_CALL,
    attribute,
    is_from_dynamo,
    is_own,
    label,
    operand,
    operator,
    producer_of,
)
from trtscatter.options import Settings
from trtscatter.passes.base import PassResult, WorkingCopy, rewritten

_FLOOR_NAME = re.compile(r"node_floordiv(_\d+)?")
# A repaired quotient may be negative where the truncated one was not, and be divided again.
_MOST_ROUNDS = 16
# The `meta` key that marks a repaired node whose quotient is known to be negative for some shapes.
IS_WRONG = "truncates_below_zero"
# How the message of a check on such a Div ends.
ROUNDS_ALIKE = "is no negative fraction, which TorchScript's `//` rounds unlike PyTorch's"


@dataclass(frozen=True)
class Truncations:
    # The Div nodes that stand for `//`, and whose quotient may be negative.
    floors: list[ir.Node] = field(default_factory=list)
    # Those whose quotient is negative for some shapes, and that may stand for either rounding.
    ambiguous: list[ir.Node] = field(default_factory=list)
    # Those that may stand for either, and whose sign is left to the inputs: to their values, or to sizes that
    # the profile does not give, such as a number of selected rows.
    undecided: list[ir.Node] = field(default_factory=list)


def find_truncations(analysis: Analysis, _: Settings) -> Truncations:
    facts, found = analysis.facts, Truncations()
    for node in analysis.nodes_of("Div"):
        operands = [facts[value] for value in node.inputs]
        if is_own(node) or len(operands) != 2:
            continue
        if any(fact.dtype not in INDEX_TYPES for fact in operands):
            if _may_floor_floats(node, analysis):
                found.undecided.append(node)
            continue
        if all(_is_never_negative(im.of(fact).low) for fact in operands):
            continue
        if _is_recorded_floor(node):
            found.floors.append(node)
        elif analysis.model.producer_name == "pytorch" and (result := _traced_result(node)) is not None:
            if _rounds_up(node, result, facts):
                found.floors.append(node)
            elif _goes_below_zero(node, facts):
                found.ambiguous.append(node)
            elif analysis.value_origins[node.outputs[0]] or not _is_settled_by_profile(node, facts):
                found.undecided.append(node)
    return found


def restore_floors(copy: WorkingCopy) -> PassResult:
    """Make each Div that stands for `//` round down."""
    if not (nodes := copy.matched(find_truncations).floors):
        return PassResult()
    facts = copy.analysis.facts
    for node in nodes:
        node.meta[IS_WRONG] = not _is_recorded_floor(node) or _goes_below_zero(node, facts)
    # The bounds of whatever follows a repaired node were those of the truncated quotient.
    flow, quotients = Dataflow(copy.model, through_shapes=True), {node.outputs[0] for node in nodes}
    followers = {node for node in nodes if not quotients.isdisjoint(flow.upstream(node.inputs))}
    Builder(copy.model, facts, copy.settings).rewrite(
        nodes, lambda b, node: [(any_floor if node in followers else _bounded_floor)(b, node)]
    )
    return replace(rewritten(nodes, "floor", "the quotient rounded down"), most_rounds=_MOST_ROUNDS)


def _bounded_floor(b: Builder, node: ir.Node) -> ir.Value:
    """Divide sizes that are not negative where the bounds allow it, since padding can follow those."""
    dividend, divisor = operand(node, 0), operand(node, 1)
    (least, most), (step, longest) = (im.static(im.of(b.facts[value])) for value in (dividend, divisor))
    if 0 < step == longest and -LARGE_SIZE < least < 0 < most <= dims.MAX_SIZE:
        borrowed = -(least // step)
        return b.op("Sub", b.op("Div", b.op("Add", dividend, borrowed * step), divisor), borrowed)
    if step > 0 and -dims.MAX_SIZE <= least <= most <= 0:
        return b.op("Sub", 0, b.op("Div", b.op("Sub", b.op("Sub", divisor, 1), dividend), divisor))
    return any_floor(b, node)


def any_floor(b: Builder, node: ir.Node) -> ir.Value:
    """Emit the Div's quotient rounded down, whatever the operands' signs and type."""
    dividend, divisor = operand(node, 0), operand(node, 1)
    if b.dtype(dividend).is_floating_point():
        return b.op("Floor", b.op("Div", dividend, divisor))
    quotient, rest = b.op("Div", dividend, divisor), b.remainder(dividend, divisor)
    rest = b.op("Where", b.op("Less", divisor, 0), b.op("Sub", 0, rest), rest)
    return b.op("Where", b.op("Less", rest, 0), b.op("Sub", quotient, 1), quotient)


def rounding_assumption(node: ir.Node) -> Assumption:
    return Assumption.about(node, f"the quotient of {label(node)} {ROUNDS_ALIKE}")


def checked_quotients(analysis: Analysis, checked: Collection[str]) -> list[ir.Node]:
    """Return the Divs whose check has its message among those of a fixed model."""
    return [
        node for node in analysis.nodes_of("Div") if checked and rounding_assumption(node).message in checked
    ]


def check_rounding(b: Builder, node: ir.Node) -> None:
    """Emit a check that rounding the Div's quotient down gives the same as rounding it toward zero."""
    b.before(node)
    quotient = b.op("Div", operand(node, 0), operand(node, 1))
    is_lowered = b.op("Less", any_floor(b, node), quotient)
    if b.dtype(quotient).is_floating_point():
        is_lowered = b.op("And", is_lowered, b.op("Less", quotient, 0))
    b.check(b.op("Not", is_lowered), rounding_assumption(node))


def _is_recorded_floor(node: ir.Node) -> bool:
    """Return whether the Div is all that the dynamo exporter wrote for a `//` of Python's numbers."""
    if (call := node.metadata_props.get(FX_CALL)) is None:
        return _FLOOR_NAME.fullmatch(node.name or "") is not None
    is_last = all(user.metadata_props.get(FX_CALL) != call for user in node.successors())
    return is_last and "[target=operator.floordiv]" in call


def _traced_result(node: ir.Node) -> ir.Node | None:
    """Return the second of the two casts that TorchScript puts after a truncating division, or None."""
    first = _only_cast_after(node)
    if is_from_dynamo(node) or first is None or attribute(first, "to") != INT64:
        return None
    return _only_cast_after(first)


def _may_floor_floats(node: ir.Node, analysis: Analysis) -> bool:
    """Return whether this may be `a // b` of float data, of which one may be negative.

    `(a / b).long()` gets the same two casts if its only use is as a float.
    """
    facts, result = analysis.facts, _traced_result(node)
    if analysis.model.producer_name != "pytorch" or result is None or facts[result.outputs[0]].is_integer:
        return False
    may_be_negative = any(float_bounds.of(facts[value]).low < 0 for value in node.inputs)
    return may_be_negative and bool(analysis.value_origins[node.outputs[0]])


def _only_cast_after(node: ir.Node) -> ir.Node | None:
    users = node.successors()
    return users[0] if [operator(user) for user in users] == ["Cast"] else None


def _rounds_up(node: ir.Node, result: ir.Node, facts: Facts) -> bool:
    """Return whether this is `-(-n // k)` or `-(n // -k)`. Around a truncation the signs would cancel."""
    is_negated = any(producer_of(operand(node, at), "Neg") is not None for at in (0, 1))
    is_negated |= dims.at_most(im.of(facts[node.inputs[1]]).high, -1)
    return is_negated and {operator(user) for user in result.successors()} == {"Neg"}


def _is_never_negative(low: Dim) -> bool:
    """Return whether a lower bound is at least 0.

    For the usual `(n - 1) // 2`, an input counts as not empty unless the profile or a given set makes it so.
    """
    if dims.at_most(0, low):
        return True
    filled = dims.substituted(low, _at_least_one)
    return filled is not None and dims.at_most(0, filled)


def _at_least_one(symbol: dims.Symbol) -> Dim:
    is_input_size = symbol.recipe[0] == "dim" and im.is_made_of_input_sizes(symbol.dim)
    is_open = symbol.low == 0 and 0 not in symbol.corners.values()
    return symbol.dim + 1 if is_input_size and is_open else symbol.dim


def _operand_pairs(node: ir.Node, facts: Facts) -> list[tuple[Dim, ...]]:
    return list(itertools.product(*(attained_values.of(facts[value]) for value in node.inputs)))


def _goes_below_zero(node: ir.Node, facts: Facts) -> bool:
    """Return whether the operands are known to have opposite signs at some shapes."""
    return any(a * b < 0 for x, y in _operand_pairs(node, facts) for a, b in _usual_values(x, y, facts))


def _is_settled_by_profile(node: ir.Node, facts: Facts) -> bool:
    """Return whether the operands are known at the profile's ends, where their signs have been judged."""
    pairs = _operand_pairs(node, facts)
    return bool(facts.profile.shapes and pairs) and all(at_corners(facts, *pair) for pair in pairs)


def _usual_values(a: Dim, b: Dim, facts: Facts) -> Iterator[tuple[int, ...]]:
    """Yield the two values at the profile's and the given shapes, and with their one size large."""
    yield from at_corners(facts, a, b).values()
    if im.is_made_of_input_sizes(a, b) and len(set(im.roots(a, b))) == 1:
        large = [dims.evaluated(each, _large) for each in (a, b)]
        if large[0] is not None and large[1] is not None:
            yield large[0], large[1]


def _large(symbol: dims.Symbol) -> int | None:
    return min(symbol.high, LARGE_SIZE) if symbol.recipe[0] == "dim" else None
