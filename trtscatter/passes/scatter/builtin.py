"""A reduction as ScatterElements, in the one form that NVIDIA's own plugin computes rightly.

That is: an int64 index in [0, size), updates that span the data off the axis, a type of 32 bits or
more, no mean, and no NaN that a maximum or minimum has to keep.
"""

import onnx_ir as ir

from trtscatter.analysis.extremes import largest_attained
from trtscatter.analysis.site_search import identity_of
from trtscatter.emit.builder import FLOAT, INT32, INT64, Builder
from trtscatter.emit.element_types import wrapped
from trtscatter.ir import dims
from trtscatter.ir.dims import Shape, with_size
from trtscatter.passes.scatter import guard
from trtscatter.passes.scatter.lowering import Job, Lowering
from trtscatter.passes.scatter.normal_form import Scatter
from trtscatter.passes.scatter.reductions import finished
from trtscatter.passes.scatter.rows import within_span
from trtscatter.primitives.blocks import lengthened
from trtscatter.primitives.cost import KERNEL_LAUNCH, typical

# The opset from which ONNX has each reduction.
_FIRST_OPSETS = {"add": 16, "mean": 16, "mul": 16, "max": 18, "min": 18}
# The cost of one update: its 8-byte index and its value, each stored and read, then an atomic read and write.
_ATOMIC = 8


def _cost(job: Job) -> float | None:
    scatter, settings = job.scatter, job.builder.settings
    if scatter.reduction == "none" or settings.target.elements_reduction != "nvidia_plugin":
        return None
    if settings.deterministic or job.builder.opset < _FIRST_OPSETS[scatter.reduction]:
        return None
    updates = dims.product(scatter.updates_shape)
    data = dims.product(with_size(scatter.data_shape, scatter.axis, scatter.bins + 1))
    # The plugin's offsets have 32 bits.
    if any((largest_attained(size, job.builder.facts) or 0) > dims.MAX_SIZE for size in (data, updates)):
        return None
    if settings.strategy == "builtin":
        return -1
    scatters = 1 + scatter.needs_counts + _loses_nan(scatter)
    return scatters * (4 * KERNEL_LAUNCH + _ATOMIC * typical(updates) + 2 * typical(data))


def _loses_nan(scatter: Scatter) -> bool:
    return scatter.reduction in ("max", "min") and scatter.site.dtype.is_floating_point()


def _emit(b: Builder, scatter: Scatter) -> ir.Value:
    reduction = scatter.combiner
    if not scatter.needs_counts and not _loses_nan(scatter):
        data = lengthened(b, scatter.data, scatter.data_shape, scatter.axis, scatter.room, 0)
        total = _scatter(b, scatter, data, scatter.updates, scatter.updates_shape, scatter.reduction)
        return wrapped(b, total, scatter.site.dtype) if reduction in ("add", "mul") else total
    reduced = _per_bin(b, scatter, scatter.updates, scatter.updates_shape, reduction)
    if _loses_nan(scatter):
        is_nan = b.cast(b.op("IsNaN", scatter.updates), FLOAT)
        nans = _per_bin(b, scatter, is_nan, scatter.updates_shape, "add")
        reduced = b.op("Where", b.op("Greater", nans, 0), float("nan"), reduced)
    if not scatter.needs_counts:
        return finished(b, scatter, scatter.data, reduced, 0)
    counts = _per_bin(b, scatter, b.full(scatter.index_shape, 1, INT32), scatter.index_shape, "add")
    result = finished(b, scatter, scatter.data, reduced, counts)
    return b.op("Where", b.op("Greater", counts, 0), result, scatter.data)


def _per_bin(b: Builder, scatter: Scatter, values: ir.Value, shape: Shape, reduction: str) -> ir.Value:
    """Reduce `values`, whose shape is `shape`, into bins that start at the reduction's identity."""
    dtype, bins = b.dtype(values), with_size(shape, scatter.axis, scatter.room)
    return _scatter(b, scatter, b.full(bins, identity_of(reduction, dtype), dtype), values, shape, reduction)


def _scatter(
    b: Builder, scatter: Scatter, into: ir.Value, values: ir.Value, shape: Shape, reduction: str
) -> ir.Value:
    """Emit the guarded ScatterElements. `into` has `scatter.room` bins; the result drops the spare one."""
    keys = b.cast(guard.keys(b, scatter.index, scatter.coordinate), INT64)
    if scatter.index_shape != shape:
        keys = b.expand(keys, shape)
    result = b.op("ScatterElements", into, keys, values, axis=scatter.axis, reduction=reduction)
    return result if scatter.coordinate.is_in_range else b.slice(result, scatter.axis, 0, scatter.bins)


BUILTIN = Lowering(
    name="builtin",
    summary="a scatter in the form that NVIDIA's reduction plugin computes rightly",
    strategies=frozenset({"auto", "builtin"}),
    cost=_cost,
    emit=lambda job: within_span(job.builder, job.scatter, lambda spanned: _emit(job.builder, spanned)),
)
