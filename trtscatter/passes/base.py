"""What a pass is, and the working copy that passes edit."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis, analyse
from trtscatter.analysis.precision import Precision
from trtscatter.analysis.sites import Site
from trtscatter.findings import Rewrite
from trtscatter.ir.checks import Assumption
from trtscatter.ir.nodes import label, nodes_in, operator
from trtscatter.options import Settings
from trtscatter.profiles.profile import Profile, Shapes

_Found = TypeVar("_Found")


class Preserved(enum.Enum):
    """Which analysis results stay valid after a pass. The pass manager invalidates the rest."""

    # The pass changed no node.
    GRAPH = enum.auto()
    # The pass only added nodes and changed no tensor. A new node that an existing one reads has its facts.
    ANALYSIS = enum.auto()
    # Each tensor keeps its element type, and each new one declares it.
    TYPES = enum.auto()
    NOTHING = enum.auto()


@dataclass(frozen=True)
class PassResult:
    # The rewrites that the report lists.
    rewrites: Sequence[Rewrite] = ()
    # The nodes that the pass replaced or edited.
    changed: Sequence[ir.Node] = ()
    # The nodes that the pass should have replaced and could not, each with the reason.
    refused: Mapping[ir.Node, str] = field(default_factory=dict)
    preserved: Preserved = Preserved.GRAPH
    # Above 1, the pass is run again on what it has made, up to so many times in all.
    most_rounds: int = 1


# A pass that returns None has changed no node.
Pass: TypeAlias = Callable[["WorkingCopy"], PassResult | None]


@dataclass(eq=False)
class WorkingCopy:
    """A model on its way through the passes."""

    # The user's model, which is never edited.
    original: ir.Model
    model: ir.Model
    settings: Settings
    profile: Profile
    # The shapes of the user's sets of inputs.
    samples: Mapping[str, Shapes] = field(default_factory=dict)
    # From the rules: each site to replace, with whether the last of its duplicate writes must win.
    asked_sites: Mapping[Site, bool] = field(default_factory=dict)
    # From the rules: whether any node that is not a site is to be replaced.
    has_asked_nodes: bool = False
    # From the rules: the Div nodes that may stand for either rounding, where nothing has shown which.
    open_quotients: Sequence[ir.Node] = ()
    # Whether only --val-range or --sorted-inputs spares the model a repair, and so has to be checked.
    relies_on_statements: bool = False
    results: dict[Pass, PassResult] = field(default_factory=dict)
    # The labels of the overwriting scatters to which a pass has given duplicate indices.
    overwrites: frozenset[str] = frozenset()
    # Whether anything is rewritten, decided before the sites are lowered. Only a rewritten model gets checks.
    is_repaired: bool = False
    # The assumptions that the engine checks at run time, and whose failure raises its flag.
    assumptions: Sequence[Assumption] = ()
    # The nodes that the copy had when it was forked, and that the reference model has too.
    inherited: frozenset[ir.Node] = frozenset()
    _analysis: Analysis | None = None
    _is_stale: bool = True
    _operators: frozenset[str] | None = None
    _matches: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def analysis(self) -> Analysis:
        """The analysis of the current graph, computed on first use and cached until a pass invalidates it."""
        if self._is_stale or self._analysis is None:
            precision = Precision.of(self.settings.target, fp16=self.settings.fp16)
            self._analysis = analyse(self.model, self.profile, self.samples, precision)
            self._is_stale = False
        return self._analysis

    @property
    def last_analysis(self) -> Analysis:
        """The latest analysis, perhaps stale. Its element types hold, as the `Builder` types new tensors."""
        return self._analysis or self.analysis

    @property
    def rewrites(self) -> list[Rewrite]:
        return [rewrite for result in self.results.values() for rewrite in result.rewrites]

    def holds_any(self, operators: Collection[str]) -> bool:
        if self._operators is None:
            self._operators = frozenset(map(operator, nodes_in(self.model.graph)))
        return not self._operators.isdisjoint(operators)

    def keep_only(self, preserved: Preserved) -> None:
        """Invalidate the cached results that a pass, or one round of it, has not preserved."""
        if preserved is not Preserved.GRAPH:
            # A new object, without the lists of nodes that the old one has cached.
            self._operators, self._analysis = None, self._analysis and replace(self._analysis)
        if preserved in (Preserved.TYPES, Preserved.NOTHING):
            self._is_stale = True
            self._matches.clear()
        if preserved is Preserved.NOTHING:
            self._analysis = None

    def matched(self, match: Callable[[Analysis, Settings], _Found]) -> _Found:
        """Run a pass's match step on the current graph, cached so that the pass and its rule share it."""
        if match not in self._matches:
            self._matches[match] = match(self.analysis, self.settings)
        found: _Found = self._matches[match]
        return found

    def result(self, done: Pass) -> PassResult:
        return self.results.get(done, PassResult())

    def fork(self) -> WorkingCopy:
        """Return an independent working copy that reuses this one's analysis."""
        analysis = self.analysis.copy()
        return replace(
            self,
            model=analysis.model,
            results=dict(self.results),
            inherited=frozenset(analysis.nodes),
            _analysis=analysis,
            _matches={},
        )


def rewritten(
    nodes: Iterable[ir.Node], name: str, summary: str, refused: Mapping[ir.Node, str] | None = None
) -> PassResult:
    """Return the result of a pass that rewrote each of these nodes alike, and typed its new tensors."""
    changed = list(nodes)
    rewrites = [Rewrite(node=label(node), lowering=name, summary=summary) for node in changed]
    return PassResult(rewrites, changed, refused or {}, Preserved.TYPES if changed else Preserved.GRAPH)
