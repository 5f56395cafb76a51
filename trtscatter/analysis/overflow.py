"""The int64 values that may not fit in a TensorRT that computes int64 in 32 bits.

Sums and products wrap, which keeps their low 32 bits right. So an overflow matters only where a node reads
the higher bits: not in a hash that is masked, and not in an element that a Where or a gather leaves out.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains import attained_values
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.extremes import largest_attained
from trtscatter.analysis.fact import Fact, Interval, type_limits
from trtscatter.analysis.facts import Facts
from trtscatter.ir import dims
from trtscatter.ir.nodes import attribute, fed_inputs, is_own, operator
from trtscatter.ir.operators import GATHERS, SCATTERS, Trait, having

INT32, INT64 = ir.DataType.INT32, ir.DataType.INT64
LEAST, MOST = type_limits(INT32)
# An integer input without a stated range is taken to reach this much in ordinary use.
_ORDINARY = 1024
# A constant from here on stands for "no limit", and the clamped one does so too.
_SENTINEL = 1 << 62

_ARITHMETIC = frozenset({"Add", "Mul", "Neg", "Sub", "Sum"})
_SELECTING = (having(Trait.MOVES) - having(Trait.EXPANDS) - {"Split"}) | GATHERS | {"Concat", "Where"}
_KEEPING_LOW_BITS = (
    _ARITHMETIC
    | _SELECTING
    | having(Trait.MOVES | Trait.BITWISE | Trait.CAST)
    | {"CumSum", "MatMul", "ReduceProd", "ReduceSum"}
)
_GROWING = having(Trait.OVERFLOWS) - {"Abs", "Neg", "Range", "Size"}
_ORDERING = frozenset({"Clip", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min"})


@dataclass(frozen=True)
class Suspect:
    """A node whose result may not fit."""

    node: ir.Node
    # Whether the result derives from a cast of floats, which saturates where arithmetic wraps.
    is_from_floats: bool
    # Whether the result must fit. Otherwise only the suspects that are computed from it must.
    must_fit: bool


@dataclass(frozen=True)
class Overflows:
    # In node order.
    suspects: dict[ir.Value, Suspect] = field(default_factory=dict)
    # The nodes that certainly make or read a value that does not fit, each with that value.
    certain: dict[ir.Node, int] = field(default_factory=dict)
    # The nodes that can overflow within the stated ranges or on small inputs, each with the value in reach.
    likely: dict[ir.Node, int] = field(default_factory=dict)


def find_overflows(analysis: Analysis) -> Overflows:
    facts = analysis.facts
    if facts.precision.integer == INT64:
        return Overflows()
    nodes = [node for node in analysis.nodes if node.outputs]
    found = Overflows(certain=dict(_clamped_constants(nodes, analysis)))
    exact = _read_in_full(nodes, facts)
    sources = {node for node in nodes if node.outputs[0] in exact and _may_grow(node, analysis)}
    if not sources:
        return found
    wide, ordinary = _in_64_bits(analysis, LEAST, MOST), _in_64_bits(analysis, 0, _ORDINARY)
    for node in nodes:
        result = node.outputs[0]
        operands = [node.inputs[at] for at in value_positions(node)] if _passes_on(node) else []
        earlier = [found.suspects[v] for v in operands if v in found.suspects and v.graph is node.graph]
        interval = wide[result].interval
        if not (node in sources or earlier) or result not in exact or (interval and im.fits(interval, INT32)):
            continue
        if node in sources and not earlier and (number := _value_outside(wide[result])) is not None:
            found.certain.setdefault(node, number)
        # A size that passes 32 bits is an error in TensorRT, and no wrong value.
        if result in analysis.shape_tensors and not earlier:
            continue
        if node in sources and (number := _value_in_reach(ordinary[result], ordinary)) is not None:
            found.likely[node] = number
        is_from_floats = operator(node) in having(Trait.CAST) or any(s.is_from_floats for s in earlier)
        must_fit = _must_fit(result, exact, facts, is_saturated=_is_saturated(result, found.suspects))
        found.suspects[result] = Suspect(node, is_from_floats, must_fit)
    return found


def value_positions(node: ir.Node) -> list[int]:
    """Return the positions of the operands that the node computes with, as against indices and axes."""
    op_type, every = operator(node), range(len(node.inputs))
    if op_type in having(Trait.BROADCASTS | Trait.MATRIX_PRODUCT) | {"Concat"}:
        return list(every[op_type == "Where" :])
    return list(every[::2] if op_type in SCATTERS else every[:1])


def _passes_on(node: ir.Node) -> bool:
    """Return whether an operand's overflow harms only the elements of the result that do not fit either."""
    return operator(node) in _ARITHMETIC | _SELECTING and not is_own(node)


def _may_grow(node: ir.Node, analysis: Analysis) -> bool:
    op_type, facts, site = operator(node), analysis.facts, analysis.site_at.get(node)
    result = facts[node.outputs[0]]
    if is_own(node) or not node.inputs or any(node.inputs[at] is None for at in value_positions(node)):
        return False
    if op_type == "BitShift":
        return attribute(node, "direction") == "LEFT" and result.dtype in (INT64, ir.DataType.UINT64)
    # The analysis keeps no bounds that may not fit.
    if result.dtype != INT64 or result.interval is not None:
        return False
    if op_type in SCATTERS:
        return site is not None and site.is_sound and site.reduction in ("add", "mean", "mul")
    source = facts[node.inputs[0]].dtype
    return op_type in _GROWING or (
        op_type in having(Trait.CAST) and bool(source and source.is_floating_point())
    )


def _in_64_bits(analysis: Analysis, low: int, high: int) -> Facts:
    """Analyse the model as it is written, with each wide integer input in [low, high] unless it is stated."""
    names = [name for name, value in fed_inputs(analysis.model).items() if value.dtype in (INT32, INT64)]
    ranges = {**dict.fromkeys(names, (low, high)), **analysis.profile.value_ranges}
    formats = replace(analysis.facts.precision, integer=INT64)
    return Facts(analysis.model, replace(analysis.profile, value_ranges=ranges), formats=formats)


def _read_in_full(nodes: list[ir.Node], facts: Facts) -> set[ir.Value]:
    """Return the tensors of which more than the low 32 bits can reach an output."""
    exact = set[ir.Value]()
    for value in (value for node in reversed(nodes) for value in node.outputs):
        if value.is_graph_output() or any(_reads_high_bits(*use, exact, facts) for use in value.uses()):
            exact.add(value)
    return exact


def _reads_high_bits(user: ir.Node, position: int, exact: set[ir.Value], facts: Facts) -> bool:
    op_type = operator(user)
    if op_type in having(Trait.MEASURES):
        return False
    if position not in value_positions(user) or (op_type in ("BitShift", "Mod") and position):
        return True
    other = facts[user.inputs[position - 1]]
    if op_type == "BitwiseAnd" and other.interval and im.within(other.interval, Interval(0, MOST)):
        return False
    if op_type == "Mod" and not attribute(user, "fmod", 0) and other.uniform is not None:
        return not (0 < other.uniform <= MOST and int(other.uniform).bit_count() == 1)
    if op_type in having(Trait.CAST):
        dtype = facts[user.outputs[0]].dtype
        return dtype is None or not dtype.is_integer() or (dtype.bitwidth > 32 and user.outputs[0] in exact)
    is_kept = op_type in _KEEPING_LOW_BITS and attribute(user, "direction") != "RIGHT"
    return not is_kept or not exact.isdisjoint(user.outputs)


def _is_saturated(value: ir.Value, suspects: dict[ir.Value, Suspect]) -> bool:
    """Return whether the value comes from a cast of floats with no arithmetic since."""
    node = value.producer()
    assert node is not None
    if operator(node) not in _SELECTING:
        return operator(node) in having(Trait.CAST)
    return all(_is_saturated(v, suspects) for v in node.inputs if v is not None and v in suspects)


def _must_fit(value: ir.Value, exact: set[ir.Value], facts: Facts, *, is_saturated: bool) -> bool:
    def is_harmless(user: ir.Node, position: int) -> bool:
        is_index = operator(user) in GATHERS | SCATTERS and position not in value_positions(user)
        # A saturated value still compares rightly, and is out of range as an index.
        if is_saturated and (is_index or operator(user) in _ORDERING):
            return True
        is_passed_on = _passes_on(user) and position in value_positions(user) and user.graph is value.graph
        return is_passed_on or not _reads_high_bits(user, position, exact, facts)

    return value.is_graph_output() or not all(is_harmless(*use) for use in value.uses())


def _clamped_constants(nodes: list[ir.Node], analysis: Analysis) -> Iterator[tuple[ir.Node, int]]:
    """Yield each node whose result changes because TensorRT's parser clamps a constant to int32."""
    facts, fills = analysis.facts, {site.fill for site in analysis.sites}
    harmless = having(Trait.MOVES | Trait.MEASURES | Trait.CAST | Trait.CONTROL_FLOW) | _ORDERING | {"Concat"}
    for node in (node for node in nodes if operator(node) and not is_own(node) and node not in fills):
        site = analysis.site_at.get(node)
        operands = (site.data, site.updates) if site is not None else node.inputs
        returned = [value for value in node.outputs if value.is_graph_output()]
        computes = operator(node) in having(Trait.OVERFLOWS) | {"Div", "Mod"}
        for value in (*(() if operator(node) in harmless else operands), *returned):
            number = _value_outside(facts[value]) if facts[value].dtype == INT64 else None
            if number is not None and (computes or abs(number) < _SENTINEL):
                yield node, number


def _value_outside(fact: Fact) -> int | None:
    """Return a value outside int32 that the tensor certainly holds or passes, or None."""
    numbers = [number for value in attained_values.of(fact) for (number,) in dims.corners(value).values()]
    if fact.interval is not None:
        low, high = im.static(fact.interval)
        numbers += [low] * (low > MOST) + [high] * (high < LEAST)
    return next((number for number in numbers if not LEAST <= number <= MOST), None)


def _value_in_reach(fact: Fact, facts: Facts) -> int | None:
    """Return an end of the tensor's bounds that lies outside int32, or None. Unlimited sizes do not count."""
    for end, sign in ((fact.interval.high, 1), (fact.interval.low, -1)) if fact.interval else ():
        if (most := largest_attained(end * sign, facts)) is not None and not LEAST <= most * sign <= MOST:
            return most * sign
    return None
