"""Saying a node another way, where it breaks one of the target's limits in `trtscatter.legality`.

A file in `trtscatter.operations` names the limits that its function repairs, with `@restates`. The finding,
its repair and the report follow from that.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis, analyse
from trtscatter.emit.builder import Builder
from trtscatter.emit.element_types import narrow_late
from trtscatter.findings import Rewrite
from trtscatter.ir import plugin
from trtscatter.ir.editing import inline_functions, remove_unused
from trtscatter.ir.nodes import label, opset, origin
from trtscatter.ir.tables import instances_in, modules_of
from trtscatter.ir.upgrade import OLDEST_OPSET
from trtscatter.legality.judge import Violation, violations
from trtscatter.legality.use import Use
from trtscatter.options import Settings
from trtscatter.passes import older_opset
from trtscatter.passes.base import PassResult, Preserved, WorkingCopy

# Returns what replaces the node's outputs, or nothing if it has edited the node in place. It emits no check.
Restating: TypeAlias = Callable[[Builder, Use], Sequence[ir.Value] | None]
Obstacle: TypeAlias = Callable[[Violation], str | None]
# What a restatement emits may break another limit. The longest such chain has five steps.
_MOST_ROUNDS = 12
_UNKNOWN = "the type or rank of one of its tensors is unknown; declare it in the model's value_info"


@dataclass(frozen=True, kw_only=True)
class Restatement:
    limits: Collection[str]
    summary: str
    emit: Restating | None = None
    # In place of `emit`: an older opset, in which the target reads the node rightly.
    opset: int | None = None
    # If any are given, it repairs the limits only for these operators.
    operators: Collection[str] = ()
    obstacle: Obstacle = lambda _: None
    # Whether `emit` needs the type and rank of each operand, and the type of each result.
    needs_facts: bool = True

    def why_not(self, violation: Violation) -> str | None:
        node, facts = violation.node, violation.use.analysis.facts
        is_known = all(facts[v].dtype and facts[v].shape is not None for v in node.inputs if v is not None)
        if self.needs_facts and not (is_known and all(facts[v].dtype for v in node.outputs if v.name)):
            return _UNKNOWN
        return self.obstacle(violation)


def restates(*limits: str, summary: str, **rest: Any) -> Callable[[Restating], Restatement]:
    """Make a function the repair of the limits with these names."""
    return lambda emit: Restatement(limits=limits, summary=summary, emit=emit, **rest)


@functools.cache
def restatements() -> tuple[Restatement, ...]:
    """Return all restatements; those for particular operators first."""
    return tuple(sorted(instances_in(modules_of(), Restatement), key=lambda each: not each.operators))


def restatement_of(violation: Violation) -> Restatement | str | None:
    """Return what repairs the violation; else the obstacle, or None if nothing is meant to repair it."""
    obstacle = None
    for each in restatements():
        if violation.limit.name not in each.limits or (
            each.operators and violation.use.op not in each.operators
        ):
            continue
        if (obstacle := each.why_not(violation)) is None:
            return each
    return obstacle


def judged(analysis: Analysis, settings: Settings) -> list[Violation]:
    """The judge as a match step, so that the rules, the pass and the last verdict share one result."""
    return violations(analysis, settings.target)


def inline_illegal(copy: WorkingCopy) -> PassResult:
    """Inline the local functions if they hide a violation, since the analysis does not reach into them."""
    if not plugin.users_functions(copy.model):
        return PassResult()
    inline_functions(inlined := copy.model.clone())
    whole = analyse(inlined, copy.profile, copy.samples, copy.analysis.facts.precision)
    if len(judged(whole, copy.settings)) <= len(copy.matched(judged)):
        return PassResult()
    copy.model = inlined
    return PassResult(preserved=Preserved.NOTHING)


def restate(copy: WorkingCopy) -> PassResult:
    """Apply one round of restatements or, once none is left, lower the opset if one asks for that."""
    if opset(copy.model) < OLDEST_OPSET:  # then no rule has asked for a repair
        return PassResult()
    chosen: dict[ir.Node, tuple[Use, Restatement]] = {}
    older: dict[ir.Node, Restatement] = {}
    for violation in copy.matched(judged):
        if isinstance(found := restatement_of(violation), Restatement):
            if found.emit is None:
                older[violation.node] = found
            else:
                chosen.setdefault(violation.node, (violation.use, found))
    if chosen:
        rewrites = _rewrites([(node, found) for node, (_, found) in chosen.items()], copy)
        _apply(chosen, copy)
        return PassResult(rewrites, list(chosen), preserved=Preserved.TYPES, most_rounds=_MOST_ROUNDS)
    if not older:
        return PassResult()
    version = min(found.opset or OLDEST_OPSET for found in older.values())
    if obstacle := older_opset.obstacle(copy.analysis, version):
        return PassResult(refused=dict.fromkeys(older, obstacle))
    older_opset.lower_opset(copy.analysis, version)
    return PassResult(_rewrites(list(older.items()), copy), list(older), preserved=Preserved.TYPES)


def _apply(chosen: dict[ir.Node, tuple[Use, Restatement]], copy: WorkingCopy) -> None:
    def emit(b: Builder, node: ir.Node) -> Sequence[ir.Value]:
        use, found = chosen[node]
        assert found.emit is not None
        return found.emit(b, use) or ()

    sources = [source for node in chosen for value in node.inputs if value and (source := value.producer())]
    Builder(copy.model, copy.analysis.facts, copy.settings).rewrite(chosen, emit)
    remove_unused(sources)
    narrow_late(copy.model)


def _rewrites(done: Sequence[tuple[ir.Node, Restatement]], copy: WorkingCopy) -> list[Rewrite]:
    """List one rewrite for each of the user's nodes. A node that a rewrite made is part of that rewrite."""
    listed, rewrites = {each.node for each in copy.rewrites}, []
    for node, found in done:
        if (name := origin(node) or label(node)) not in listed and label(node) not in listed:
            listed.add(name)
            rewrites.append(Rewrite(node=name, lowering="restated", summary=found.summary))
    return rewrites
