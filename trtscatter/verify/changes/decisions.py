"""The nodes that act in one way or another according to a value: comparisons, clamps, Where and If.

Two models that differ in such a node can be equal on all inputs that leave it on one side.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.domains import float_bounds
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import Fact, Interval
from trtscatter.analysis.facts import Facts
from trtscatter.ir import dims
from trtscatter.ir.nodes import attribute, behind, operator, optional_operand, subgraphs
from trtscatter.ir.operators import Trait, having
from trtscatter.passes.checks.proofs import is_always
from trtscatter.verify.compare.comparison import rounding_of

# How an operand can relate to a level, which is the threshold that a node tests it against.
Relation: TypeAlias = Literal["below", "at", "above", "NaN", "infinite"]

# For each comparison: whether an operand that equals the level counts with those above it.
_COMPARISONS = {"Greater": False, "LessOrEqual": False, "GreaterOrEqual": True, "Less": True}
_BENT_AT_ZERO = ("Abs", "Celu", "Elu", "LeakyRelu", "PRelu", "Selu", "Sign")
_SIDES: tuple[Relation, ...] = ("below", "above")
# The level for a boolean condition, so that true is "above" and false is "below".
_TRUTH = 0.5


@dataclass(frozen=True, eq=False)
class ThresholdDecision:
    """A node's test of one operand against one threshold, its level. A Clip makes two."""

    node: ir.Node
    operand: ir.Value
    level: ir.Value | float
    # Equal for two decisions that split their operand's values in the same way, as `a > b` and `a <= b` do.
    kind: Hashable
    # The relations that must all occur for the node to have taken each of its paths.
    relations: tuple[Relation, ...] = _SIDES
    # Whether the result is continuous at the level, so that a value very near it shows nothing.
    is_bend: bool = False

    def margin(self, facts: Facts) -> float:
        """Return the fraction of the level by which the operand must pass it to count as below or above."""
        dtype = facts[self.operand].dtype
        return 4 * rounding_of(dtype.numpy().name) if self.is_bend and dtype else 0

    def described(self, relation: Relation, name: str) -> str:
        """Describe the relation for a message, calling the node `name`."""
        truth = relation == "above"
        if operator(self.node) == "If":
            return f"the {'then' if truth else 'else'} branch of {name} is taken"
        if operator(self.node) == "Where":
            return f"the condition of {name} is {'true' if truth else 'false'}"
        level = repr(self.level.name) if isinstance(self.level, ir.Value) else f"{self.level:g}"
        state = {"below": f"below {level}", "at": f"equal to {level}", "above": f"above {level}"}
        return f"{self.operand.name!r} is {state.get(relation, relation)} in {name}"


def decisions_of(node: ir.Node, facts: Facts) -> Iterator[ThresholdDecision]:
    op_type, inputs = operator(node), [value for value in node.inputs if value is not None]
    dtype = facts[inputs[0]].dtype if inputs else None
    if dtype in (None, ir.DataType.STRING):
        return
    first = inputs[0]
    if op_type == "If":
        for relation, name in zip(_SIDES, ("else_branch", "then_branch"), strict=True):
            yield ThresholdDecision(node, first, _TRUTH, _outline(attribute(node, name), facts), (relation,))
    elif op_type == "Where":
        yield ThresholdDecision(node, first, _TRUTH, op_type)
    elif dtype == ir.DataType.BOOL:
        return
    elif op_type in _COMPARISONS or op_type == "Equal":
        yield _comparison(node, facts)
    elif op_type == "Round":  # One tie, at 0.5, shows how Round breaks all of them.
        yield ThresholdDecision(node, first, 0.5, op_type, ("below", "at", "above"))
    elif op_type in ("IsNaN", "IsInf"):
        settings = tuple(attribute(node, f"detect_{sign}", 1) for sign in ("negative", "positive"))
        yield ThresholdDecision(
            node, first, math.inf, (op_type, settings), ("NaN" if op_type == "IsNaN" else "infinite",)
        )
    elif op_type in ("Max", "Min"):
        operand, *others = sorted(inputs, key=lambda value: facts[value].tensor is not None)
        yield from (
            ThresholdDecision(node, operand, _level(other, facts), op_type, is_bend=True) for other in others
        )
    else:
        for kind, level in _bends(node, facts):
            yield ThresholdDecision(node, first, level, kind, is_bend=True)


def open_relations(decision: ThresholdDecision, facts: Facts) -> list[Relation]:
    """Return the decision's relations that the analysis does not rule out.

    The list is empty if the decision is proved constant.
    """
    node, operand = decision.node, facts[decision.operand]
    if operator(node) == "If":
        truths = _truths(decision.operand, facts)
        return [relation for relation in decision.relations if (relation == "above") in truths]
    if facts[node.outputs[0]].tensor is not None or operand.tensor is not None:
        return []
    if operator(node) == "Where":
        return list(_SIDES) if len(_truths(decision.operand, facts)) > 1 else []
    possible = [relation for relation in decision.relations if _may_occur(decision, relation, facts)]
    if operator(node) in ("IsNaN", "IsInf"):
        return possible
    if operator(node) == "Equal":
        return ["at"] if "at" in possible else []
    return possible if len(possible) > 1 else []


def _truths(condition: ir.Value, facts: Facts) -> set[bool]:
    return {truth for truth in (False, True) if not is_always(not truth, condition, facts)}


def is_counterpart(first: ThresholdDecision, second: ThresholdDecision) -> bool:
    """Return whether two decisions make the same test, even if on different tensors."""
    levels = [None if isinstance(each.level, ir.Value) else each.level for each in (first, second)]
    return first.kind == second.kind and (levels[0] == levels[1] or isinstance(first.kind, _WholeCut))


def compared_tensors(decision: ThresholdDecision) -> list[ir.Value]:
    """Return the tensors that determine the node's result, looking through reshapes."""
    node, level = decision.node, decision.level
    tensors = [decision.operand, *([level] if isinstance(level, ir.Value) else [])]
    tensors += filter(None, node.inputs[1:]) if operator(node) == "Where" else ()
    return [behind(value, *having(Trait.VIEW)) for value in tensors]


@dataclass(frozen=True)
class _WholeCut:
    """The `kind` of every integer comparison that separates the values up to `last` from those above it."""

    last: float


def _comparison(node: ir.Node, facts: Facts) -> ThresholdDecision:
    operand, other = filter(None, node.inputs)
    ties_go_up = _COMPARISONS.get(node.op_type)
    if facts[operand].tensor is not None:
        operand, other, ties_go_up = other, operand, not ties_go_up
    level = _level(other, facts)
    kind: Hashable = "Equal" if node.op_type == "Equal" else ("ties go up", ties_go_up)
    if node.op_type != "Equal" and facts[operand].is_integer and isinstance(level, float):
        kind = _WholeCut(level - bool(ties_go_up))
    return ThresholdDecision(node, operand, level, kind, ("below", "at", "above"))


def _bends(node: ir.Node, facts: Facts) -> Iterator[tuple[str, ir.Value | float]]:
    """Yield each level at which a function of one tensor changes its formula, with its kind."""
    op_type = operator(node)
    if op_type == "Clip":
        for position, name, kind in ((1, "min", "Max"), (2, "max", "Min")):
            limit = optional_operand(node, position)
            if (level := attribute(node, name) if limit is None else _level(limit, facts)) is not None:
                yield kind, level
    elif op_type == "Relu" or op_type in _BENT_AT_ZERO:
        yield "Max" if op_type == "Relu" else op_type, 0.0
    elif op_type == "ThresholdedRelu":
        yield op_type, attribute(node, "alpha", 1.0)
    elif op_type == "Shrink":
        yield from ((op_type, sign * attribute(node, "lambd", 0.5)) for sign in (-1, 1))
    elif op_type == "HardSwish":
        yield from ((op_type, level) for level in (-3.0, 3.0))
    elif op_type == "HardSigmoid" and (slope := attribute(node, "alpha", 0.2)):
        yield from ((op_type, (end - attribute(node, "beta", 0.5)) / slope) for end in (0, 1))


def _level(value: ir.Value, facts: Facts) -> ir.Value | float:
    uniform = facts[value].uniform
    return value if uniform is None else float(uniform)


def _may_occur(decision: ThresholdDecision, relation: Relation, facts: Facts) -> bool:
    operand, level = facts[decision.operand], decision.level
    if operand.is_integer:
        own = _tightest(operand)
        other = _tightest(facts[level]) if isinstance(level, ir.Value) else Interval(int(level), int(level))
        if relation == "at":
            return not (dims.at_most(own.high + 1, other.low) or dims.at_most(other.high + 1, own.low))
        return not (
            dims.at_most(other.high, own.low) if relation == "below" else dims.at_most(own.high, other.low)
        )
    low, high, may_be_nan = float_bounds.of(operand)
    if relation in ("NaN", "infinite"):
        return may_be_nan if relation == "NaN" else math.inf in (-low, high)
    least, most = float_bounds.of(facts[level])[:2] if isinstance(level, ir.Value) else (level, level)
    # A limit at the end of its type's range means no limit. The slack undoes the few roundings by which the
    # analysis widens its bounds.
    assert operand.dtype is not None
    largest, slack = float(operand.dtype.max), 1 + rounding_of(operand.dtype.numpy().name)
    if relation == "at":
        return low <= most and least <= high
    if relation == "below":
        return max(low, -largest) < (most / slack if most > 0 else most * slack)
    return min(high, largest) > (least * slack if least > 0 else least / slack)


def _tightest(fact: Fact) -> Interval:
    value = im.only_value(fact)
    return im.of(fact) if value is None else Interval(value, value)


def _outline(body: ir.Graph, facts: Facts) -> Hashable:
    """Return a key for a subgraph's nodes and constants that does not depend on any name."""
    numbers: dict[ir.Value | None, int] = {}

    def spelled(value: ir.Value | None) -> Hashable:
        fact = facts[value]
        if fact.tensor is not None and (small := fact.constant(1 << 16)) is not None:
            return fact.dtype, small.shape, np.asarray(small).tobytes()
        return numbers.setdefault(value, len(numbers))

    def settings(node: ir.Node) -> Sequence[Hashable]:
        inner = [_outline(each, facts) for each in subgraphs(node)]
        return inner or sorted((name, repr(found.value)) for name, found in node.attributes.items())

    steps = [
        (node.op_type, *settings(node), *map(spelled, (*node.inputs, *node.outputs)))
        for node in body
        if operator(node) != "Constant"
    ]
    return (*steps, *map(spelled, body.outputs))
