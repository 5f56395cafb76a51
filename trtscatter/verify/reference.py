"""The model to compare against: the original, with only what makes it invalid or wrong repaired.

The repairs use the judge's own scatter operators and share no code with the lowerings that they check.
"""

from dataclasses import replace

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.fact import HALVES
from trtscatter.analysis.flat_gathers import FlatAxis, flat_gathers
from trtscatter.analysis.site_search import identity_of
from trtscatter.analysis.sites import Site
from trtscatter.emit.builder import FLOAT, INT32, Builder
from trtscatter.ir.nodes import nodes_of, operand
from trtscatter.operations.multinomial import MULTINOMIAL, spelled_out
from trtscatter.passes.exporter.flat_indices import wrap
from trtscatter.verify.invalid_inputs import refuse_invalid_inputs, takes_invalid_inputs


def make_reference(analysis: Analysis, *, as_written: bool) -> ir.Model:
    """Turn `analysis.model` into the reference model, in place, and return it.

    With `as_written`, only work around what onnxruntime lacks or gets wrong.
    """
    if not as_written:
        unwrapped = _unwrapped_axes(analysis)
        refuse_invalid_inputs(analysis)
        wrap(Builder(analysis.model, analysis.facts), unwrapped)
    b = Builder(analysis.model, analysis.facts)
    for site in analysis.sites:
        if not as_written:
            repair_site(b, site, site.index)
        elif site.is_sound and site.is_scatter and site.written_reduction != "none":
            data, reduction = operand(site.node, 0), site.written_reduction
            literal = replace(site, data=data, reduction=reduction, include_self=True, fill=None)
            if reduction == "mean" or _work_type(literal) != site.dtype or _may_lose_nan(literal):
                b.before(site.node)
                b.replace(site.node.outputs[0], _scatter(b, literal, operand(site.node, 1), as_written=True))
    for node in () if as_written else _draws(analysis):
        b.before(node)
        b.replace(node.outputs[0], *spelled_out(b, node))
    b.finish()
    return analysis.model


def differs_from_reference(analysis: Analysis, *, as_written: bool) -> bool:
    """Return whether `make_reference` may have anything to change."""
    if any(needs_repair(site) for site in analysis.sites if site.is_sound):
        return True
    return not as_written and (
        takes_invalid_inputs(analysis) or bool(_draws(analysis) or _unwrapped_axes(analysis))
    )


def _unwrapped_axes(analysis: Analysis) -> list[FlatAxis]:
    """Return the axes of TorchScript's `x[i, j]` on which a negative index would read another row."""
    return [axis for axes in flat_gathers(analysis).values() for axis in axes if axis.lacks_wrapping]


def _draws(analysis: Analysis) -> list[ir.Node]:
    """Return the Multinomial nodes. No rewrite can share the random numbers of onnxruntime's."""
    return [n for n in nodes_of(analysis.model, MULTINOMIAL) if analysis.facts[n.inputs[0]].rank == 2]


def repair_site(b: Builder, site: Site, index: ir.Value | None) -> None:
    if site.is_sound and index is not None and needs_repair(site):
        b.before(site.node)
        b.replace(site.node.outputs[0], _scatter(b, site, index))


def _scatter(b: Builder, site: Site, index: ir.Value, *, as_written: bool = False) -> ir.Value:
    """Emit nodes that compute what PyTorch does for a ScatterElements or ScatterND site."""
    assert site.updates is not None
    dtype = _work_type(site)
    data, updates = b.cast(site.data, dtype), b.cast(site.updates, dtype)
    if _may_have_larger_updates(site) and not as_written:
        rank = len(site.index_shape)
        updates = b.op("Slice", updates, b.constant([0] * rank), b.op("Shape", index))

    def scatter(into: ir.Value, values: ir.Value, reduction: str) -> ir.Value:
        attributes: dict[str, object] = {"axis": site.axis} if site.form == "elements" else {}
        if reduction != "none":
            attributes["reduction"] = reduction
        return b.op(site.node.op_type, into, index, values, **attributes)

    def like(model: ir.Value, number: float, dtype: ir.DataType) -> ir.Value:
        return b.op("Expand", b.constant(number, dtype), b.op("Shape", model))

    if not site.include_self:
        data = scatter(data, like(updates, identity_of(site.reduction, dtype), dtype), "none")
    result = scatter(data, updates, "add" if site.reduction == "mean" else site.reduction)
    if site.reduction == "mean":
        counts = scatter(like(data, site.include_self, INT32), like(updates, 1, INT32), "add")
        result = _divided(b, result, b.cast(b.op("Max", counts, 1), dtype))
    if _may_lose_nan(site):
        nans = scatter(b.cast(b.op("IsNaN", data), INT32), b.cast(b.op("IsNaN", updates), INT32), "add")
        result = b.op("Where", b.op("Greater", nans, 0), float("nan"), result)
    return b.cast(result, site.dtype)


def needs_repair(site: Site) -> bool:
    if not site.is_scatter or site.form == "cache":
        return False
    is_too_narrow = _work_type(site) != site.dtype and site.reduction != "none"
    is_lost = site.reduction == "mean" or not site.include_self or _may_lose_nan(site)
    return is_lost or is_too_narrow or _may_have_larger_updates(site)


def _work_type(site: Site) -> ir.DataType:
    """Return the element type in which the reference computes the scatter.

    16-bit floats would round at each step, and onnxruntime has no max or min of booleans.
    """
    if site.dtype == ir.DataType.BOOL and site.reduction in ("max", "min"):
        return INT32
    return FLOAT if site.dtype in HALVES else site.dtype


def _may_have_larger_updates(site: Site) -> bool:
    return site.node.op_type == "ScatterElements" and site.index_shape != site.updates_shape


def _may_lose_nan(site: Site) -> bool:
    return site.reduction in ("max", "min") and site.dtype.is_floating_point()


def _divided(b: Builder, total: ir.Value, count: ir.Value) -> ir.Value:
    if b.dtype(total).is_floating_point():
        return b.op("Div", total, count)
    return b.op("Div", b.op("Sub", total, b.op("Mod", total, count)), count)
