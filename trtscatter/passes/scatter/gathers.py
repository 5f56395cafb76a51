"""A gather with its index guarded: negatives wrap, and a bad index reads zero, as in TensorRT."""

import onnx_ir as ir

from trtscatter.analysis.fact import type_name
from trtscatter.analysis.sites import Site
from trtscatter.emit.builder import Builder
from trtscatter.emit.element_types import widen, work_type
from trtscatter.ir.nodes import attribute
from trtscatter.passes.scatter import guard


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
