"""Recognising a test of whether a selection is empty, in any spelling.

A value gets two intervals: one for where nothing is selected, and one for everywhere else. It is such a test
if the two are single, different truth values.
"""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import sympy
import torch
from torch import fx

from trtscatter.ir.dims import MAX_SIZE
from trtscatter.pytorch.sizes.space import interval_of
from trtscatter.pytorch.values.paths import Emptiness, operator_name
from trtscatter.pytorch.values.replay import Dependence

_Interval: TypeAlias = tuple[int, int]
_ZERO, _ONE, _POSITIVE, _NEGATIVE = (0, 0), (1, 1), (1, MAX_SIZE), (-MAX_SIZE, -1)

READS = {"item", "local_scalar_dense"}
_COPIES = {"to", "to_copy", "clone", "detach", "alias", "contiguous", "view", "reshape", "flatten", "squeeze"}
_COMPARISONS = {name: getattr(sympy, name.title()) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


@dataclass(frozen=True)
class EmptinessTest:
    emptiness: Emptiness
    # The test's outcome where something is selected.
    outcome: bool
    # The symbols that must not be negative for it to be such a test, as in `if count > 0`.
    counts: tuple[Any, ...] = ()


@dataclass(frozen=True)
class _Cases:
    emptiness: Emptiness
    if_empty: _Interval
    otherwise: tuple[_Interval, ...]


def of_tensor(node: fx.Node, dependence: Dependence) -> EmptinessTest | None:
    """Return the test that a boolean scalar makes, as `mask.any()` and `mask.sum() == 0` do."""
    cases = _cases(node, dependence)
    if (
        cases is None
        or {cases.if_empty, *cases.otherwise} != {_ZERO, _ONE}
        or cases.if_empty in cases.otherwise
    ):
        return None
    return EmptinessTest(cases.emptiness, cases.if_empty == _ZERO)


def of_condition(condition: Any, environment: Any, dependence: Dependence) -> EmptinessTest | None:
    """Return the test that a condition on symbols makes, as `len(rows) == 0` and `n + m > 0` do."""
    found = {
        s: _of_symbol(s, dependence) for s in condition.free_symbols if environment.is_unbacked_symint(s)
    }
    symbols = {symbol: cases for symbol, cases in found.items() if cases is not None}
    if not symbols or len(symbols) != len(found):
        return None
    empty = dict.fromkeys(condition.free_symbols, _POSITIVE) | {s: c.if_empty for s, c in symbols.items()}
    if (if_empty := truth_of(condition, empty)) is None:
        return None
    counts = []
    for symbol, cases in symbols.items():
        # One selection with rows must decide the test, whatever the others have.
        others = {
            s: (min(c.if_empty + c.otherwise[0]), max(c.if_empty + c.otherwise[0]))
            for s, c in symbols.items()
        }
        first, *rest = (truth_of(condition, {**empty, **others, symbol: each}) for each in cases.otherwise)
        if first in (None, if_empty):
            return None
        counts += [symbol] * (any(each != first for each in rest) or (bool(rest) and len(symbols) > 1))
    parts = [cases.emptiness for cases in symbols.values()]
    both = Emptiness(sum((p.lengths for p in parts), ()), sum((p.operands for p in parts), ()))
    return EmptinessTest(both, not if_empty, tuple(counts))


def truth_of(condition: Any, ranges: dict[Any, _Interval]) -> bool | None:
    """Return the condition's truth if it is the same over all these ranges of its symbols."""
    is_integer = all(symbol.is_integer and symbol in ranges for symbol in condition.free_symbols)
    found = interval_of(condition, ranges) if is_integer else None
    return bool(found.lower) if found is not None and found.is_bool and found.lower == found.upper else None


def _of_symbol(symbol: Any, dependence: Dependence) -> _Cases | None:
    if (maker := dependence.maker(symbol)) is None:
        return None
    if operator_name(maker) in READS:
        return _operand_cases(maker, dependence)
    return _Cases(Emptiness(lengths=(symbol,)), _ZERO, (_POSITIVE,))


def _operand_cases(node: fx.Node, dependence: Dependence) -> _Cases | None:
    """Return the cases of the node's first operand. Any integer may be a count, and so be tested for 0."""
    operand: Any = node.args[0]
    if (cases := _cases(operand, dependence)) is not None:
        return cases
    dtype = operand.meta["val"].dtype
    if dtype.is_floating_point or dtype == torch.bool:
        return None
    return _Cases(Emptiness(operands=((node.name, False),)), _ZERO, (_POSITIVE, _NEGATIVE))


def _cases(node: fx.Node, dependence: Dependence) -> _Cases | None:
    name, operand = operator_name(node), next(iter(node.args), None)
    if not isinstance(operand, fx.Node) or dependence.is_written(node):
        return None
    none_set = Emptiness(operands=((node.name, False),))
    is_mask = _is_mask(operand, dependence)
    if name == "any" or (name in ("max", "amax") and is_mask and len(node.all_input_nodes) == 1):
        return _Cases(none_set, _ZERO, (_ONE,))
    if name == "count_nonzero" or (name == "sum" and is_mask):
        return _Cases(none_set, _ZERO, (_POSITIVE,))
    if name in ("all", "is_all_true") and is_mask:
        return _Cases(Emptiness(operands=((node.name, True),)), _ONE, (_ZERO,))
    dtype = node.meta["val"].dtype
    if name in _COPIES and dtype != torch.bool:
        return _cases(operand, dependence) if dtype.itemsize >= 4 else None
    if name in _COPIES:
        relation, bound = sympy.Ne, 0
    elif name == "logical_not" or (name == "bitwise_not" and dtype == torch.bool):
        relation, bound = sympy.Eq, 0
    elif name in _COMPARISONS and isinstance(other := node.args[1], int | float) and other in (0, 1):
        relation, bound = _COMPARISONS[name], int(other)
    else:
        return None
    return _compared(_operand_cases(node, dependence), relation, bound)


def _compared(cases: _Cases | None, relation: Any, bound: int) -> _Cases | None:
    if cases is None:
        return None
    n = sympy.Symbol("n", integer=True)
    truths = [truth_of(relation(n, bound), {n: each}) for each in (cases.if_empty, *cases.otherwise)]
    if_empty, *otherwise = (_ONE if each else _ZERO for each in truths)
    if None in truths or len(set(otherwise)) > 1:
        return None
    return replace(cases, if_empty=if_empty, otherwise=(otherwise[0],))


def _is_mask(node: fx.Node, dependence: Dependence) -> bool:
    """Return whether every element of the tensor is 0 or 1."""
    if getattr(node.meta.get("val"), "dtype", None) == torch.bool:
        return True
    operand: Any = next(iter(node.args), None)
    return (
        operator_name(node) in _COPIES and not dependence.is_written(node) and _is_mask(operand, dependence)
    )
