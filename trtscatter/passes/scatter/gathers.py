"""A gather with its index guarded: negatives wrap, and a bad index reads zero, as in TensorRT."""

import onnx_ir as ir

from trtscatter.analysis.fact import type_name
from trtscatter.analysis.sites import Site
from trtscatter.emit.builder import Builder
from trtscatter.emit.element_types import widen, work_type
from trtscatter.ir.nodes import attribute, is_own, operand
from trtscatter.passes.base import PassResult, Preserved, WorkingCopy
from trtscatter.passes.scatter import guard


def wrap_kept_gathers(copy: WorkingCopy) -> PassResult:
    """In a repaired model, wrap each index that may be negative on a dynamic axis.

    Such an index passes its check, and TensorRT leaves open what it reads. The sites are those of the
    analysis before their lowering, which may have replaced a gather's operands or fused it away.
    """
    sites = list(filter(_may_read_undefined, copy.last_analysis.sites)) if copy.is_repaired else []
    if not sites:
        return PassResult()
    b = Builder(copy.model, copy.last_analysis.facts, copy.settings)
    for site in sites:
        b.before(site.node)
        axes, index = [coordinate.axis for coordinate in site.coordinates], operand(site.node, 1)
        sizes = b.op(
            "Gather", b.op("Shape", operand(site.node, 0)), b.constant(axes if site.form == "nd" else axes[0])
        )
        site.node.replace_input_with(1, b.from_end(index, b.cast(sizes, b.dtype(index))))
    return PassResult(preserved=Preserved.TYPES)


def _may_read_undefined(site: Site) -> bool:
    if (
        site.is_scatter
        or site.node.graph is None
        or is_own(site.node)
        or not site.is_sound
        or site.never_runs
    ):
        return False
    return any(each.may_be_negative and not isinstance(each.size, int) for each in site.coordinates)


def emit_gather(b: Builder, site: Site) -> ir.Value:
    """Emit the guarded gather, and return its result in the work type."""
    assert site.index is not None
    # Widening comes after the gather where it can: the data may be a large embedding table.
    is_taken = site.dtype.is_floating_point() and type_name(site.dtype) in b.target.gather_types
    data, rank = site.data if is_taken else widen(b, site.data), len(site.data_shape)
    if site.form == "nd":
        columns, valid = guard.checked_columns(b, site.index, site)
        index = b.op("Concat", *columns, axis=-1)
        attributes = {"batch_dims": attribute(site.node, "batch_dims", 0)}
    else:
        index, valid = guard.checked(b, site.index, site.coordinates[0])
        attributes = {"axis": site.axis}
    index = index if valid is None else b.op("Where", valid, index, 0)
    result = b.cast(b.op(site.node.op_type, data, index, **attributes), work_type(site.dtype))
    if valid is None:
        return result
    if site.form != "elements":
        points = site.index_shape[:-1] if site.form == "nd" else site.index_shape
        valid = b.reshape(valid, (*points, *[1] * (rank - site.axis - len(site.coordinates))))
    return b.op("Where", valid, result, 0)
