"""The float64 values that become integers or decide something, where TensorRT's float32 can change that.

What its coarser rounding does elsewhere depends on the inputs: `verify/narrowing.py` tries the given ones.
"""

import enum
import math
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains import float_bounds
from trtscatter.analysis.fact import Fact
from trtscatter.analysis.facts import Facts
from trtscatter.ir.dataflow import reachable
from trtscatter.ir.nodes import fed_inputs, is_own, is_read, is_used, operator
from trtscatter.ir.operators import RANKINGS, Trait, having

DOUBLE = ir.DataType.DOUBLE
# float32 holds each whole number below this, and rounds no larger one to less.
WHOLE_BELOW = 1 << 24

_KEEPING_WHOLE = frozenset(
    {"Add", "CumSum", "Einsum", "MatMul", "Mod", "Mul", "Range", "ReduceProd", "ReduceSum", "Sub", "Sum"}
)
_COPYING = having(Trait.EXACT | Trait.CAST) - _KEEPING_WHOLE
_DECIDING = (
    having(Trait.SORTS) | {"ArgMax", "ArgMin"} | (having(Trait.PREDICATE) & having(Trait.DISCONTINUOUS))
)


class _Kind(enum.IntEnum):
    # Whole numbers, which float32 holds while they are small.
    WHOLE = enum.auto()
    # Values that float32 holds, or quotients of whole numbers, which it rounds past no whole number.
    EXACT = enum.auto()
    ROUNDED = enum.auto()


@dataclass(frozen=True)
class DoubleCasts:
    # The casts to an integer of values that float32 rounds.
    rounded: list[ir.Node] = field(default_factory=list)
    # The nodes whose whole numbers reach such a cast, and are not proved to stay below `WHOLE_BELOW`.
    unbounded: list[ir.Node] = field(default_factory=list)


@dataclass(frozen=True)
class DoubleLoss:
    """What float32 in place of float64 was seen to do to the results."""

    # The name of the set of inputs.
    sample: str
    effect: str
    # The last node of the float64 computation that changed.
    node: ir.Node | None


def find_double_casts(analysis: Analysis) -> DoubleCasts:
    facts, found = analysis.facts, DoubleCasts()
    doubles = partial(_double_operands, facts)

    casts = [
        node
        for node in analysis.nodes_of(*having(Trait.CAST))
        if doubles(node) and is_read(node) and facts[node.outputs[0]].is_integer and not is_own(node)
    ]
    if not casts:
        return found
    kinds: dict[ir.Value, _Kind] = {}

    def kind(value: ir.Value) -> _Kind:
        return kinds[value] if value in kinds else _kind_of_constant(facts[value], _Kind.ROUNDED)

    nodes = analysis.nodes
    for node in nodes:
        for value in (value for value in node.outputs if facts[value].dtype == DOUBLE):
            computed = _kind_of_result(node, max(map(kind, doubles(node)), default=None), analysis)
            kinds[value] = _kind_of_constant(facts[value], computed)
    found.rounded.extend(cast for cast in casts if kind(doubles(cast)[0]) is _Kind.ROUNDED)
    starts = [doubles(cast)[0] for cast in casts if cast not in found.rounded]
    upstream = set(reachable(starts, lambda value: doubles(value.producer())))
    for node in nodes:
        is_moved = operator(node) in having(Trait.EXACT) - _KEEPING_WHOLE
        if node.outputs and node.outputs[0] in upstream and not is_moved and not is_own(node):
            low, high, _ = float_bounds.of(facts[node.outputs[0]])
            if kind(node.outputs[0]) is _Kind.WHOLE and max(-low, high) >= WHOLE_BELOW:
                found.unbounded.append(node)
    return found


@dataclass(frozen=True)
class DoubleDecision:
    """A comparison or a ranking of data that the model takes or stores as float64."""

    node: ir.Node
    # Those inputs and tables.
    sources: list[ir.Value]
    # Whether there is arithmetic on the way. Else rounding keeps the order, and can only make values equal.
    is_computed: bool
    # The one number that the data is compared with, if it is that simple.
    threshold: float | None


def find_double_decisions(analysis: Analysis) -> list[DoubleDecision]:
    """Values that were float32 or integers before are left out: they round as in any other model."""
    facts, inputs = analysis.facts, set(fed_inputs(analysis.model).values())
    doubles = partial(_double_operands, facts)

    def is_source(value: ir.Value) -> bool:
        fact = facts[value]
        is_table = fact.tensor is not None and fact.uniform is None
        return value in inputs or (is_table and _kind_of_constant(fact, _Kind.ROUNDED) is _Kind.ROUNDED)

    def before(value: ir.Value) -> list[ir.Value]:
        return doubles(value.producer()) if facts[value].tensor is None else []

    found = []
    for node in filter(_decides, filter(doubles, analysis.nodes_of(*_DECIDING))):
        upstream = list(reachable(doubles(node), before))
        if sources := list(filter(is_source, upstream)):
            steps = {operator(value.producer()) for value in upstream if before(value)}
            numbers = (facts[value].uniform for value in doubles(node))
            threshold = next((float(number) for number in numbers if number is not None), None)
            found.append(DoubleDecision(node, sources, not steps <= set(_COPYING), threshold))
    return found


def find_double_differences(analysis: Analysis) -> dict[ir.Node, list[str]]:
    """Map each float64 difference or remainder to the float64 inputs that reach it with no arithmetic."""
    facts, inputs = analysis.facts, set(fed_inputs(analysis.model).values())
    doubles = partial(_double_operands, facts)

    def copied(value: ir.Value) -> list[ir.Value]:
        node = value.producer()
        return doubles(node) if node is not None and operator(node) in _COPYING else []

    return {
        node: [value.name or "" for value in reachable(doubles(node), copied) if value in inputs]
        for node in analysis.nodes_of("Sub", "Mod")
        if doubles(node) and not is_own(node)
    }


def _double_operands(facts: Facts, node: ir.Node | None) -> list[ir.Value]:
    return [v for v in (node.inputs if node else ()) if v is not None and facts[v].dtype == DOUBLE]


def _decides(node: ir.Node) -> bool:
    """Sorted values alone are as right as their rounding; positions, and how many differ, are not."""
    gives_values = operator(node) in RANKINGS and len(node.outputs) > 1
    return not is_own(node) and any(map(is_used, node.outputs[gives_values:]))


def _kind_of_constant(fact: Fact, otherwise: _Kind) -> _Kind:
    array = fact.constant() if fact.uniform is None else np.asarray(fact.uniform)
    if array is None:
        return otherwise
    with np.errstate(over="ignore", under="ignore"):
        if not np.array_equal(array.astype(np.float32), array, equal_nan=True):
            return _Kind.ROUNDED
    return _Kind.WHOLE if (array == np.round(array)).all() else _Kind.EXACT


def _kind_of_result(node: ir.Node, worst: _Kind | None, analysis: Analysis) -> _Kind:
    """Classify a node's float64 result. `worst` is the least exact of its float64 operands."""
    op_type, facts, site = operator(node), analysis.facts, analysis.site_at.get(node)
    if op_type in having(Trait.CAST) and node.inputs and (source := facts[node.inputs[0]].dtype) is not None:
        if source == DOUBLE and worst is not None:
            return worst
        return _Kind.EXACT if source.is_floating_point() else _Kind.WHOLE
    if worst is None or worst is _Kind.ROUNDED:
        return _Kind.ROUNDED
    reduction = site.reduction if site is not None else None
    if worst is _Kind.WHOLE and (op_type in _KEEPING_WHOLE or reduction in ("add", "mul")):
        return worst
    if op_type in ("Ceil", "Floor", "Round", "Sign"):
        return _Kind.WHOLE
    if op_type in having(Trait.EXACT) - _KEEPING_WHOLE or reduction in ("none", "max", "min"):
        return worst
    factors = node.inputs if op_type == "Mul" else node.inputs[1:] if op_type == "Div" else ()
    is_scaled = any(abs(math.frexp(facts[factor].uniform or 0)[0]) == 0.5 for factor in factors)
    return _Kind.EXACT if is_scaled or (op_type, worst) == ("Div", _Kind.WHOLE) else _Kind.ROUNDED
