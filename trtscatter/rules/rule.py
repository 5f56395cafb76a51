"""The types that rules are made of, and helpers to write their checks. A rule never edits the model."""

import enum
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeAlias

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.doubles import DoubleLoss
from trtscatter.analysis.observation import Observation, RunFailure
from trtscatter.analysis.sites import Site
from trtscatter.emit.builder import Emitter
from trtscatter.findings import Finding, Severity
from trtscatter.ir.nodes import label
from trtscatter.ir.source_lines import recorded_source_line, scope
from trtscatter.options import Settings
from trtscatter.passes.base import WorkingCopy
from trtscatter.target import Target

RUN_FIX = "`trtscatter fix` rewrites it"


class Repair(enum.Enum):
    """What `fix` does about a problem."""

    # A pass repairs it without being asked by a rule.
    DONE = enum.auto()
    # Replace the site.
    SITE = enum.auto()
    # Replace the site, so that the last of several writes to an element wins.
    DUPLICATES = enum.auto()
    # Replace a node that is no site.
    NODE = enum.auto()


class Experiments(Protocol):
    """Runs of the model on the CPU, as evidence for a rule. A set of inputs goes by its name."""

    # The sets of --load-inputs, and those among them for which the user has saved outputs.
    given: Sequence[str]
    with_outputs: Collection[str]

    @property
    def generated(self) -> Sequence[str]:
        """A few small sets within the profile and --val-range."""

    def padded(self, inputs: Collection[str]) -> Sequence[str]:
        """Return a generated set, if there is any, in which some integers of these inputs are -1."""

    def tensors(
        self, wanted: Iterable[ir.Value], sets: Sequence[str]
    ) -> dict[str, Mapping[ir.Value, np.ndarray]]:
        """Compute these tensors, for each set on which the model gets that far. A subgraph's are left out."""

    def changed_by(self, node: ir.Node, emit: Emitter, sets: Sequence[str]) -> dict[str, bool]:
        """Return whether an output changes if `emit` replaces the node, for each set on which both run."""


@dataclass(frozen=True)
class Context:
    copy: WorkingCopy
    observations: Mapping[Site, Sequence[Observation]]
    failures: Sequence[RunFailure] = ()
    # The arrays of each set of --load-inputs, by the name of the set.
    inputs: Mapping[str, Mapping[str, np.ndarray]] = field(default_factory=dict)
    double_loss: DoubleLoss | None = None
    # None once the graph is no longer the author's: padding would show values that the model never has.
    experiments: Experiments | None = None

    @property
    def analysis(self) -> Analysis:
        return self.copy.analysis

    @property
    def settings(self) -> Settings:
        return self.copy.settings

    @property
    def target(self) -> Target:
        return self.settings.target

    def seen(self, site: Site) -> Sequence[Observation]:
        """Return what was observed of the site's index values."""
        return self.observations.get(site, ())


@dataclass(frozen=True)
class Problem:
    severity: Severity
    message: str
    details: tuple[str, ...] = ()
    repair: Repair | None = None
    # If set, this replaces the rule's own help.
    help: str = ""
    node: ir.Node | None = None
    # A given set of inputs has a bad index here, which fails the `indices` stage though no site observed it.
    is_bad_input: bool = False


RuleCheck: TypeAlias = Callable[[Context], Iterable[Problem]]


@dataclass(frozen=True, kw_only=True)
class Rule:
    code: str
    title: str
    explanation: str
    help: str
    # A rule without a check only names a finding that a later stage makes.
    check: RuleCheck = lambda _: ()

    def finding(self, problem: Problem) -> Finding:
        node = problem.node
        return Finding(
            code=self.code,
            severity=problem.severity,
            message=problem.message,
            node=None if node is None else label(node),
            details=problem.details,
            help=problem.help or self.help,
            source=None if node is None else recorded_source_line(node),
            scope="" if node is None else scope(node),
        )


def replaceable(message: str, obstacle: str | None, severity: Severity = "error") -> Problem:
    """Return the problem for a node that a `Replacement` matched: repairable if `obstacle` is None."""
    if obstacle is None:
        return Problem(severity, message, (), Repair.NODE, RUN_FIX)
    return Problem(severity, message, (f"It cannot be rewritten: {obstacle}.",))


def each_sound_site(check: Callable[[Site, Context], Problem | None]) -> RuleCheck:
    """Apply a check to each valid site whose ranks are known."""
    return each_site(lambda site, context: check(site, context) if site.is_sound else None)


def each_site(check: Callable[[Site, Context], Problem | None]) -> RuleCheck:
    return lambda c: (replace(found, node=s.node) for s in c.analysis.sites if (found := check(s, c)))


def each_node(check: Callable[[ir.Node, Context], Problem | None]) -> RuleCheck:
    return lambda c: (replace(found, node=n) for n in c.analysis.imported_nodes if (found := check(n, c)))


def reduction_handling(site: Site, target: Target) -> str | None:
    """What the target does with the node's `reduction`; None if it has none."""
    if site.written_reduction == "none":
        return None
    return target.nd_reduction if site.form == "nd" else target.elements_reduction
