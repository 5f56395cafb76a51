"""Bounds on the integers that enter and leave the bodies of If and Loop."""

from collections.abc import Sequence

import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import Fact, Interval, Lookup, type_limits
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import attribute, behind, optional_operand, producer_of

_BRANCHES = {"then_branch": True, "else_branch": False}


def outside(fact: Fact, body: ir.Graph) -> Interval | None:
    """Return the fact's bounds without the symbols of `body`, which change from one run of it to the next."""
    if fact.interval is None:
        return None
    low, high = fact.interval.low, fact.interval.high
    least, most = im.static(fact.interval)
    return Interval(least if _is_local(low, body) else low, most if _is_local(high, body) else high)


def _is_local(end: Dim, body: ir.Graph) -> bool:
    return any(symbol.recipe[1].graph is body for symbol in im.roots(end))


def counter(loop: ir.Node, known: Lookup) -> Interval:
    trips = known(optional_operand(loop, 0))
    return Interval(0, (im.of(trips).high if trips.is_integer else type_limits(ir.DataType.INT64)[1]) - 1)


def holds(assumed: Interval | None, result: Fact) -> bool:
    return assumed is None or (result.interval is not None and im.within(result.interval, assumed))


def at_entry(loop: ir.Node, known: Lookup) -> Sequence[Interval | None]:
    """Return the bounds of each carried value on entry to the body, whose facts must be proved already."""
    body, before = attribute(loop, "body"), counter(loop, known)
    found = []
    for start, received, passed in zip(loop.inputs[2:], body.inputs[2:], body.outputs[1:], strict=False):
        first, dtype = known(start).interval, known(start).dtype
        bounds = im.hull([first, outside(known(passed), body)])
        if first is not None and dtype is not None and (step := _step(received, passed, known, body)):
            summed = im.simplified(im.add(first, im.multiply(before, step)))
            bounds = summed if im.fits(summed, dtype) else bounds
        found.append(bounds)
    return found


def at_exit(node: ir.Node, known: Lookup, position: int) -> Interval | None:
    """Return the bounds of the output at `position` of an If or Loop."""
    if node.op_type == "If":
        condition = known(node.inputs[0]).ints()
        names = [name for name, truth in _BRANCHES.items() if not condition or bool(condition[0]) == truth]
        bodies = [attribute(node, name) for name in names]
        return im.hull(outside(known(body.outputs[position]), body) for body in bodies)
    body = attribute(node, "body")
    last = outside(known(body.outputs[position + 1]), body)
    # A carried value comes out as it went in if the body never runs.
    return im.hull([last, *(known(start).interval for start in node.inputs[position + 2 : position + 3])])


def _step(received: ir.Value, passed: ir.Value, known: Lookup, body: ir.Graph) -> Interval | None:
    """Return the bounds of what each iteration adds to a carried value, or None if it is no running total."""
    if (add := producer_of(behind(passed, "Identity"), "Add")) is None or received not in add.inputs:
        return None
    return outside(known(add.inputs[add.inputs[0] is received]), body)
