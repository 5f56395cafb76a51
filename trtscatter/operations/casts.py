"""Casts that the target lacks. One between uint8 and an integer or bool goes through float32."""

from collections.abc import Iterator

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import type_name
from trtscatter.analysis.facts import Facts
from trtscatter.emit.builder import FLOAT, INT32, Builder
from trtscatter.emit.element_types import wrapped
from trtscatter.ir.nodes import is_own, operand, operator
from trtscatter.ir.operators import Trait, having
from trtscatter.options import Settings
from trtscatter.passes.base import WorkingCopy
from trtscatter.passes.replacement import Matches, Moment, Replacement
from trtscatter.rules.rule import RUN_FIX, Context, Problem, Repair, Rule

UINT8 = ir.DataType.UINT8
_QUANTISERS = frozenset({"QuantizeLinear", "DequantizeLinear"})


def cast_types(node: ir.Node, facts: Facts) -> tuple[ir.DataType, ir.DataType] | None:
    """Return a cast's source and result types, or None if it is no cast or a type is unknown.

    `facts` may be stale, since rewrites keep element types.
    """
    if operator(node) not in having(Trait.CAST) or not node.inputs or not node.outputs:
        return None
    source, result = (
        None if value is None else facts[value].dtype or value.dtype
        for value in (node.inputs[0], node.outputs[0])
    )
    return None if source is None or result is None else (source, result)


def _match(analysis: Analysis, settings: Settings) -> Matches:
    target, found = settings.target, dict[ir.Node, str | None]()
    for node in analysis.nodes_of(*having(Trait.CAST)):
        if (pair := cast_types(node, analysis.facts)) is None:
            continue
        if lacking := [name for name in map(type_name, pair) if name not in target.cast_types]:
            # If the target cannot even gather the type, the cast may go away with the scatter that it feeds.
            if is_own(node) or (
                lacking[0] in target.gather_types and not _is_quantising(node, analysis.facts)
            ):
                found[node] = f"it has no cast for {lacking[0]}"
        elif UINT8 in pair and not target.casts_uint8_freely and not any(t.is_floating_point() for t in pair):
            found[node] = None
    return found


def _is_quantising(cast: ir.Node, facts: Facts) -> bool:
    """Return whether the cast is of a constant or quantised value. TensorRT's builder drops such casts."""
    value = operand(cast, 0)
    neighbours = map(operator, [value.producer(), *cast.outputs[0].consumers()])
    return facts[value].tensor is not None or not _QUANTISERS.isdisjoint(neighbours)


def _emit(b: Builder, node: ir.Node) -> list[ir.Value]:
    value, pair = operand(node, 0), cast_types(node, b.facts)
    assert pair is not None
    source, result = pair
    # Casting a float outside [0, 256) to uint8 is undefined, so wrap first. Casts that a pass emitted already
    # have a wrapped input.
    if result == UINT8 and source.is_integer() and source != UINT8 and not is_own(node):
        interval = b.facts[value].interval
        if interval is None or not im.fits(interval, UINT8):
            value = wrapped(b, value if source.bitwidth >= 32 else b.cast(value, INT32), UINT8)
    return [b.cast(b.cast(value, FLOAT), result)]


CASTS = Replacement(
    name="cast",
    summary="a cast by way of float32",
    moment=Moment.LAST,
    match=_match,
    emit=_emit,
    reads_only_types=True,
)


def _check(context: Context) -> Iterator[Problem]:
    for node, obstacle in context.copy.matched(CASTS.match).items():
        yield problem(node, obstacle, context.copy)


def problem(node: ir.Node, obstacle: str | None, copy: WorkingCopy) -> Problem:
    source, result = map(type_name, cast_types(node, copy.last_analysis.facts) or ())
    message = f"{copy.settings.target.title} cannot cast {source} to {result}"
    if obstacle is None:
        return Problem("error", message, (), Repair.NODE, RUN_FIX, node)
    return Problem("error", message, (f"No other cast can replace it: {obstacle}.",), node=node)


RULE = Rule(
    code="TS119",
    title="refused cast",
    explanation="""
    TensorRT 8 casts uint8 only to and from float32 and float16. `trtscatter fix` goes through float32,
    which holds each uint8 exactly. It has no cast at all for int8, which it takes for a quantised
    type, so nothing that computes on int8 values can be rewritten for it.
    """,
    help="pass and return these values as int32, and export again",
    check=_check,
)
