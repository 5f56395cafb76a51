"""The sizes that a traced module's inputs can have: proving a condition on them, or breaking it."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import sympy
import torch
from torch import fx
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from trtscatter.ir.dims import MAX_SIZE
from trtscatter.profiles.profile import InputSizes, Shape, ShapeRange
from trtscatter.pytorch.sizes.expressions import as_node, as_python, expression
from trtscatter.pytorch.sizes.tabulation import evaluated, grid

_PER_CONDITION, _RANKED = 2, 40
_POWERS = tuple(2**exponent + step for exponent in range(4, 25, 2) for step in (0, 1))
# How many combinations of sizes are tried one by one, and how many ranges are bounded, for one condition.
_MOST_TRIED, _MOST_BOUNDED = 1 << 20, 200
_HUGE = 1 << 63

# A number for each symbol.
Choice: TypeAlias = dict[Any, Any]


def is_broken(condition: Any, choice: Choice) -> bool:
    try:
        return not condition.xreplace(choice)
    except (ZeroDivisionError, AssertionError):  # PyTorch's functions refuse a zero or negative divisor.
        return True


@dataclass(frozen=True)
class SizeSpace:
    """All the values that the symbols of a trace's dynamic sizes can take."""

    # The traced value of each input that is a tensor or a dynamic int, by its name.
    inputs: Mapping[str, Any]
    # The range of shapes of each dynamic input. For a dynamic int, the range of its values.
    limits: Mapping[str, ShapeRange]
    # Everything that the trace assumed. Sizes that break little else are preferred.
    assumed: Sequence[Any] = ()
    # The bounds of the data-dependent (unbacked) symbols.
    read: Mapping[Any, tuple[int, int]] = field(default_factory=dict)
    # The symbols for which the user's profile asks for a size of 0.
    may_be_empty: Collection[Any] = ()
    # The symbols that are held at 0, while the branch for an empty input is followed.
    emptied: Collection[Any] = ()
    _broken_counts: dict[tuple[Any, ...], int] = field(default_factory=dict, init=False)

    @cached_property
    def shapes(self) -> dict[str, list[Any]]:
        return {name: list(map(expression, sizes)) for name, sizes in self._sizes.items()}

    @cached_property
    def example(self) -> Choice:
        """The example's size for each symbol, which may occur only in a size such as `2 * n`."""
        symbolic = [s.node for sizes in self._sizes.values() for s in sizes if isinstance(s, torch.SymInt)]
        known: Choice = {}
        for size in sorted(symbolic, key=lambda size: not size.expr.is_Symbol):
            if len(unknown := size.expr.free_symbols - known.keys()) == 1:
                (symbol,) = unknown
                free = sympy.Dummy()  # The symbol's own assumptions would rule out a size of 0.
                known[symbol] = sympy.solve(size.expr.xreplace({**known, symbol: free}) - size.hint, free)[0]
        return known

    @cached_property
    def ends(self) -> dict[Any, tuple[int, int]]:
        """The smallest and largest value at which each symbol is tried.

        An axis is never tried at 0, unless that is asked for. A dynamic int may be 0 or negative.
        """
        ends = {symbol: self._admitted.get(symbol, (-MAX_SIZE, MAX_SIZE)) for symbol in self.example}
        for symbol in self._of_axes:
            low, high = ends[symbol]
            ends[symbol] = max(low, int(symbol not in self.may_be_empty)), high
        return ends | dict.fromkeys(self.emptied, (0, 0))

    def bounds(self, size: Any) -> tuple[int, int]:
        """Return the bounds of a traced integer over all input sizes that the exported file admits."""
        exact = expression(size)
        ranges = {s: self._admitted.get(s, (-MAX_SIZE, MAX_SIZE)) for s in exact.free_symbols}
        found = interval_of(exact, ranges)
        if found is None or found.is_bool:
            return -_HUGE, _HUGE
        return int(max(found.lower, -_HUGE)), int(min(found.upper, _HUGE))

    def holds(self, condition: Any) -> bool:
        """Return whether the condition is proved for all sizes, by interval arithmetic or by enumeration."""
        symbols = sorted(condition.free_symbols, key=str)
        if not symbols or not all(symbol.is_integer for symbol in symbols):
            return not symbols and bool(condition)
        known = {**self.read, **self.ends}
        boxes = [{symbol: known.get(symbol, (-_HUGE, _HUGE)) for symbol in symbols}]
        # Most conditions that do not hold break at an end, which saves bisecting all the way to it.
        ends = ({symbol: sympy.Integer(pair[at]) for symbol, pair in boxes[0].items()} for at in (0, 1))
        is_polynomial = condition.is_Relational and all(side.is_polynomial() for side in condition.args)
        if is_polynomial and any(is_broken(condition, each) for each in ends):
            return False
        for _ in range(_MOST_BOUNDED):
            box = boxes.pop()
            if (truth := interval_of(condition, box)) is None or truth.lower != sympy.true:
                if math.prod(high - low + 1 for low, high in box.values()) > _MOST_TRIED // 16:
                    boxes += _halves(box)
                elif next(self._breaking_in(condition, box), None) is not None:
                    return False
            if not boxes:
                return True
        return False

    def breaking(self, condition: Any) -> list[Choice]:
        """Return a few counterexamples to the condition, near the example's sizes.

        Those that break the fewest other assumptions come first, since the module is likelier to run there.
        """
        near = sorted({tuple(at.values()): at for at in self._near(condition)}.values(), key=self._distance)
        symbols = sorted(condition.free_symbols, key=str)
        width = int(_MOST_TRIED ** (1 / len(symbols)))
        starts = {s: max(self.ends[s][0], min(self.ends[s][1], 0) - width // 2) for s in symbols}
        lowest = {s: (low, min(self.ends[s][1], low + width)) for s, low in starts.items()}
        for tried in (near, self._breaking_in(condition, lowest)):
            found = (at for at in tried if is_broken(condition, at) and self.is_allowed(at))
            if best := sorted(itertools.islice(found, _RANKED), key=self._broken_count)[:_PER_CONDITION]:
                return best
        return []

    def least(self, symbol: Any) -> list[Choice]:
        """Return the example's sizes with this symbol at its positive minimum, if that is new and allowed."""
        at = self._moved(self._start(), symbol, max(self.ends[symbol][0], 1))
        return [at] if at != self.example and self.is_allowed(at) else []

    def sizes_at(self, choice: Choice) -> InputSizes:
        found = {name: tuple(int(s.xreplace(choice)) for s in sizes) for name, sizes in self.shapes.items()}
        return {name: s if torch.is_tensor(self.inputs[name]) else s[0] for name, s in found.items()}

    def is_broken_at(self, condition: Any, shapes: Mapping[str, Shape]) -> bool:
        """Return whether inputs of these shapes break the condition; False if they leave a symbol open."""
        pairs = [
            each
            for name in shapes.keys() & self.shapes.keys()
            for each in zip(self.shapes[name], shapes[name], strict=False)
        ]
        choice = {size: sympy.Integer(length) for size, length in pairs if size.is_Symbol}
        return condition.free_symbols <= choice.keys() and is_broken(condition, choice)

    def spelled(self, condition: Any) -> str:
        """Return the condition as Python text in the user's names, such as `x.shape[0] >= 2`."""
        if isinstance(condition, sympy.Gt):
            size, least = condition.args
            condition = sympy.Ge(size, least + 1, evaluate=False) if least.is_Integer else condition.reversed
        words = {
            size: sympy.Symbol(
                f"{name}.shape[{axis}]" if torch.is_tensor(self.inputs[name]) else name, integer=True
            )
            for name, sizes in reversed(list(self.shapes.items()))
            for axis, size in enumerate(sizes)
            if size.is_Symbol
        }
        with sympy.evaluate(False):
            return as_python(condition.xreplace(words))

    def _breaking_in(self, condition: Any, box: Mapping[Any, tuple[int, int]]) -> Iterator[Choice]:
        graph, start = fx.Graph(), self._start()
        nodes = {symbol: graph.placeholder(str(symbol)) for symbol in box}
        root = as_node(condition, graph, nodes)
        for values in grid(list(box.values())):
            truth = evaluated(root, dict(zip(nodes.values(), values, strict=True)))
            for at in np.flatnonzero(truth != 1)[: _RANKED * 4]:
                yield {**start, **{s: sympy.Integer(int(v[at])) for s, v in zip(box, values, strict=True)}}

    def _broken_count(self, choice: Choice) -> int:
        if (key := tuple(choice.values())) not in self._broken_counts:
            self._broken_counts[key] = sum(is_broken(condition, choice) for condition in self._on_inputs)
        return self._broken_counts[key]

    def _distance(self, choice: Choice) -> int:
        return sum(abs(int(choice[symbol] - size)) for symbol, size in self.example.items())

    def _near(self, condition: Any) -> Iterator[Choice]:
        """Yield candidate sizes, varying one symbol at a time from the example and from both corners."""
        start, symbols = self._start(), sorted(condition.free_symbols, key=str)
        corners = [{**start, **{s: sympy.Integer(self.ends[s][end]) for s in symbols}} for end in (0, 1)]
        for base in [start, *corners][: 1 if len(symbols) == 1 else None]:
            for symbol in symbols:
                low, high = self.ends[symbol]
                marks = {low, high, 2 * start[symbol], *base.values(), *condition.atoms(sympy.Integer)}
                for number in self._numbers(symbol):
                    marks |= {(start[symbol] // number + step) * number for step in (-1, 0, 1)}
                sizes = {*_POWERS, *(abs(int(mark)) + step for mark in marks for step in range(-2, 3))}
                sizes |= {-size for size in sizes}
                yield from (self._moved(base, symbol, n, symbols) for n in sorted(sizes) if low <= n <= high)

    def _moved(self, base: Choice, symbol: Any, size: Any, apart: Collection[Any] = ()) -> Choice:
        """Return `base` with the symbol set to `size`.

        A symbol with the same example and limits most likely means the same size, so it is set too, unless it
        is in `apart`.
        """
        alike = (self.example[symbol], self.ends[symbol])
        twins = [s for s in base if s not in apart and (self.example[s], self.ends[s]) == alike]
        return {**base, **dict.fromkeys([symbol, *twins], sympy.Integer(size))}

    def _numbers(self, symbol: Any) -> set[Any]:
        """Return the constants in the symbol's conditions, of which it may have to be a multiple."""
        own = [condition for condition in self._on_inputs if symbol in condition.free_symbols]
        return {number for condition in own for number in condition.atoms(sympy.Integer) if number > 1}

    def _start(self) -> Choice:
        nearest = {s: min(max(size, self.ends[s][0]), self.ends[s][1]) for s, size in self.example.items()}
        return {symbol: sympy.Integer(size) for symbol, size in nearest.items()}

    def is_allowed(self, choice: Choice) -> bool:
        return all(low <= size.xreplace(choice) <= high for size, low, high in self._ranges) and all(
            choice[symbol] >= low for symbol, (low, _) in self.ends.items()
        )

    @cached_property
    def _on_inputs(self) -> list[Any]:
        return [each for each in self.assumed if each.free_symbols <= self.example.keys()]

    @cached_property
    def _sizes(self) -> dict[str, list[Any]]:
        return {name: list(x.shape) if torch.is_tensor(x) else [x] for name, x in self.inputs.items()}

    @cached_property
    def _of_axes(self) -> set[Any]:
        """The symbols in the shapes of tensors. The others are dynamic ints."""
        shapes = [sizes for name, sizes in self.shapes.items() if torch.is_tensor(self.inputs[name])]
        return {symbol for sizes in shapes for size in sizes for symbol in size.free_symbols}

    @cached_property
    def _ranges(self) -> list[tuple[Any, int, int]]:
        """Each dynamic size, with its least and its largest value."""
        return [
            axis
            for name, limit in self.limits.items()
            if name in self.shapes
            for axis in zip(self.shapes[name], limit.min, limit.max, strict=True)
            if axis[0].free_symbols
        ]

    @cached_property
    def _admitted(self) -> dict[Any, tuple[int, int]]:
        """The bounds that the file states for each symbol. A dynamic int without a profile has none."""
        ends = {
            symbol: (0 if symbol in self._of_axes else -MAX_SIZE, MAX_SIZE)
            for size, _, _ in self._ranges
            for symbol in size.free_symbols
        }
        for size, low, high in self._ranges:
            if size in ends:
                ends[size] = max(low, ends[size][0]), min(high, ends[size][1])
            elif len(size.free_symbols) == 1 and size.is_polynomial() and sympy.degree(size) == 1:
                # A derived size, such as `2 * n + 1`.
                (symbol,) = size.free_symbols
                factor, offset = sympy.Poly(size, symbol).all_coeffs()
                least, most = sorted(int(end - offset) / int(factor) for end in (low, high))
                ends[symbol] = max(math.ceil(least), ends[symbol][0]), min(math.floor(most), ends[symbol][1])
        return {**self.read, **ends}


def interval_of(exact: Any, ranges: Mapping[Any, tuple[int, int]]) -> Any:
    """Return the interval of an expression, or None where PyTorch's interval arithmetic gives up."""
    try:
        return bound_sympy(exact, {symbol: ValueRanges(*ends) for symbol, ends in ranges.items()})
    except (
        AssertionError,
        ArithmeticError,
        KeyError,
        NotImplementedError,
        TypeError,
        ValueError,
        RuntimeError,
    ):
        return None


def _halves(box: Mapping[Any, tuple[int, int]]) -> list[dict[Any, tuple[int, int]]]:
    """Bisect the widest range. The lower half is last, to be popped first: small sizes break most."""
    widest = max(box, key=lambda symbol: box[symbol][1] - box[symbol][0])
    low, high = box[widest]
    middle = (low + high) // 2
    return [{**box, widest: (middle + 1, high)}, {**box, widest: (low, middle)}]
