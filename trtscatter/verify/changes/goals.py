"""The branch-coverage goals of a comparison: each outcome of each decision that only one model makes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from trtscatter.analysis.bags import find_bags
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.facts import Facts
from trtscatter.ir.dataflow import reachable
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import attribute, is_own, label, operand, operator
from trtscatter.ir.operators import Trait, having
from trtscatter.passes.checks.proofs import is_always
from trtscatter.passes.replacement import REPLACED
from trtscatter.verify.changes.decisions import (
    Relation,
    ThresholdDecision,
    compared_tensors,
    decisions_of,
    is_counterpart,
    open_relations,
)
from trtscatter.verify.changes.parts import ChangedPart, Side, value_operands

# `fix` lowers these operators to many nodes, whose decisions no input is meant to flip.
_LOWERED = having(Trait.SCATTER | Trait.GATHER | Trait.SELECTS | Trait.SORTS) | REPLACED | {"Loop"}


@dataclass(eq=False)
class Goal:
    """One outcome of one decision. It is met by inputs on which it affects a result and the models agree."""

    side: Side
    decision: ThresholdDecision
    relation: Relation
    # The shared tensors, by their names in the original, at which its effect is compared.
    results: set[str] = field(default_factory=set)
    # False if the other model has a similar node, in which case the goal is tried but may stay unmet.
    is_required: bool = False

    def __str__(self) -> str:
        return self.decision.described(self.relation, f"{self.side.title}'s {label(self.decision.node)}")


def find_goals(parts: Sequence[ChangedPart], sides: tuple[Side, Side]) -> list[Goal]:
    original, fixed = sides
    decisions = {
        node: [] if _never_runs(node, side) else list(decisions_of(node, side.judge.analysis.facts))
        for side in sides
        for node in dict.fromkeys(node for part in parts for node in part.nodes[side])
    }
    exemptions, goals = _Exemptions(parts, sides), dict[tuple[ThresholdDecision, Relation], Goal]()
    for part in parts:
        made = {side: _distinct(each for n in part.nodes[side] for each in decisions[n]) for side in sides}
        for side, other in ((original, fixed), (fixed, original)):
            for decision, is_required in _paired(side, made[side], other, made[other]):
                if (not is_required and part.is_ours) or exemptions.cover(decision, side, part):
                    continue
                for relation in open_relations(decision, side.judge.analysis.facts):
                    goal = goals.setdefault((decision, relation), Goal(side, decision, relation))
                    goal.results.add(part.result)
                    goal.is_required |= is_required
    return list(goals.values())


class _Exemptions:
    """The decisions that need no goal, because an exporter or a rewrite made them to carry out one operation.

    No input is meant to flip them, and the sets that are generated for that operation test it.
    """

    def __init__(self, parts: Sequence[ChangedPart], sides: tuple[Side, Side]) -> None:
        original = sides[0].judge.analysis
        theirs, own = (_lowerable({node for part in parts for node in part.nodes[side]}) for side in sides)
        self._has_lowering, self._has_replacement = bool(theirs), bool(theirs - own)
        self._bag_loops = {bags.loop for bags in find_bags(original.model, original.facts)}

    def cover(self, decision: ThresholdDecision, side: Side, part: ChangedPart) -> bool:
        if is_own(decision.node):
            return True
        if side.is_original and not self._bag_loops.isdisjoint(part.nodes[side]):
            is_inside = any(outer in self._bag_loops for outer, _ in side.around(decision.node))
            if is_inside or _is_bookkeeping(decision, side):
                return True
        if operator(decision.node) == "If":
            return False
        # A lowering's nodes cannot be recognised by name once another tool has renamed them.
        if not side.is_original and self._has_lowering:
            # An operation that is still there needs new tests of its indices only.
            is_typical = _is_bookkeeping if self._has_replacement else _tests_no_float_data
            if is_typical(decision, side):
                return True
        # Simplifiers fold shape computations, so exempt those, but not a threshold on an input's size.
        has_data = any(side.value_origins[value] for value in compared_tensors(decision)[:2])
        return not has_data and size_margin(decision, side.judge.analysis.facts) is None


def _lowerable(nodes: Iterable[ir.Node]) -> Counter[tuple[str, str]]:
    """Count the operations that `fix` may replace, by their operator and reduction."""
    return Counter(
        (node.op_type, attribute(node, "reduction", "none")) for node in nodes if operator(node) in _LOWERED
    )


def size_margin(decision: ThresholdDecision, facts: Facts) -> Dim | None:
    """Return the operand minus the level if both are single numbers given by the inputs' sizes, else None."""
    level = decision.level
    if not facts[decision.operand].is_integer:
        return None
    own = im.only_value(facts[decision.operand])
    other = im.only_value(facts[level]) if isinstance(level, ir.Value) else int(level)
    if own is None or other is None or not im.is_made_of_input_sizes(own, other):
        return None
    return own - other


def _never_runs(node: ir.Node, side: Side) -> bool:
    """Return whether the node lies in an If branch that the analysis proves is never taken."""
    return any(
        operator(outer) == "If"
        and is_always(
            body is not attribute(outer, "then_branch"), operand(outer, 0), side.judge.analysis.facts
        )
        for outer, body in side.around(node)
    )


def _distinct(decisions: Iterable[ThresholdDecision]) -> list[ThresholdDecision]:
    """Drop the decisions that repeat another's test of the same tensors, since a simplifier merges those."""
    return list({(each.kind, each.level, *compared_tensors(each)): each for each in decisions}.values())


def _paired(
    side: Side, own: Sequence[ThresholdDecision], other: Side, theirs: Sequence[ThresholdDecision]
) -> Iterator[tuple[ThresholdDecision, bool]]:
    """Yield the decisions to pursue, each with whether the other side may lack it."""
    own_sources, their_sources = ({d: _sources(s, d) for d in ds} for s, ds in ((side, own), (other, theirs)))

    def alike(decision: ThresholdDecision, sources: dict[ThresholdDecision, list[object]]) -> int:
        return sum(
            is_counterpart(decision, each)
            and all(
                a is None or b is None or a == b for a, b in zip(own_sources[decision], found, strict=False)
            )
            for each, found in sources.items()
        )

    for decision in own:
        if alike(decision, own_sources) > alike(decision, their_sources):
            yield decision, True
        elif side.is_original and operator(decision.node) in ("If", "Where"):
            yield decision, False  # The values that the node chooses between may still differ.


def _sources(side: Side, decision: ThresholdDecision) -> list[object]:
    """Identify each of the decision's tensors in a way that holds in both models, or else by None."""
    facts = side.judge.analysis.facts
    return [
        side.shared.get(value) if facts[value].uniform is None else repr(facts[value].uniform)
        for value in compared_tensors(decision)
    ]


def _is_bookkeeping(decision: ThresholdDecision, side: Side) -> bool:
    """Return whether the decision is of a kind that lowerings make.

    Those test indices or counts, compare two computed tensors, or test for NaN or infinity.
    """
    facts, level = side.judge.analysis.facts, decision.level
    if isinstance(level, ir.Value) and facts[level].tensor is None:
        return True
    return operator(decision.node) in ("IsNaN", "IsInf") or _tests_no_float_data(decision, side)


def _tests_no_float_data(decision: ThresholdDecision, side: Side) -> bool:
    """Return whether the operand is an integer, or a float that the differing nodes made from integers."""
    facts = side.judge.analysis.facts

    def is_float(value: ir.Value) -> bool:
        return (dtype := facts[value].dtype) is not None and dtype.is_floating_point()

    def float_operands(value: ir.Value) -> Iterable[ir.Value]:
        node = value.producer()
        return filter(is_float, value_operands(node)) if node and value not in side.shared else ()

    floats = reachable([decision.operand] if is_float(decision.operand) else [], float_operands)
    return not any(value in side.shared and side.value_origins[value] for value in floats)
