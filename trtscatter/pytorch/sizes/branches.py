"""The branches on sizes that a trace lost, found from the model's guards.

For each test that can come out the other way inside the profile, the module is traced again at such sizes,
and that trace's own tests are followed in turn. The other side must compute the same as the exported graph,
or the module must raise there. No values are compared, so none can hide a difference.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NoReturn

import sympy

from trtscatter.ir.dims import MAX_SIZE
from trtscatter.profiles.conditions import Standing
from trtscatter.profiles.profile import InputSizes, sizes_title
from trtscatter.pytorch.failures import ExportStopped
from trtscatter.pytorch.sizes.equivalence import compute_the_same
from trtscatter.pytorch.sizes.guards import Guard
from trtscatter.pytorch.sizes.space import Choice, SizeSpace, is_broken
from trtscatter.pytorch.tracing import Trace
from trtscatter.rules.export.modules import LOST_BRANCH_HELP, NARROW_TRACE
from trtscatter.rules.rule import Problem

_MOST_TRACES = 12
_MOST_ELEMENTS = 1 << 26


@dataclass
class BranchExplorer:
    trace: Trace
    space: SizeSpace
    # Traces the module at other sizes. None if it cannot be traced there.
    trace_at: Callable[[InputSizes], Trace | None]
    # Whether the module runs at those sizes.
    runs_at: Callable[[InputSizes], bool]
    # Guards on whose other side the module raises, or no sizes could be tried. Each comes with the guard
    # of the exported trace that leads to it, which may be itself.
    _dead_ends: list[tuple[Guard, Guard]] = field(default_factory=list, init=False)
    _traces: int = field(default=0, init=False)
    _may_keep_unit_axes: ClassVar[bool] = False

    def required_conditions(self) -> set[Any]:
        """The conditions that the engine must check. Raises `ExportStopped` for a branch that is lost."""
        self._follow(self.trace.guards, [], None)
        for symbol, guard in self.trace.emptiness_tests.items():
            self._follow_empty(symbol, guard, [], self.space.example)
        own = {guard.condition for first, guard in self._dead_ends if guard is first}
        return own | {first.condition for first, guard in self._dead_ends if guard.condition not in own}

    def _follow(self, guards: Sequence[Guard], path: list[Any], first: Guard | None) -> None:
        """Try the other side of each guard, at sizes that meet `path` and the guards before it."""
        path = list(path)
        for guard in dict.fromkeys(guards):
            condition = guard.condition
            if not condition.free_symbols <= self.space.example.keys() or self._implies(path, condition):
                continue
            other_side = [*path, ~condition]
            if guard.kind != "required" and self._is_reached(other_side, guard, first or guard):
                path.append(condition)
            else:
                self._dead_ends.append((first or guard, guard))

    def _follow_empty(self, symbol: Any, guard: Guard, path: list[Any], choice: Choice) -> None:
        """Refuse the export unless the module computes the same wherever this tested size is 0."""
        if symbol not in self.space.may_be_empty or symbol in self.space.emptied:
            return
        choice = {**choice, symbol: sympy.Integer(0)}
        first = replace(guard, condition=sympy.Ne(symbol, 0, evaluate=False))
        empty = replace(self, space=replace(self.space, emptied={*self.space.emptied, symbol}))
        path = [step for step in path if not is_broken(step, choice)]
        other = self.trace_at(sizes := self.space.sizes_at(choice))
        if other is None or not empty._agrees(other, path, choice, first):
            self._refuse(first, sizes)

    def _size_pairs(self, other: Trace) -> list[tuple[Any, Any]]:
        """Pair each input size of the other trace with the same input size of the exported trace."""
        return [
            pair
            for name, sizes in SizeSpace(other.inputs, {}).shapes.items()
            for pair in zip(sizes, self.space.shapes[name], strict=True)
        ]

    def _guards_of(self, other: Trace) -> list[Guard]:
        return other.guards

    def _computes_the_same(self, other: Trace, names: dict[Any, Any], pinned: dict[Any, Any]) -> bool:
        own = {symbol: symbol for symbol in self.space.example}
        programs = [(self.trace.program, own), (other.program, names)]
        return compute_the_same(programs, pinned, self._may_keep_unit_axes)

    def _implies(self, path: list[Any], condition: Any) -> bool:
        if self.space.holds(condition.xreplace(self._pinned(path))):
            return True
        return bool(path) and self.space.holds(sympy.Or(condition, *(~step for step in path)))

    def _is_reached(self, path: list[Any], guard: Guard, first: Guard) -> bool:
        """Return whether the module runs at sizes that meet `path`; refuse it if it differs there."""
        for choice in self.space.breaking(sympy.Or(*(~step for step in path))):
            sizes = self.space.sizes_at(choice)
            if sum(math.prod(each) for each in sizes.values() if isinstance(each, tuple)) > _MOST_ELEMENTS:
                if all(self.space.ends[symbol][1] < MAX_SIZE for symbol in guard.condition.free_symbols):
                    self._refuse(first, sizes)
                continue
            self._traces += 1
            if (other := self.trace_at(sizes)) is None:
                if self.runs_at(sizes):
                    self._refuse(first, sizes)
                continue
            if (
                guard.kind == "frozen"
                or self._traces > _MOST_TRACES
                or not self._agrees(other, path, choice, first)
            ):
                self._refuse(first, sizes)
            return True
        return False

    def _agrees(self, other: Trace, path: list[Any], choice: Choice, first: Guard) -> bool:
        """Return whether the other trace computes the same as the exported one, and follow its own guards."""
        pairs = self._size_pairs(other)
        names = {theirs: ours for theirs, ours in pairs if theirs.is_Symbol}
        guards = [
            replace(guard, condition=guard.condition.xreplace(names))
            for guard in self._guards_of(other)
            if guard.condition.free_symbols <= names.keys()
        ]
        # The other trace may have fixed a size, or taken two for equal. It says nothing of other sizes then.
        guards += [
            Guard(sympy.Eq(theirs.xreplace(names), ours), "branch", first.source)
            for theirs, ours in pairs
            if theirs.free_symbols <= names.keys()
        ]
        guards += [
            Guard(sympy.Eq(ours, ours.xreplace(choice)), "branch", first.source)
            for name in self.space.shapes.keys() - other.inputs.keys()
            for ours in self.space.shapes[name]
        ]
        pinned = self._pinned([*path, *(guard.condition for guard in guards)])
        if not self._computes_the_same(other, names, pinned):
            return False
        self._follow([guard for guard in guards if not is_broken(guard.condition, choice)], path, first)
        for symbol, guard in other.emptiness_tests.items():
            self._follow_empty(names.get(symbol), guard, path, choice)
        return True

    def _pinned(self, path: list[Any]) -> dict[Any, Any]:
        """Return the value of each expression that the conditions fix, as `n <= 1` fixes `n`."""
        pinned = dict.fromkeys(self.space.emptied, sympy.Integer(0))
        for step in path:
            step = step.canonical if step.is_Relational else step
            if step.is_Relational and step.rhs.is_Integer and step.lhs.free_symbols <= self.space.ends.keys():
                low, high = self.space.ends.get(step.lhs) or self.space.bounds(step.lhs)
                near = {low, low + 1, high - 1, high, *(int(step.rhs) + gap for gap in (-1, 0, 1))}
                allowed = [n for n in near if low <= n <= high and step.func(n, step.rhs)]
                if len(allowed) == 1:
                    pinned[step.lhs] = sympy.Integer(allowed[0])
        return pinned

    def _refuse(self, guard: Guard, sizes: InputSizes) -> NoReturn:
        what = "takes the example's number for a size" if guard.kind == "frozen" else "tests a size"
        problem = Problem(
            "error",
            f"the export holds only where {self.space.spelled(guard.condition)}",
            (f"forward {what} here, and the graph lacks what it does with {sizes_title(sizes)}",),
            help=LOST_BRANCH_HELP,
        )
        raise ExportStopped(replace(NARROW_TRACE.finding(problem), source=guard.source))


class OperatorExplorer(BranchExplorer):
    """Follows the tests inside PyTorch's operators too. A side that is not proved the same is no error."""

    # An engine's outputs have one rank, whatever `squeeze()` makes of a batch of one.
    _may_keep_unit_axes = True

    def standing(self, condition: Any) -> Standing:
        guard = Guard(condition, "branch")
        try:
            return "harmless" if self._is_reached([~condition], guard, guard) else "required"
        except ExportStopped:
            return "unproved"

    def _guards_of(self, other: Trace) -> list[Guard]:
        return [*other.guards, *(Guard(each, "branch") for each in other.operator_conditions)]

    def _is_reached(self, path: list[Any], guard: Guard, first: Guard) -> bool:
        if self._traces > _MOST_TRACES:
            self._refuse(first, self.space.sizes_at(self.space.example))
        return super()._is_reached(path, guard, first)
