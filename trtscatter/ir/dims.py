"""Symbolic sizes: polynomials over integers that are only known at run time, and proofs about them."""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

# TensorRT indexes with 32 bits, so no axis that it scatters over is longer.
MAX_SIZE = 2**31 - 1


@dataclass(frozen=True)
class Symbol:
    """An unknown integer.

    `recipe` is its identity and says how a graph computes it: ("dim", value, axis),
    ("element", value, flat position), or ("Min" | "Max" | "Div", dim, dim).
    """

    recipe: tuple[str, Any, Any]
    name: str = field(compare=False)
    low: int = field(default=0, compare=False)
    high: int = field(default=MAX_SIZE, compare=False)
    # The value at each corner, a named set of input shapes. Evidence for findings, never a proof.
    corners: Mapping[str, int] = field(default_factory=dict, compare=False)
    depth: int = field(default=0, compare=False)

    @cached_property
    def dim(self) -> Expr:
        return Expr({frozenset({(self, 1)}): 1})


Monomial: TypeAlias = frozenset[tuple[Symbol, int]]
_ONE: Monomial = frozenset()


class Expr:
    """A polynomial in symbols. Arithmetic gives a plain int whenever no symbol is left."""

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self._hash == other._hash and self.terms == other.terms

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, Expr) and other == 0:
            return self
        return _collect([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, Expr):
            factor = int(other)
            if factor in (0, 1):
                return self if factor else 0
            return Expr({monomial: own * factor for monomial, own in self.terms.items()})
        return _collect(
            (frozenset((Counter(dict(left)) + Counter(dict(right))).items()), a * b)
            for left, a in self.terms.items()
            for right, b in _terms(other).items()
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + other * -1

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __repr__(self) -> str:
        parts = []
        for names, factor in self.ordered_terms():
            words = [symbol.name for symbol in names]
            parts.append("*".join(words if factor == 1 and words else [str(factor), *words]))
        return " + ".join(parts).replace("+ -", "- ").replace("- 1*", "- ").replace("-1*", "-")

    def ordered_terms(self) -> list[tuple[list[Symbol], int]]:
        """Return each term as (symbols repeated by their power, coefficient), in a deterministic order."""
        return self._ordered_terms

    @cached_property
    def _ordered_terms(self) -> list[tuple[list[Symbol], int]]:
        terms = [
            (sorted(Counter(dict(monomial)).elements(), key=lambda symbol: symbol.name), factor)
            for monomial, factor in self.terms.items()
        ]
        return sorted(terms, key=lambda term: (not term[0], [symbol.name for symbol in term[0]]))

    @cached_property
    def _bounds(self) -> tuple[int, int]:
        low = high = 0
        for monomial, factor in self.terms.items():
            ends = [factor]
            for symbol in (symbol for symbol, power in monomial for _ in range(power)):
                products = [end * limit for end in ends for limit in (symbol.low, symbol.high)]
                ends = [min(products), max(products)]
            low, high = low + ends[0], high + ends[-1]
        return low, high

    @cached_property
    def _is_simple(self) -> bool:
        return len(self.terms) <= 16 and all(
            sum(power for _, power in monomial) <= 8 and all(symbol.depth <= 6 for symbol, _ in monomial)
            for monomial in self.terms
        )

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset(symbol for monomial in self.terms for symbol, _ in monomial)


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]
# None stands for a size that is not known.
PartialShape: TypeAlias = Sequence[Dim | None]


def product(dims: Iterable[Dim]) -> Dim:
    return functools.reduce(operator.mul, dims, 1)


def with_size(shape: Shape, axis: int, size: Dim) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def unsqueezed(shape: Shape, axes: Sequence[int]) -> Shape:
    rank, rest = len(shape) + len(axes), list(shape)
    added = {range(rank)[axis] for axis in axes}
    return tuple(1 if axis in added else rest.pop(0) for axis in range(rank))


def is_static(shape: Iterable[Dim]) -> bool:
    return all(isinstance(dim, int) for dim in shape)


def is_simple(dim: Dim) -> bool:
    """Return whether the expression is small enough to keep. Without a limit, a deep graph blows it up."""
    return isinstance(dim, int) or dim._is_simple


def bounds(dim: Dim) -> tuple[int, int]:
    """Return a lower and an upper bound of the expression, from the bounds of its symbols."""
    return dim._bounds if isinstance(dim, Expr) else (dim, dim)


def largest(size: Dim) -> int:
    """Return an upper bound of a size. A symbolic one is clamped to [0, MAX_SIZE]."""
    return size if isinstance(size, int) else max(0, min(bounds(size)[1], MAX_SIZE))


def at_most(a: Dim, b: Dim) -> bool:
    """Whether a <= b is proved."""
    if isinstance(a, int) and isinstance(b, int):
        return a <= b
    if a is b or bounds(a)[1] <= bounds(b)[0]:
        return True
    # Against a number, the bounds have said all that plain symbols tell.
    if (isinstance(a, int) and _is_plain(b)) or (isinstance(b, int) and _is_plain(a)):
        return False
    gap = b - a
    if bounds(gap)[0] >= 0:
        return True
    if isinstance(gap, int):
        return False
    for symbol in gap.symbols:
        kind, left, right = symbol.recipe
        factor = gap.terms.get(frozenset({(symbol, 1)}), 0)
        # Replace a derived symbol by an operand that can only make the gap smaller.
        if (kind == "Min" and factor < 0) or (kind == "Max" and factor > 0):
            operands = [left, right]
        else:
            operands = [left] if kind == "Div" and factor < 0 else []
        if any(bounds(gap + (operand - symbol.dim) * factor)[0] >= 0 for operand in operands):
            return True
    return False


def _is_plain(dim: Dim) -> bool:
    return isinstance(dim, Expr) and not any(symbol.recipe[0] in DERIVED for symbol in dim.symbols)


def corners(*dims: Dim) -> dict[str, tuple[int, ...]]:
    """Evaluate the sizes at each corner (a named set of input shapes) where all of them are known.

    If all sizes are static, the result has one corner, named "".
    """
    symbols = {symbol for dim in dims if isinstance(dim, Expr) for symbol in dim.symbols}
    names = dict.fromkeys(name for symbol in symbols for name in symbol.corners) if symbols else [""]
    values = {name: tuple(at_corner(dim, name) for dim in dims) for name in names}
    return {name: found for name, found in values.items() if None not in found}  # type: ignore[misc]


def at_corner(dim: Dim, corner: str) -> int | None:
    """Evaluate the size at a corner, or return None. A symbol's corner "" is its default for all others."""
    return evaluated(dim, lambda symbol: symbol.corners.get(corner, symbol.corners.get("")))


def minimum(a: Dim, b: Dim) -> Dim:
    return a if at_most(a, b) else b if at_most(b, a) else _derived("Min", min, a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return b if at_most(a, b) else a if at_most(b, a) else _derived("Max", max, a, b)


def quotient(a: Dim, b: Dim) -> Dim | None:
    """Return a / b rounded toward zero, as ONNX divides. None if b is 0 or an operand may be negative.

    Constants and exact symbolic divisions may have any sign.
    """
    if b == 0:
        return None
    if isinstance(a, int) and isinstance(b, int):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    if (exact := _exact_quotient(a, b)) is not None:
        return exact
    if bounds(a)[0] < 0 or bounds(b)[0] < 0:
        return None
    return _derived("Div", lambda x, y: x // max(y, 1), a, b)


_Derivations: TypeAlias = Mapping[str, Callable[[Dim, Dim], Dim | None]]
DERIVED: _Derivations = {"Min": minimum, "Max": maximum, "Div": quotient}
# Division by an empty axis counts as division by 1. Good for evidence, never for an emitted node.
_AT_ANY_SIZE: _Derivations = {**DERIVED, "Div": lambda a, b: quotient(a, b or 1)}


def evaluated(dim: Dim, value_of: Callable[[Symbol], int | None]) -> int | None:
    found = substituted(dim, lambda s: None if (value := value_of(s)) is None else int(value), _AT_ANY_SIZE)
    return found if isinstance(found, int) else None


def substituted(
    dim: Dim, value_of: Callable[[Symbol], Dim | None], derived: _Derivations = DERIVED
) -> Dim | None:
    """Replace each symbol by `value_of(symbol)`. Return None if some symbol has no value.

    A Min, Max or Div symbol without a value is recomputed from its substituted operands.
    """
    if isinstance(dim, int):
        return dim
    total: Dim = 0
    for symbols, factor in dim.ordered_terms():
        term: Dim = factor
        for symbol in symbols:
            kind, *operands = symbol.recipe
            if (value := value_of(symbol)) is None and kind in derived:
                a, b = (substituted(each, value_of, derived) for each in operands)
                value = None if a is None or b is None else derived[kind](a, b)
            if value is None:
                return None
            term *= value
        total += term
    return total


def _exact_quotient(a: Dim, b: Dim) -> Dim | None:
    if a == b:
        return 1
    if len(_terms(b)) != 1:
        return None
    ((divisor, scale),) = _terms(b).items()
    terms = []
    for monomial, factor in _terms(a).items():
        powers = Counter(dict(monomial))
        if factor % scale or any(powers[symbol] < power for symbol, power in divisor):
            return None
        terms.append((frozenset((powers - Counter(dict(divisor))).items()), factor // scale))
    return _collect(terms)


def _derived(kind: str, function: Callable[[int, int], int], a: Dim, b: Dim) -> Dim:
    ends = [function(x, y) for x in bounds(a) for y in bounds(b)]
    depth = 1 + max(symbol.depth for dim in (a, b) if isinstance(dim, Expr) for symbol in dim.symbols)
    known = {name: function(*values) for name, values in corners(a, b).items()}
    # min(60, n) and min(n, 60) are one size.
    recipe = (kind, b, a) if kind != "Div" and isinstance(a, int) else (kind, a, b)
    return Symbol(recipe, f"{kind.lower()}({a}, {b})", min(ends), max(ends), known, depth).dim


def _terms(dim: Dim) -> Mapping[Monomial, int]:
    return dim.terms if isinstance(dim, Expr) else {_ONE: int(dim)}


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: dict[Monomial, int] = {}
    for monomial, factor in terms:
        sums[monomial] = sums.get(monomial, 0) + factor
    sums = {monomial: factor for monomial, factor in sums.items() if factor}
    return Expr(sums) if sums.keys() - {_ONE} else sums.get(_ONE, 0)
