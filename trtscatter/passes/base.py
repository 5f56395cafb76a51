"""What a pass is, and the working copy that passes edit."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis, analyse
from trtscatter.analysis.precision import Precision
from trtscatter.analysis.sites import Site
from trtscatter.findings import Rewrite
from trtscatter.ir.checks import Assumption
from trtscatter.ir.nodes import label
from trtscatter.options import Settings
from trtscatter.profiles.profile import Profile, Shapes

_Found = TypeVar("_Found")


class Preserved(enum.Enum):
    """What is still true after a pass. The pass manager drops the rest."""

    # The pass changed no node.
    GRAPH = enum.auto()
    # It only added nodes that no other reads, so all that is known of the other tensors holds.
    ANALYSIS = enum.auto()
    # Each tensor keeps its element type, and each new one declares it.
    TYPES = enum.auto()
    NOTHING = enum.auto()


@dataclass(frozen=True)
class PassResult:
    # What the report lists.
    rewrites: Sequence[Rewrite] = ()
    # The nodes that the pass replaced or edited.
    changed: Sequence[ir.Node] = ()
    # The nodes that it should have replaced and could not, each with its reason.
    refused: Mapping[ir.Node, str] = field(default_factory=dict)
    preserved: Preserved = Preserved.GRAPH


# A pass that returns None has changed no node.
Pass: TypeAlias = Callable[["WorkingCopy"], PassResult | None]


@dataclass(eq=False)
class WorkingCopy:
    """A model on its way through the passes."""

    # The user's, which is never edited.
    original: ir.Model
    model: ir.Model
    settings: Settings
    profile: Profile
    # The shapes of the user's sets of inputs.
    samples: Mapping[str, Shapes] = field(default_factory=dict)
    # From the rules: each site to replace, with whether the last of its duplicate writes must win.
    asked_sites: Mapping[Site, bool] = field(default_factory=dict)
    # From the rules: whether any other node is to be replaced.
    has_asked_nodes: bool = False
    results: dict[Pass, PassResult] = field(default_factory=dict)
    # By label, the plain scatters in which a pass has made duplicate writes.
    overwrites: frozenset[str] = frozenset()
    # Whether anything is rewritten. It is settled before the sites are lowered; only then are checks added.
    is_repaired: bool = False
    # What the flag stands for.
    assumptions: Sequence[Assumption] = ()
    _analysis: Analysis | None = None
    _is_stale: bool = True
    _matches: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def analysis(self) -> Analysis:
        """Of the model as it is now. It is computed when first asked for, once for each state."""
        if self._is_stale or self._analysis is None:
            precision = Precision.of(self.settings.target, fp16=self.settings.fp16)
            self._analysis = analyse(self.model, self.profile, self.samples, precision)
            self._is_stale = False
        return self._analysis

    @property
    def last_analysis(self) -> Analysis:
        """Perhaps of an earlier state: enough for element types, since the `Builder` declares its own."""
        return self._analysis or self.analysis

    @property
    def rewrites(self) -> list[Rewrite]:
        return [rewrite for result in self.results.values() for rewrite in result.rewrites]

    def keep_only(self, preserved: Preserved) -> None:
        """For the pass manager: forget what a pass has made stale."""
        if preserved in (Preserved.TYPES, Preserved.NOTHING):
            self._is_stale = True
            self._matches.clear()
        if preserved is Preserved.NOTHING:
            self._analysis = None

    def matched(self, match: Callable[[Analysis, Settings], _Found]) -> _Found:
        """A pass's match step on this state, shared by the pass and its rule."""
        if match not in self._matches:
            self._matches[match] = match(self.analysis, self.settings)
        found: _Found = self._matches[match]
        return found

    def result(self, done: Pass) -> PassResult:
        return self.results.get(done, PassResult())

    def fork(self) -> WorkingCopy:
        """Another to edit, which starts with this one's analysis."""
        analysis = self.analysis.copy()
        return replace(
            self, model=analysis.model, results=dict(self.results), _analysis=analysis, _matches={}
        )


def rewritten(
    nodes: Iterable[ir.Node], name: str, summary: str, refused: Mapping[ir.Node, str] | None = None
) -> PassResult:
    """The result of a pass that did the same to each of these nodes, and typed its new tensors."""
    changed = list(nodes)
    rewrites = [Rewrite(node=label(node), lowering=name, summary=summary) for node in changed]
    return PassResult(rewrites, changed, refused or {}, Preserved.TYPES if changed else Preserved.GRAPH)
