"""The search for inputs on which each decision that differs between two models acts in each of its ways.

It tries the sets that were compared, then sizes at each threshold on a size, then values of single inputs.
Where no input reaches a decision, it sets an inner tensor that both models share. A difference found in that
last way may lie on values that cannot occur, so it only keeps the comparison from passing.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.domains import float_bounds
from trtscatter.analysis.domains import interval_math as im
from trtscatter.errors import TrtscatterError
from trtscatter.ir import dims
from trtscatter.ir.dataflow import Dataflow
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import nodes_in, operator
from trtscatter.runtime.cpu import RunError
from trtscatter.verify.changes.bench import MAX_DYNAMIC_SIZES, Bench
from trtscatter.verify.changes.decisions import ThresholdDecision, decisions_of
from trtscatter.verify.changes.dials import Dial
from trtscatter.verify.changes.goals import Goal, size_margin
from trtscatter.verify.changes.parts import Side
from trtscatter.verify.changes.watching import WatchedModel, WatchedRun
from trtscatter.verify.cutting import Piece, cut
from trtscatter.verify.inputs.generation import LARGEST_SIZE_VALUE
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.inputs.sizes import Point

_MAX_LEVELS, _MAX_STARTS, _MAX_INNER_TENSORS = 4, 4, 3
_BISECTIONS = 64
# After this many goals that no input met, the search turns to its other means.
_MAX_MISSES = 6


class Steering:
    def __init__(self, bench: Bench, goals: Sequence[Goal]) -> None:
        self._bench, self._goals = bench, goals
        self._open = dict.fromkeys(sorted(goals, key=lambda goal: not goal.is_required))
        # Ties that occurred without changing a result, as in a clamp that is written with Where.
        self._idle_ties: set[Goal] = set()
        # Sets to search from. Each that meets a goal is added: a nested decision may act only on such a set.
        self._starts = [bench.start]
        # Why the models cannot be called equal, once they have differed.
        self._difference: str | None = None
        self._watcher = functools.lru_cache(2)(self._new_watcher)
        self._flow = functools.cache(lambda side: Dataflow(side.judge.analysis.model, through_shapes=True))

    def obstacle(self) -> str | None:
        """Search for inputs that meet the goals, and return why the comparison cannot pass, or None."""
        for sample, side in itertools.product(self._bench.samples, self._bench.sides):
            if any(goal.side is side for goal in self._open):
                self._try(side, sample)
        if self._bench.generator is not None:
            self._search()
        unmet = list(filter(self._is_unmet, self._open))
        if self._difference is not None or not unmet:
            return self._difference
        more = f" (and {len(unmet) - 1} more)" if len(unmet) > 1 else ""
        return (
            f"the models differ in a part that no set of inputs made act: none was found where "
            f"{unmet[0]}{more}; give one with --load-inputs, or rule it out with --val-range or the profile"
        )

    def _search(self) -> None:
        misses = 0
        for goal in list(self._open):
            if misses < _MAX_MISSES:
                self._pursue(goal, self._by_sizes, self._by_inputs)
                misses += self._is_open(goal) and goal not in self._idle_ties
        for goal in filter(self._is_unmet, list(self._open)):
            self._pursue(goal, self._by_inputs_of_later_sets, self._by_inner_tensors)
            if self._is_unmet(goal):
                return  # No further goal can make the comparison pass.

    def _pursue(self, goal: Goal, *searches: Callable[[Goal], None]) -> None:
        for search in searches:
            if self._is_open(goal):
                self._bench.renew()
                search(goal)

    def _is_unmet(self, goal: Goal) -> bool:
        return goal in self._open and goal.is_required and goal not in self._idle_ties

    def _is_open(self, goal: Goal) -> bool:
        return goal in self._open and self._difference is None

    def _try(self, side: Side, sample: Sample, handle: str | None = None) -> WatchedRun | None:
        """Run one side on a set, and compare the models on it if it may meet a goal.

        Return what was observed, or None if the set did not run.
        """
        try:
            seen = self._watcher(side, handle).watch(sample.arrays)
        except (RunError, TrtscatterError):
            return None
        occurring = [goal for goal in self._open if goal.side is side and seen.occurs(goal)]
        self._bench.spend(sample, len(occurring))
        acting = [goal for goal in occurring if seen.acts(goal)]
        ties = {goal for goal in occurring if goal.relation == "at" and goal.decision.node.op_type != "Equal"}
        if not (acting or ties - self._idle_ties):
            return seen
        agreement = self._bench.compare(sample, handle)
        if agreement == "different":
            self._difference = (
                f"the models differ where {(acting or occurring)[0]}; that was seen by setting the tensor "
                f"{handle!r}, and no inputs were found that give it such values"
            )
        if agreement == "equal":
            self._idle_ties |= ties
        # A tie that rounding excuses cannot tell > from >=.
        met = [g for g in acting if agreement == "equal" or (agreement == "tied" and g.relation != "at")]
        for goal in met:
            del self._open[goal]
        if met and handle is None and sample.is_unusual:
            self._starts.append(sample)
        return seen

    def _new_watcher(self, side: Side, handle: str | None) -> WatchedModel:
        return WatchedModel(side, [goal for goal in self._goals if goal.side is side], handle)

    def _by_sizes(self, goal: Goal) -> None:
        bench, facts = self._bench, goal.side.judge.analysis.facts
        margins = [size_margin(decision, facts) for decision in self._guides(goal)]
        for margin, which in itertools.product(filter(None, margins), range(MAX_DYNAMIC_SIZES)):
            for point in self._points_at_zero(margin, which):
                if self._is_open(goal) and (sample := bench.sample_at(point)) and bench.spend(sample):
                    self._try(goal.side, sample)

    def _points_at_zero(self, margin: Dim, which: int) -> list[Point]:
        """Return shapes that put dynamic size number `which` at and near where `margin` changes sign."""
        point = functools.partial(self._bench.with_one_size, which)
        low, high = 0, dims.MAX_SIZE
        signs = [np.sign(point(size).size(margin) or 0) for size in (low, high)]
        if signs[0] == signs[1]:
            return []
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (
                (middle, high) if np.sign(point(middle).size(margin) or 0) == signs[0] else (low, middle)
            )
        return [point(size) for size in (low, high, high + 1, 2 * high)]

    def _by_inputs(self, goal: Goal, starts: Sequence[Sample] = ()) -> None:
        behind = {value.name for value in self._behind(goal) if value.is_graph_input()}
        for start in starts or self._starts[:1]:
            for dial in self._bench.input_dials(start, [name for name in start.arrays if name in behind]):
                self._turn(goal, start, dial, None)

    def _by_inputs_of_later_sets(self, goal: Goal) -> None:
        if later := self._starts[:0:-1][:_MAX_STARTS]:
            self._by_inputs(goal, later)

    def _by_inner_tensors(self, goal: Goal) -> None:
        side, start = goal.side, self._bench.start
        reference, facts = self._bench.sides[0].judge, side.judge.analysis.facts
        made = [value for value in self._behind(goal) if value in side.shared and value.producer()]
        made = [
            v
            for v in made
            if side.origins[v] and facts[v].elements is None and side.shared[v] not in goal.results
        ]
        made.sort(key=lambda value: -side.positions[value.producer()])  # type: ignore[index]
        for name in [side.shared[value] for value in made[:_MAX_INNER_TENSORS]]:
            value = reference.values[name]
            fact = reference.analysis.facts[value]
            low, high = im.static(im.of(fact)) if fact.is_integer else float_bounds.of(fact)[:2]
            if value in reference.analysis.shape_tensors:
                low, high = max(low, -LARGEST_SIZE_VALUE), min(high, LARGEST_SIZE_VALUE)
            with suppress(RunError):
                if self._is_open(goal) and fact.dtype != ir.DataType.STRING:
                    values = Piece(cut(reference.model, {}, {name: fact}))(start.arrays)[name]
                    self._turn(goal, start, Dial(name, values, low, high), name)

    def _turn(self, goal: Goal, start: Sample, dial: Dial, handle: str | None) -> None:
        """Set the dial to each candidate number, at each choice of its elements, until the goal is met.

        To hit a tie, bisect between two numbers at which the operand crosses the level.
        """
        levels = [each.level for each in self._guides(goal) if not isinstance(each.level, ir.Value)]
        ladder = dial.ladder(list(dict.fromkeys(levels))[:_MAX_LEVELS], goal.relation)

        def count_above(places: np.ndarray, number: float) -> int | None:
            sample = self._bench.changed(
                start, f"{dial.name}-at-{number:g}", {dial.name: dial.set_to(places, [number])}
            )
            is_wanted = self._is_open(goal) and self._bench.spend(sample)
            seen = self._try(goal.side, sample, handle) if is_wanted else None
            return None if seen is None else seen.counts.get((goal.decision, "above"))

        for places in dial.places(self._bench.random(dial.name)):
            if not self._is_open(goal):
                return
            counts = {number: count_above(places, number) for number in ladder}
            for low, high in (
                _crossings(counts) if goal.relation == "at" and goal not in self._idle_ties else ()
            ):
                for _ in range(_BISECTIONS):
                    if (middle := dial.between(low, high)) is None or (
                        count := count_above(places, middle)
                    ) is None:
                        break
                    counts[middle] = count
                    low, high = (middle, high) if count == counts[low] else (low, middle)

    def _behind(self, goal: Goal) -> set[ir.Value]:
        """Return the tensors that the goal's decision depends on, and those that decide whether it runs."""
        decision = goal.decision
        tested = [decision.operand, *([decision.level] if isinstance(decision.level, ir.Value) else [])]
        tested += [value for outer, _ in goal.side.around(decision.node) for value in outer.inputs if value]
        return self._flow(goal.side).upstream(tested)

    def _guides(self, goal: Goal) -> list[ThresholdDecision]:
        """List the goal's decision and those on the way to it, the nearest first."""
        analysis, makers = goal.side.judge.analysis, {value.producer() for value in self._behind(goal)}
        earlier = [node for node in nodes_in(analysis.model.graph) if node in makers]
        found = [
            goal.decision,
            *(each for node in earlier[::-1] for each in decisions_of(node, analysis.facts)),
        ]
        return [each for each in found if operator(each.node) not in ("If", "Where")]


def _crossings(counts: dict[float, int | None]) -> Iterator[tuple[float, float]]:
    """Return the first two pairs of adjacent numbers between which some element crosses the level."""
    known = sorted(number for number, count in counts.items() if count is not None and math.isfinite(number))
    return itertools.islice(((a, b) for a, b in itertools.pairwise(known) if counts[a] != counts[b]), 2)
