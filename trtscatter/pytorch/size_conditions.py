"""What tracing assumed about sizes beyond their ranges, and shapes at which that is untrue.

`n % 2`, `n > m` or `int(n * 0.7)` in `forward` leave such conditions. So does PyTorch's own care for
memory layout, which changes no value: only a comparison at those shapes tells the two apart.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

from trtscatter.graph.dims import MAX_SIZE
from trtscatter.profiles import ShapeRange, Shapes

_PER_CONDITION = 2
_POWERS = tuple(2**exponent + step for exponent in range(4, 25, 2) for step in (0, 1))

# A number for each symbol.
_Choice: TypeAlias = dict[Any, Any]


def doubts(
    program: Any, names: Mapping[str, str], limits: Mapping[str, ShapeRange]
) -> dict[str | None, list[Shapes]]:
    """By condition, input shapes inside `limits` that break it. Under None, each size at its least.

    Tracing takes no size for 1 and records nothing of that, although `squeeze()` and others depend on it.
    """
    tensors = {
        names[node.name]: node.meta["val"]
        for node in program.graph.find_nodes(op="placeholder")
        if node.name in names and torch.is_tensor(node.meta.get("val"))
    }
    symbolic = [s.node for x in tensors.values() for s in x.shape if isinstance(s, torch.SymInt)]
    if not symbolic:
        return {}
    shapes = {
        name: [s.node.expr if isinstance(s, torch.SymInt) else sympy.Integer(s) for s in x.shape]
        for name, x in tensors.items()
    }
    space, environment = _Space(shapes, limits, _example(symbolic)), symbolic[0].shape_env
    recorded = [*environment.guards, *environment.deferred_runtime_asserts.get(None, ())]
    conditions = dict.fromkeys(environment.replace(each.expr) for each in recorded)
    kept = [c for c in conditions if c.free_symbols and c.free_symbols <= space.example.keys()]
    found: dict[str | None, list[Shapes]] = {}
    for condition in kept:
        # Where the others hold, the module is likelier to run.
        broken = sorted(space.breaking(condition), key=lambda at: sum(_breaks(c, at) for c in kept))
        if broken:
            found[space.spelled(condition)] = [space.shapes_at(at) for at in broken[:_PER_CONDITION]]
    return {**found, None: [space.shapes_at(at) for at in space.smallest()]}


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
    limits: Mapping[str, ShapeRange]
    example: _Choice

    def shapes_at(self, choice: _Choice) -> Shapes:
        return {name: tuple(int(s.xreplace(choice)) for s in sizes) for name, sizes in self.shapes.items()}

    def spelled(self, condition: Any) -> str:
        axes = [(name, *axis) for name, sizes in self.shapes.items() for axis in enumerate(sizes)]
        words = {s: sympy.Symbol(f"{n}.shape[{a}]", integer=True) for n, a, s in axes[::-1] if s.is_Symbol}
        with sympy.evaluate(False):
            return str(PythonPrinter().doprint(condition.xreplace(words)))

    def smallest(self) -> list[_Choice]:
        start = self._start()
        changed = [{**start, symbol: self._ends(symbol)[0]} for symbol in start]
        return [at for at in changed if at != self.example and self._is_allowed(at)]

    def breaking(self, condition: Any) -> list[_Choice]:
        """The few that are nearest to the example: at the smallest sizes, two branches often agree."""
        found: list[_Choice] = []
        for choice in sorted(self._near(condition), key=self._distance):
            if choice not in found and _breaks(condition, choice) and self._is_allowed(choice):
                found.append(choice)
            if len(found) == 4 * _PER_CONDITION:
                break
        return found

    def _distance(self, choice: _Choice) -> int:
        return sum(abs(int(choice[symbol] - size)) for symbol, size in self.example.items())

    def _near(self, condition: Any) -> Iterator[_Choice]:
        """One size moves at a time, from the example and from both corners."""
        start, symbols = self._start(), sorted(condition.free_symbols, key=str)
        corners = [{**start, **{s: self._ends(s)[end] for s in symbols}} for end in (0, 1)]
        for base in [start, *corners][: 1 if len(symbols) == 1 else None]:
            for symbol in symbols:
                low, high = self._ends(symbol)
                marks = {low, high, 2 * start[symbol], *base.values(), *condition.atoms(sympy.Integer)}
                sizes = {*_POWERS, *(abs(int(mark)) + step for mark in marks for step in range(-2, 3))}
                yield from ({**base, symbol: sympy.Integer(n)} for n in sorted(sizes) if low <= n <= high)

    def _start(self) -> _Choice:
        return {s: min(max(size, self._ends(s)[0]), self._ends(s)[1]) for s, size in self.example.items()}

    def _ends(self, symbol: Any) -> tuple[Any, Any]:
        own = [(low, high) for size, low, high in self._bounds() if size == symbol]
        least, most = max([1, *(low for low, _ in own)]), min([MAX_SIZE, *(high for _, high in own)])
        return sympy.Integer(least), sympy.Integer(most)

    def _is_allowed(self, choice: _Choice) -> bool:
        return all(max(low, 1) <= size.xreplace(choice) <= high for size, low, high in self._bounds())

    def _bounds(self) -> Iterator[tuple[Any, int, int]]:
        for name, limit in self.limits.items():
            axes = zip(self.shapes[name], limit.min, limit.max, strict=True)
            yield from (axis for axis in axes if axis[0].free_symbols)
