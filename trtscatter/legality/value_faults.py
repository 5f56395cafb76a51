"""The conditions of `table.py` that look beyond their own node: at what reads it, or at its twins."""

from collections.abc import Iterator

import onnx_ir as ir

from trtscatter.analysis.domains import float_bounds
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.domains.folding import plain_attributes
from trtscatter.analysis.extremes import largest_attained
from trtscatter.analysis.fact import INDEX_TYPES, MAX_ELEMENTS
from trtscatter.analysis.facts import Facts
from trtscatter.ir import dims
from trtscatter.ir.dataflow import reachable
from trtscatter.ir.nodes import attribute, is_own, operand, operator, producer_of
from trtscatter.ir.operators import GATHERS, RESHAPES, SCATTERS, Trait, having
from trtscatter.legality.use import Use

# A loop takes at least one kernel launch for each step, so this many take milliseconds.
LONGEST_LOOP = 1024
_CASTS = having(Trait.CAST)
_CARRYING = having(Trait.ELEMENTWISE | Trait.MOVES | Trait.GATHER) | {"Concat", "Pad"}
# After one of these, the least integer is no longer an index that PyTorch refuses.
_TAMING = having(Trait.BITWISE) | {"Abs", "Clip", "Div", "Max", "Min", "Mod", "Mul"}


def _summed_axis(node: ir.Node, facts: Facts) -> int | None:
    axis, rank = facts[operand(node, 1)].ints(), facts[operand(node, 0)].rank
    return None if not axis else axis[0] % rank if rank else axis[0]


def long_loop(use: Use) -> str | None:
    if (axis := _summed_axis(use.node, use.analysis.facts)) is None:
        return None
    steps = largest_attained(use.shape[axis], use.analysis.facts) or 0
    return f"along {steps:,} elements: it loops over them" if steps > LONGEST_LOOP else None


def twin_number(use: Use) -> int:
    """Number the distinct ways in which CumSums sum this node's tensor, from 0, and return this node's."""
    facts, data = use.analysis.facts, operand(use.node, 0)

    def way(node: ir.Node) -> tuple[int | None, int, int]:
        return _summed_axis(node, facts), attribute(node, "exclusive", 0), attribute(node, "reverse", 0)

    sums = use.analysis.nodes_of("CumSum")
    if all(way(node) == way(use.node) for node in sums):
        return 0
    ways = dict.fromkeys(way(node) for node in sums if _is_same(operand(node, 0), data, facts))
    return list(ways).index(way(use.node))


def _is_same(first: ir.Value, second: ir.Value, facts: Facts) -> bool:
    """Return whether the two tensors are one common subexpression, which the builder would merge."""
    pending, seen = [(first, second)], set()
    while pending:
        a, b = pair = tuple(_without_copies(value, facts) for value in pending.pop())
        if a is b or pair in seen or (facts[a].number is not None and facts[a].number == facts[b].number):
            continue
        seen.add(pair)
        constants = [facts[value].constant(MAX_ELEMENTS) for value in pair]
        if facts[a].dtype != facts[b].dtype:
            return False
        if constants[0] is not None and constants[1] is not None:
            if (constants[0].shape, constants[0].tobytes()) != (constants[1].shape, constants[1].tobytes()):
                return False
            continue
        left, right = a.producer(), b.producer()
        if left is None or right is None or _form(left, a) != _form(right, b):
            return False
        pending += [(x, y) for x, y in zip(left.inputs, right.inputs, strict=True) if x and y]
    return True


def _form(node: ir.Node, result: ir.Value) -> object:
    """Return what must be equal, beside the operands, for two nodes to give one result."""
    if not operator(node) or operator(node) in having(Trait.CONTROL_FLOW | Trait.RANDOM) | {"Constant"}:
        return result
    given = [value is not None for value in node.inputs]
    return operator(node), result.index(), given, repr(sorted(plain_attributes(node).items()))


def _without_copies(value: ir.Value, facts: Facts) -> ir.Value:
    """Follow the value back through casts and reshapes that, taken together, change nothing."""
    found = earlier = value
    while (node := producer_of(earlier, "Dropout", "Expand", *_CASTS, *RESHAPES)) is not None:
        earlier = operand(node, 0)
        if facts[earlier].dtype != facts[value].dtype:
            break
        if facts[earlier].shape == facts[value].shape:
            found = earlier
    return found


def casts_nan(use: Use) -> bool:
    """Return whether a NaN from the inputs may reach this cast, whose result the model then tells from 0."""
    return _decides(use.node, use) and use.varies(0)


def drops_nan(use: Use) -> bool:
    """Return whether this Clip, Max or Min may lose a NaN on its way to such a cast."""
    facts, result = use.analysis.facts, use.node.outputs[0]
    if is_own(use.node) or not float_bounds.may_be_nan(facts[result]):
        return False

    def following(value: ir.Value) -> Iterator[ir.Value]:
        return (each for each in _carried(value) if float_bounds.may_be_nan(facts[each]))

    readers = (node for value in reachable([result], following) for node in value.consumers())
    is_cast = any(_decides(node, use) for node in readers if operator(node) in _CASTS)
    return is_cast and any(map(use.varies, range(len(use.node.inputs))))


def _carried(value: ir.Value) -> Iterator[ir.Value]:
    """Yield the tensors whose elements are moved or computed from single elements of this one."""
    for node, position in value.uses():
        if operator(node) in _CARRYING and not (position and operator(node) in GATHERS | having(Trait.MOVES)):
            yield from node.outputs


def _decides(cast: ir.Node, use: Use) -> bool:
    """Return whether the cast may get a NaN, and its integers are compared or, once tamed, used as indices.

    An index that is used as it is fails in PyTorch. A repaired model checks it, and so compares it.
    """
    facts, result = use.analysis.facts, cast.outputs[0]
    if (
        is_own(cast)
        or facts[result].dtype not in INDEX_TYPES
        or not float_bounds.may_be_nan(facts[operand(cast, 0)])
    ):
        return False
    # TensorRT computes shapes on the host.
    if result in use.analysis.shape_tensors:
        return False

    def following(state: tuple[ir.Value, bool]) -> Iterator[tuple[ir.Value, bool]]:
        value, is_tamed = state
        for each in _carried(value):
            op_type = operator(each.producer())
            is_clamp = op_type in ("Clip", "Max") and dims.at_most(0, im.of(facts[each]).low)
            # A clamp from below gives its bound for 0 and for the least integer alike.
            if facts[each].is_integer and not (is_clamp and value is result):
                yield each, is_tamed or op_type in _TAMING

    for value, is_tamed in reachable([(result, False)], following):
        for node, position in value.uses():
            is_index = (operator(node), position) == ("OneHot", 0) or (
                position == 1 and operator(node) in GATHERS | SCATTERS
            )
            if operator(node) in having(Trait.PREDICATE | Trait.SORTS) or (is_index and is_tamed):
                return True
    return False
