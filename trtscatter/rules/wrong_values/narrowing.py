import math
from collections.abc import Iterator

import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import Interval
from trtscatter.analysis.sites import Site
from trtscatter.ir import dims
from trtscatter.ir.nodes import fed_inputs, is_own
from trtscatter.rules.rule import Context, Problem, Rule, each_sound_site, reduction_handling

_LATER = "use TensorRT 9 or later, or keep the values within 32 bits"


def _check(context: Context) -> Iterator[Problem]:
    yield from _check_sites(context)
    model, target = context.analysis.model, context.target
    values = [*fed_inputs(model).values(), *model.graph.outputs]
    names = [repr(value.name) for value in values if value.dtype == ir.DataType.INT64]
    for name, (low, high) in context.analysis.profile.value_ranges.items():
        is_narrowed = not target.has_int64 and fed_inputs(model)[name].dtype == ir.DataType.INT64
        if is_narrowed and any(math.isfinite(end) and not _fits(int(end)) for end in (low, high)):
            yield Problem(
                "error", f"{target.title} has no int64, and the range of {name!r} passes 32 bits", help=_LATER
            )
    if names and not target.has_int64:
        yield Problem(
            "warning",
            f"{target.title} has no int64, so the engine has int32 for {', '.join(names)}",
            help="bind int32 buffers to them, and keep their values within 32 bits",
        )


@each_sound_site
def _check_sites(site: Site, context: Context) -> Problem | None:
    target = context.target
    if is_own(site.node):
        return None
    if reduction_handling(site, target) != "nvidia_plugin":
        for coordinate in site.coordinates:
            if any(size > dims.MAX_SIZE for (size,) in dims.corners(coordinate.size).values()):
                message = f"{target.title} narrows the index to int32, and axis {coordinate.axis} is longer"
                return Problem("error", message, help="split that axis in two")
    if not site.is_scatter:
        return None
    if site.dtype == ir.DataType.DOUBLE:
        return Problem("warning", f"{target.title} computes this float64 {site.node.op_type} in float32")
    if site.dtype == ir.DataType.INT64 and not target.has_int64:
        message = f"{target.title} computes this int64 {site.node.op_type} in int32"
        known = [value for operand in (site.data, site.updates) for value in site.facts[operand].attained]
        if too_large := [value for value in known if isinstance(value, int) and not _fits(value)]:
            return Problem("error", f"{message}, which cannot hold {too_large[0]}", help=_LATER)
        may_grow = site.reduction in ("add", "mean", "mul")
        bounds = [site.facts[value].interval for value in (site.data, site.updates)]
        if may_grow or not all(each and im.fits(each, ir.DataType.INT32) for each in bounds):
            return Problem("warning", message)
    return None


def _fits(number: int) -> bool:
    return im.fits(Interval(number, number), ir.DataType.INT32)


RULE = Rule(
    code="TS306",
    title="narrowed to 32 bits",
    explanation="""
    TensorRT 8 computes int64 as int32, in the engine's inputs and outputs too. Later parsers still
    narrow a scatter's or gather's index, and every TensorRT computes float64 as float32. It is an error
    where an axis, a constant or a stated range is known not to fit.
    """,
    help="make sure that 32 bits are enough for these values",
    check=_check,
)
