"""An integer Mod as a division, a product and a difference, which stay exact above 2^24."""

from collections.abc import Iterator

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains import attained_values
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import Fact, Interval
from trtscatter.emit.builder import Builder
from trtscatter.findings import Severity
from trtscatter.ir import dims, plugin
from trtscatter.ir.dataflow import Dataflow
from trtscatter.ir.nodes import attribute, is_own, operand, optional_operand
from trtscatter.options import Settings
from trtscatter.passes.replacement import Matches, Moment, Replacement
from trtscatter.rules.rule import Context, Problem, Repair, Rule

# float32 holds each integer up to here.
EXACT_UP_TO = 1 << 24


def inexact_mods(analysis: Analysis, settings: Settings) -> list[ir.Node]:
    """Return each integer Mod whose dividend or result is not proved small enough for the target."""
    if settings.target.has_exact_mod:
        return []
    mods = analysis.nodes_of("Mod")
    return [
        node
        for node in mods
        if len(node.inputs) == 2 and None not in node.inputs and len(node.outputs) == 1
        if _may_be_large(node, *(analysis.facts[value] for value in node.inputs))
    ]


def _may_be_large(node: ir.Node, dividend: Fact, divisor: Fact) -> bool:
    if dividend.dtype is None:
        return divisor.is_integer or (divisor.dtype is None and not attribute(node, "fmod", 0))
    if not is_small(dividend):
        return dividend.is_integer
    if attribute(node, "fmod", 0) or not divisor.is_integer:
        return False
    # Where the signs differ, the result is as large as the divisor: -1 % n is n - 1.
    has_one_sign = all(dims.at_most(0, im.of(fact).low) for fact in (dividend, divisor))
    return not has_one_sign and not is_small(divisor)


def is_small(fact: Fact) -> bool:
    return fact.is_integer and im.within(im.of(fact), Interval(-EXACT_UP_TO, EXACT_UP_TO))


def _match(analysis: Analysis, settings: Settings) -> Matches:
    """Match the inexact Mods. One that only computes a shape counts if the profile makes it too large."""
    if not (mods := inexact_mods(analysis, settings)):
        return {}
    indices = [site.index for site in analysis.sites]
    indices += [optional_operand(node, 0) for node in analysis.nodes_of("OneHot")]
    indices += [index for n in plugin.plugin_nodes(analysis.model) for index, _, _ in plugin.index_uses(n)]
    deciding = Dataflow(analysis.model).upstream(indices)
    unknown = "the type of its first input is unknown; declare it in the model's value_info"
    return {
        node: unknown if analysis.facts[node.inputs[0]].dtype is None else None
        for node in mods
        if settings.harden
        or is_own(node)
        or node.outputs[0] in deciding
        or node.outputs[0] not in analysis.shape_tensors
        or abs(_largest_operand(node, analysis)[1]) > EXACT_UP_TO
    }


def _largest_operand(node: ir.Node, analysis: Analysis) -> tuple[ir.Value, int]:
    """Return the operand that may be too large, and the furthest value from 0 that it is known to take."""
    large = operand(node, int(is_small(analysis.facts[node.inputs[0]])))
    ends = attained_values.of(analysis.facts[large])
    return large, max((value for end in ends for (value,) in dims.corners(end).values()), key=abs, default=0)


def _emit(b: Builder, node: ir.Node) -> list[ir.Value]:
    dividend, divisor = operand(node, 0), operand(node, 1)
    rest = b.remainder(dividend, divisor)
    top, bottom = im.of(b.facts[dividend]), b.facts[divisor].interval or im.of(Fact(b.dtype(dividend)))
    is_positive, is_negative = dims.at_most(0, bottom.low), dims.at_most(bottom.high, 0)
    if attribute(node, "fmod", 0) or (is_positive and dims.at_most(0, top.low)):
        return [rest]
    # Without `fmod` the result has the divisor's sign.
    if is_positive or is_negative:
        has_other_sign = b.op("Less" if is_positive else "Greater", rest, 0)
    else:
        below = b.op("And", b.op("Less", rest, 0), b.op("Greater", divisor, 0))
        has_other_sign = b.op("Or", below, b.op("And", b.op("Greater", rest, 0), b.op("Less", divisor, 0)))
    return [b.op("Where", has_other_sign, b.op("Add", rest, divisor), rest)]


REMAINDERS = Replacement(
    name="remainder",
    summary="a remainder by integer division",
    moment=Moment.AFTER_PADDING,
    operators={"Mod"},
    match=_match,
    emit=_emit,
)


def _check(context: Context) -> Iterator[Problem]:
    analysis, title = context.analysis, context.target.title
    for node, obstacle in context.copy.matched(REMAINDERS.match).items():
        large, worst = _largest_operand(node, analysis)
        extent = f"reaches {worst}" if abs(worst) > EXACT_UP_TO else "may be larger"
        message = f"{title} computes Mod rightly only up to 2^24, and {large.name!r} {extent}"
        severity: Severity = "error" if abs(worst) > EXACT_UP_TO else "warning"
        if obstacle is not None:
            yield Problem("error", message, help=f"it cannot be rewritten: {obstacle}", node=node)
        else:
            yield Problem(severity, message, (), Repair.NODE, node=node)


RULE = Rule(
    code="TS313",
    title="integer Mod above 2^24",
    explanation="""
    Standard TensorRT gives -1 for 18542495 % 32, without an error, so a hashed key reads the wrong row.
    `trtscatter fix` replaces each such Mod by an integer division, a product and a difference. It is an
    error where an operand is known to pass 2^24, and a warning where it may. Arithmetic on shapes counts
    only where the profile takes it past 2^24.
    """,
    help="`trtscatter fix` rewrites it; --val-range or a profile may prove the values small",
    check=_check,
)
