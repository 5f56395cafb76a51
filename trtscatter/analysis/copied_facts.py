"""Carry analysis results over to a cloned graph without inferring them again."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from trtscatter.analysis.domains.elements import as_objects
from trtscatter.analysis.fact import Fact, Interval
from trtscatter.analysis.facts import Facts
from trtscatter.ir.dims import Expr, Symbol


class CopiedFacts(Facts):
    """The facts of a clone. Symbols refer to tensors, so each fact is remapped when it is first read."""

    def __init__(self, source: Facts, model: ir.Model, copies: Mapping[ir.Value, ir.Value]) -> None:
        self.profile, self.precision = source.profile, source.precision
        self._model, self._at_corners = model, {}
        self._source, self._copies = source, copies
        self._originals = {copy: value for value, copy in copies.items()}
        self._facts = {}
        self._sizes: dict[int, Expr] = {}
        self._symbols: dict[int, Symbol] = {}
        # By the id of a source's fact, which tensors may share: its copy, and itself to keep the id valid.
        self._shared: dict[int, tuple[Fact, Fact]] = {}

    def __getitem__(self, value: ir.Value | None) -> Fact:
        if (fact := self._facts.get(value)) is not None:  # type: ignore[arg-type]
            return fact
        if value is None or value not in self._originals:
            return Fact()
        source = self._source[self._originals[value]]
        if id(source) not in self._shared:
            self._shared[id(source)] = self._fact(source), source
        fact = self._facts[value] = self._shared[id(source)][0]
        return fact

    def _fact(self, fact: Fact) -> Fact:
        moved, interval, elements = self._moved, fact.interval, fact.elements
        if elements is not None:
            elements = as_objects(list(map(moved, elements.flat))).reshape(elements.shape)
        return replace(
            fact,
            shape=fact.shape and tuple(map(moved, fact.shape)),
            elements=elements,
            interval=interval and Interval(moved(interval.low), moved(interval.high)),
            attained=tuple(map(moved, fact.attained)),
        )

    def _moved(self, part: Any) -> Any:
        if not isinstance(part, Expr):
            return self._copies[part] if isinstance(part, ir.Value) else part
        # Cache by identity, since equal sizes may differ in their bounds. `_source` keeps the ids valid.
        if id(part) not in self._sizes:
            self._sizes[id(part)] = Expr(
                {
                    frozenset((self._symbol(symbol), power) for symbol, power in monomial): factor
                    for monomial, factor in part.terms.items()
                }
            )
        return self._sizes[id(part)]

    def _symbol(self, symbol: Symbol) -> Symbol:
        if id(symbol) not in self._symbols:
            kind, first, second = symbol.recipe
            self._symbols[id(symbol)] = replace(
                symbol, recipe=(kind, self._moved(first), self._moved(second))
            )
        return self._symbols[id(symbol)]
