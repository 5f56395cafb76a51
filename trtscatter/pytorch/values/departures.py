"""Inputs on which the module runs, but leaves the traced path. The engine marks its outputs there."""

from contextlib import suppress
from dataclasses import dataclass, field

import torch

from trtscatter.findings import Finding, Severity
from trtscatter.pytorch.example import Example
from trtscatter.pytorch.failures import located
from trtscatter.pytorch.state.snapshot import borrowed
from trtscatter.pytorch.values.paths import Decision, Site, TracedPath
from trtscatter.pytorch.values.replay import Replay, UnknownValueError
from trtscatter.rules.export.modules import FROZEN_HELP, OTHER_SIDE
from trtscatter.rules.rule import Problem


@dataclass
class Departures:
    module: torch.nn.Module
    path: TracedPath | None
    # One finding for each line, about the first inputs that left the path there.
    _found: dict[object, Finding] = field(default_factory=dict, init=False)

    @property
    def are_possible(self) -> bool:
        """The module raises where an assertion fails, unless it would have skipped that assertion."""
        kinds = {each.kind for each in self.path.decisions} if self.path else set()
        return kinds not in (set(), {"required"}, {"skip"})

    @property
    def findings(self) -> list[Finding]:
        return list(self._found.values())

    def first(self, call: Example) -> Decision | None:
        """Return the decision at which the module leaves the traced path on these inputs, if it does."""
        broken = self._broken(call, self._assumed if self.are_possible else [])
        return next(iter(broken), None)

    def skipped(self, call: Example) -> set[Site]:
        """Return the tests at which these inputs always skip the traced work, and so show nothing of it."""
        skips = self.path.skips if self.path else []
        broken = self._broken(call, skips)
        return {each.site for each in broken} - {each.site for each in skips if each not in broken}

    @property
    def _assumed(self) -> list[Decision]:
        return [each for each in self.path.decisions if each.kind != "skip"] if self.path else []

    def _broken(self, call: Example, decisions: list[Decision]) -> list[Decision]:
        """Return the decisions that come out otherwise, as far as the graph runs on these inputs."""
        found: list[Decision] = []
        if self.path is not None and decisions:
            names = {each.condition for each in decisions if isinstance(each.condition, str)}
            with borrowed(self.module) as snapshot, suppress(UnknownValueError):
                replay = Replay(self.path, call.leaves, snapshot, lambda: names)
                for each in decisions:
                    found += [] if replay.holds(each) else [each]
        return found

    def note(self, decision: Decision, inputs: str, severity: Severity) -> None:
        """Record that the module runs on the inputs with this name, and decides otherwise on them."""
        is_frozen = decision.kind == "frozen"
        what = "reads another value here" if is_frozen else "takes the other side of this test"
        problem = Problem(
            severity,
            f"with {inputs}, forward {what}, and the engine's outputs are marked invalid",
            (f"the export holds only where {decision.message}",),
            help=FROZEN_HELP if is_frozen else "",
        )
        self._found.setdefault(decision.site[-1:], located(OTHER_SIDE, problem, decision.frames))

    def trusted(self) -> list[Finding]:
        """Return a note that lists the assumptions, for an export in which no check does."""
        assumed = [each for each in self._assumed if each.frames]
        lines = dict.fromkeys(f"{d.message}  {d.frames[-1].filename}:{d.frames[-1].lineno}" for d in assumed)
        message = "the export follows the example where forward tests values, and nothing checks that"
        return [OTHER_SIDE.finding(Problem("note", message, (*lines,)))] if lines else []
