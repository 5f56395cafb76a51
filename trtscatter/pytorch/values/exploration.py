"""Finding out which tests for an empty selection only skip empty work.

The module is traced again with such a test taking its other side, and `empty_work` compares the two traces.
A line that runs many times is tried with its even runs, with its odd ones and with all of them. So each run
is empty between two that work, whose results hide nothing as the zeros of a first run may. All lines are
tried together too, for code that asks whether anything at all was found.
"""

from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from trtscatter.pytorch.values.empty_work import agreement
from trtscatter.pytorch.values.paths import Decision, DecisionKind, Site, TracedPath
from trtscatter.pytorch.values.replay import UnknownValueError

# A test for an empty selection, and how often the trace has met it before.
Run: TypeAlias = tuple[Site, int]

_MOST_TRACES_FOR_A_LINE = 16


@dataclass
class Script:
    """The answers for a trace that has no real values: those of an earlier trace, at the same lines."""

    path: TracedPath
    # The tests that are to find their selection empty.
    empty: Collection[Run] = ()
    has_found_empty: bool = field(default=False, init=False)
    _asked: Counter[tuple[Site, DecisionKind]] = field(default_factory=Counter, init=False)

    def restarted(self) -> "Script":
        return Script(self.path, self.empty)

    def outcome(self, site: Site, kind: DecisionKind) -> Any:
        earlier = [each.outcome for each in self.path.decisions if (each.site, each.kind) == (site, kind)]
        if not earlier:
            raise UnknownValueError("forward tests a value that it does not test for the example")
        return earlier[min(self._count(site, kind), len(earlier) - 1)]

    def is_empty(self, site: Site) -> bool:
        is_empty = (site, self._count(site, "skip")) in self.empty
        self.has_found_empty |= is_empty
        return is_empty

    def _count(self, site: Site, kind: DecisionKind) -> int:
        self._asked[site, kind] += 1
        return self._asked[site, kind] - 1


class NoResultOwedError(Exception):
    """On a scripted path the module raises, as `torch.cat` of no parts does, or another check fails."""


# Traces the module by a script, up to the end of `forward`. Returns None if it cannot be followed.
Tracer: TypeAlias = Callable[[Script], TracedPath | None]


def settle_skips(path: TracedPath, is_examples: Callable[[Decision], bool], trace: Tracer) -> None:
    """Update the path's plan with the tests that must follow the example."""
    unproved = _unproved_sites(path, trace)
    path.plan.assumed |= unproved
    # Where the example goes the other way, the next trace is another path, with proofs of its own.
    path.plan.is_settled = all(is_examples(each) for each in path.skips if each.site in unproved)


def _unproved_sites(path: TracedPath, trace: Tracer) -> set[Site]:
    """Return the tests on whose empty side the module may do something else than on the traced path."""
    runs = list(_runs(path).values())
    sites = list(dict.fromkeys(site for site, _ in runs))
    explorer = _Explorer(path, trace)
    unproved = {site for site in sites if not explorer.covers([run for run in runs if run[0] == site])}
    rest = [run for run in runs if run[0] not in unproved]
    while len({site for site, _ in rest}) > 1 and not explorer.holds_at_once(rest):
        unproved.add(rest[-1][0])
        rest = [run for run in rest if run[0] not in unproved]
    return unproved


def _runs(path: TracedPath) -> dict[Decision, Run]:
    counts, runs = Counter[Site](), {}
    for each in path.skips:
        runs[each] = each.site, counts[each.site]
        counts[each.site] += 1
    return runs


@dataclass
class _Explorer:
    path: TracedPath
    trace: Tracer
    _traces_left: int = 0

    def covers(self, runs: list[Run]) -> bool:
        """Return whether each run of one line is proved."""
        self._traces_left = _MOST_TRACES_FOR_A_LINE
        with suppress(NoResultOwedError):
            if len(runs) > 1 and not (self._covers_together(runs[::2]) and self._covers_together(runs[1::2])):
                return False
            with suppress(NoResultOwedError):
                return self._covers_together(runs)
            # No result is owed where every run is empty.
            return len(runs) > 1
        return False

    def holds_at_once(self, runs: list[Run]) -> bool:
        self._traces_left = _MOST_TRACES_FOR_A_LINE
        with suppress(NoResultOwedError):
            return self._reached(set(runs)) is not None
        return True

    def _covers_together(self, runs: list[Run]) -> bool:
        """An early `return` hides the runs after it, which then need a trace of their own."""
        while runs:
            if not (reached := self._reached(set(runs))):
                return False
            runs = [run for run in runs if run not in reached]
            self._traces_left += 1
        return True

    def _reached(self, empty: set[Run]) -> set[Run] | None:
        """Return those of the tests that a trace met and found empty, or None unless it agrees."""
        self._traces_left -= 1
        if self._traces_left < 0 or (other := self.trace(Script(self.path, empty))) is None:
            return None
        runs = _runs(other)
        found = agreement(self.path, other, [each for each, run in runs.items() if run in empty])
        if found.is_marked and not found.is_same:
            raise NoResultOwedError
        if not found.is_same or any(each.kind != "skip" for each in found.new):
            return None
        # A test that only the empty side makes, as the second in `a.any() or b.any()`, has two sides too.
        if any(self._reached({*empty, runs[each]}) is None for each in found.new[:1]):
            return None
        return empty & set(runs.values())
