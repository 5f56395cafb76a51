"""What tracing assumed about sizes beyond their ranges, and shapes at which that is untrue.

`n % 2`, `n > m` or `int(n * 0.7)` in `forward` leave such conditions. So does PyTorch's own care for
memory layout, which changes no value: only a comparison at those shapes tells the two apart.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

from trtscatter.ir.dims import MAX_SIZE
from trtscatter.profiles.profile import InputSizes, ShapeRange

_PER_CONDITION, _RANKED = 2, 40
_POWERS = tuple(2**exponent + step for exponent in range(4, 25, 2) for step in (0, 1))

# A number for each symbol.
_Choice: TypeAlias = dict[Any, Any]


def doubts(
    program: Any, names: Mapping[str, str], limits: Mapping[str, ShapeRange]
) -> dict[str | None, list[InputSizes]]:
    """By condition, input shapes inside `limits` that break it. Under None, each size at its least.

    Tracing takes no size for 1 and records nothing of that, although `squeeze()` and others depend on it.
    """
    inputs = {
        names[node.name]: node.meta["val"]
        for node in program.graph.find_nodes(op="placeholder")
        if node.name in names and isinstance(node.meta.get("val"), torch.Tensor | torch.SymInt)
    }
    ints = {name for name, x in inputs.items() if not torch.is_tensor(x)}
    sizes = {name: [x] if name in ints else list(x.shape) for name, x in inputs.items()}
    symbolic = [s.node for each in sizes.values() for s in each if isinstance(s, torch.SymInt)]
    if not symbolic:
        return {}
    shapes = {
        name: [s.node.expr if isinstance(s, torch.SymInt) else sympy.Integer(s) for s in each]
        for name, each in sizes.items()
    }
    example = _example(symbolic)
    assumed = dict.fromkeys(_conditions(symbolic[0].shape_env, program.range_constraints))
    kept = [each for each in assumed if each.free_symbols and each.free_symbols <= example.keys()]
    space = _Space(shapes, ints, limits, example, kept)
    found: dict[str | None, list[InputSizes]] = {
        space.spelled(condition): [space.sizes_at(at) for at in broken]
        for condition in kept
        if (broken := space.breaking(condition))
    }
    return {**found, None: [space.sizes_at(at) for at in space.smallest()]}


def _conditions(environment: Any, ranges: Mapping[Any, Any]) -> Iterator[Any]:
    for recorded in [*environment.guards, *environment.deferred_runtime_asserts.get(None, ())]:
        yield environment.replace(recorded.expr)
    for size, bounds in ranges.items():
        if bounds.lower > 1:
            yield sympy.Ge(size, bounds.lower)
        if bounds.upper < MAX_SIZE:
            yield sympy.Le(size, bounds.upper)


def _example(sizes: list[Any]) -> _Choice:
    """A size such as `2 * n` may be the only one that holds its symbol."""
    known: _Choice = {}
    for size in sorted(sizes, key=lambda size: not size.expr.is_Symbol):
        if len(unknown := size.expr.free_symbols - known.keys()) == 1:
            (symbol,) = unknown
            known[symbol] = sympy.solve(size.expr.xreplace(known) - size.hint, symbol)[0]
    return known


def _breaks(condition: Any, choice: _Choice) -> bool:
    try:
        return not condition.xreplace(choice)
    except (ZeroDivisionError, AssertionError):  # PyTorch's functions refuse a zero or negative divisor.
        return True


@dataclass(frozen=True)
class _Space:
    shapes: Mapping[str, list[Any]]
    # The inputs that are Python ints. Each has its value for a shape.
    ints: set[str]
    limits: Mapping[str, ShapeRange]
    example: _Choice
    conditions: list[Any]
    _broken_counts: dict[tuple[Any, ...], int] = field(default_factory=dict)

    def sizes_at(self, choice: _Choice) -> InputSizes:
        found = {name: tuple(int(s.xreplace(choice)) for s in sizes) for name, sizes in self.shapes.items()}
        return {name: sizes[0] if name in self.ints else sizes for name, sizes in found.items()}

    def spelled(self, condition: Any) -> str:
        words = {
            size: sympy.Symbol(name if name in self.ints else f"{name}.shape[{axis}]", integer=True)
            for name, sizes in reversed(list(self.shapes.items()))
            for axis, size in enumerate(sizes)
            if size.is_Symbol
        }
        with sympy.evaluate(False):
            return str(PythonPrinter().doprint(condition.xreplace(words)))

    def smallest(self) -> list[_Choice]:
        start = self._start()
        changed = [self._moved(start, symbol, self._ends[symbol][0]) for symbol in start]
        return [at for at in changed if at != self.example and self._is_allowed(at)]

    def breaking(self, condition: Any) -> list[_Choice]:
        """A few near the example, since at the smallest sizes two branches often agree.

        Where the other conditions hold, the module is likelier to run.
        """
        near = sorted({tuple(at.values()): at for at in self._near(condition)}.values(), key=self._distance)
        found = (at for at in near if _breaks(condition, at) and self._is_allowed(at))
        return sorted(itertools.islice(found, _RANKED), key=self._broken_count)[:_PER_CONDITION]

    def _broken_count(self, choice: _Choice) -> int:
        if (key := tuple(choice.values())) not in self._broken_counts:
            self._broken_counts[key] = sum(_breaks(condition, choice) for condition in self.conditions)
        return self._broken_counts[key]

    def _distance(self, choice: _Choice) -> int:
        return sum(abs(int(choice[symbol] - size)) for symbol, size in self.example.items())

    def _near(self, condition: Any) -> Iterator[_Choice]:
        """One size moves at a time, from the example and from both corners."""
        start, symbols = self._start(), sorted(condition.free_symbols, key=str)
        corners = [{**start, **{s: self._ends[s][end] for s in symbols}} for end in (0, 1)]
        for base in [start, *corners][: 1 if len(symbols) == 1 else None]:
            for symbol in symbols:
                low, high = self._ends[symbol]
                marks = {low, high, 2 * start[symbol], *base.values(), *condition.atoms(sympy.Integer)}
                for number in self._numbers(symbol):
                    marks |= {(start[symbol] // number + step) * number for step in (-1, 0, 1)}
                sizes = {*_POWERS, *(abs(int(mark)) + step for mark in marks for step in range(-2, 3))}
                yield from (self._moved(base, symbol, n, symbols) for n in sorted(sizes) if low <= n <= high)

    def _moved(self, base: _Choice, symbol: Any, size: Any, apart: Collection[Any] = ()) -> _Choice:
        """A size that is alike in the example and the limits is most likely the same one, and moves too."""
        alike = (self.example[symbol], self._ends[symbol])
        twins = [s for s in base if s not in apart and (self.example[s], self._ends[s]) == alike]
        return {**base, **dict.fromkeys([symbol, *twins], sympy.Integer(size))}

    def _numbers(self, symbol: Any) -> set[Any]:
        """Those that the symbol may have to be a multiple of."""
        own = [condition for condition in self.conditions if symbol in condition.free_symbols]
        return {number for condition in own for number in condition.atoms(sympy.Integer) if number > 1}

    def _start(self) -> _Choice:
        return {s: min(max(size, self._ends[s][0]), self._ends[s][1]) for s, size in self.example.items()}

    @cached_property
    def _ends(self) -> dict[Any, tuple[Any, Any]]:
        ends = dict.fromkeys(self.example, (1, MAX_SIZE))
        for size, low, high in self._bounds:
            if size in ends:
                ends[size] = max(low, ends[size][0]), min(high, ends[size][1])
        return {symbol: (sympy.Integer(low), sympy.Integer(high)) for symbol, (low, high) in ends.items()}

    def _is_allowed(self, choice: _Choice) -> bool:
        return all(max(low, 1) <= size.xreplace(choice) <= high for size, low, high in self._bounds)

    @cached_property
    def _bounds(self) -> list[tuple[Any, int, int]]:
        """Each dynamic size, with its least and its largest value."""
        return [
            axis
            for name, limit in self.limits.items()
            if name in self.shapes
            for axis in zip(self.shapes[name], limit.min, limit.max, strict=True)
            if axis[0].free_symbols
        ]
