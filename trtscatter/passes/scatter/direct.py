"""Distinct indices: gather the old values, combine, and write them back with a plain scatter."""

import onnx_ir as ir

from trtscatter.analysis.fact import type_name
from trtscatter.emit.builder import INT64
from trtscatter.ir import dims
from trtscatter.ir.nodes import ASSUMES_DISTINCT
from trtscatter.passes.scatter import guard
from trtscatter.passes.scatter.lowering import Job, Lowering
from trtscatter.passes.scatter.reductions import finished
from trtscatter.primitives.blocks import lengthened

# Types that an overwrite need not widen. TensorRT takes no int8 constant for the spare bin.
_MOVABLE = {ir.DataType.FLOAT16, ir.DataType.BOOL}


def _cost(job: Job) -> float | None:
    scatter = job.scatter
    # More writes than bins would trip TensorRT's size assertion, even if the surplus is out of range.
    is_longer = any(writes > bins for writes, bins in dims.corners(scatter.writes, scatter.bins).values())
    if is_longer and not dims.at_most(scatter.writes, 1) and not job.assumes_distinct:
        return None
    return 0 if scatter.site.is_distinct or job.assumes_distinct else None


def _widens(job: Job) -> bool:
    dtype = job.scatter.site.dtype
    is_taken = dtype in _MOVABLE and type_name(dtype) in job.builder.target.scatter_types
    return job.scatter.reduction != "none" or not is_taken


def _emit(job: Job) -> ir.Value:
    b, scatter = job.builder, job.scatter
    axis = scatter.axis
    data = lengthened(b, scatter.data, scatter.data_shape, axis, scatter.room, 0)
    keys = guard.keys(b, scatter.index, scatter.coordinate)

    if scatter.site.form == "nd":
        keys = b.cast(keys, INT64)
        result = b.op(
            "ScatterND", data, keys, finished(b, scatter, b.op("GatherND", data, keys), scatter.updates, 1)
        )
    else:
        if scatter.index_shape != scatter.updates_shape:
            keys = b.expand(keys, scatter.updates_shape)
        old = b.op("GatherElements", data, keys, axis=axis)
        result = b.op("ScatterElements", data, keys, finished(b, scatter, old, scatter.updates, 1), axis=axis)
    if not scatter.site.is_distinct and (made := result.producer()) is not None:
        made.metadata_props[ASSUMES_DISTINCT] = "1"
    return result if scatter.coordinate.is_in_range else b.slice(result, axis, 0, scatter.bins)


DIRECT = Lowering(name="direct", summary="one plain scatter", cost=_cost, emit=_emit, widens=_widens)
