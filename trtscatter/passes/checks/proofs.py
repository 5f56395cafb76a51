"""Dropping the checks that the analysis proves."""

import onnx_ir as ir

from trtscatter.analysis.domains import float_bounds
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import Fact
from trtscatter.analysis.facts import Facts
from trtscatter.ir import dims
from trtscatter.ir.checks import check_nodes, discard
from trtscatter.ir.nodes import behind, operand, operator
from trtscatter.ir.operators import Trait, having
from trtscatter.passes.base import PassResult, Preserved, WorkingCopy

# For each comparison: whether its first operand is the lesser, and whether equal operands make it false.
_ORDERS = {
    "Less": (True, True),
    "LessOrEqual": (True, False),
    "Greater": (False, True),
    "GreaterOrEqual": (False, False),
}
_DEEPEST = 16


def drop_proved(copy: WorkingCopy) -> PassResult:
    checks = check_nodes(copy.model)
    proved = [check for check in checks if is_always(True, operand(check, 0), copy.analysis.facts)]
    for check in proved:
        discard(check)
    return PassResult(preserved=Preserved.TYPES if proved else Preserved.GRAPH)


def is_always(truth: bool, condition: ir.Value, facts: Facts, depth: int = 0) -> bool:
    """Return whether every element of a boolean tensor is proved to be `truth`."""
    condition = behind(condition, *having(Trait.VIEW))
    if (constant := facts[condition].constant()) is not None:
        return bool((constant == truth).all())
    if (node := condition.producer()) is None or depth > _DEEPEST:
        return False
    op_type, inputs = operator(node), list(filter(None, node.inputs))
    if op_type == "Not":
        return is_always(not truth, inputs[0], facts, depth + 1)
    if op_type in ("And", "Or"):
        quantifier = all if (op_type == "And") == truth else any
        return quantifier(is_always(truth, value, facts, depth + 1) for value in inputs)
    pair = [facts[value] for value in inputs]
    if op_type == "Equal" and truth:
        return _is_below(*pair, strictly=False) and _is_below(*pair[::-1], strictly=False)
    if op_type == "Equal":
        return _is_below(*pair, strictly=True) or _is_below(*pair[::-1], strictly=True)
    if op_type not in _ORDERS:
        return False
    is_first_lesser, is_strict = _ORDERS[op_type]
    return _is_below(*(pair if is_first_lesser == truth else pair[::-1]), strictly=is_strict == truth)


def _is_below(lesser: Fact, greater: Fact, *, strictly: bool) -> bool:
    if lesser.is_integer and greater.is_integer:
        high, low = im.only_value(lesser), im.only_value(greater)
        highs = [im.of(lesser).high, *([] if high is None else [high])]
        lows = [im.of(greater).low, *([] if low is None else [low])]
        return any(dims.at_most(high + int(strictly), low) for high in highs for low in lows)
    if lesser.dtype not in float_bounds.TYPES:
        return False
    below, above = float_bounds.of(lesser), float_bounds.of(greater)
    is_ordered = below.high < above.low if strictly else below.high <= above.low
    return is_ordered and not (below.may_be_nan or above.may_be_nan)
