"""Few bins: compare every index with every bin, and reduce. TensorRT fuses it into one pass."""

import onnx_ir as ir

from trtscatter.graph import dims
from trtscatter.graph.builder import FLOAT, INT32, INT64, Builder
from trtscatter.graph.site_search import identity_of
from trtscatter.lowerings.element_types import work_type
from trtscatter.lowerings.lowering import KERNEL_LAUNCH, NATIVE, Job, Lowering, typical
from trtscatter.lowerings.normal_form import Scatter
from trtscatter.lowerings.rows import Reduced, Rows, layout_of, reduce_rows

# The work is updates x bins, and past 2^40 the build fails. Either the bins are few or all is small.
_FEW_BINS = 64
_SMALL_PROBLEM = 1 << 22
_REDUCERS = {
    "add": "ReduceSum",
    "mean": "ReduceSum",
    "mul": "ReduceProd",
    "max": "ReduceMax",
    "min": "ReduceMin",
}


def _cost(job: Job) -> float | None:
    scatter = job.scatter
    updates = dims.product(scatter.updates_shape)
    if dims.largest(scatter.bins) > _FEW_BINS and not dims.at_most(updates * scatter.bins, _SMALL_PROBLEM):
        return None
    is_integer = not scatter.site.dtype.is_floating_point()
    if not _has_reducers(job):
        return None
    if is_integer and scatter.reduction in ("add", "mean", "mul") and not _sums_exactly(scatter):
        return None
    return 3 * KERNEL_LAUNCH + typical(updates) * typical(scatter.bins)


def _has_reducers(job: Job) -> bool:
    scatter, target = job.scatter, job.settings.target
    counts = scatter.reduction in ("none", "mean") or not scatter.include_self
    if (counts or not scatter.site.dtype.is_floating_point()) and not target.has_integer_reduce:
        return False
    # A parser that does not read the `axes` input reduces over all axes. ReduceSum's is older.
    return scatter.reduction in ("add", "mean") or job.builder.opset < 18 or target.reads_reduce_axes_input


def _sums_exactly(scatter: Scatter) -> bool:
    """onnxruntime reduces integers as doubles and saturates, so the sum must be proved small."""
    interval = scatter.site.facts[scatter.site.updates].interval
    if scatter.reduction == "mul" or interval is None:
        return False
    magnitude = max(-dims.bounds(interval.low)[0], dims.bounds(interval.high)[1])
    return magnitude * dims.largest(scatter.writes) < (
        1 << (53 if work_type(scatter.site.dtype) == INT64 else 31)
    )


def _emit(job: Job) -> ir.Value:
    b, scatter = job.builder, job.scatter
    may_be_empty = not dims.at_most(1, layout_of(scatter).writes)
    return reduce_rows(b, scatter, lambda rows: _reduce(b, scatter, rows.padded(b) if may_be_empty else rows))


def _reduce(b: Builder, scatter: Scatter, rows: Rows) -> Reduced:
    reduction, dtype = scatter.reduction, b.dtype(rows.updates)
    if reduction == "none":
        return _last_writes(b, rows)
    values = _per_bin(b, rows, _REDUCERS[reduction], rows.updates, identity_of(reduction, dtype))
    if reduction in ("max", "min") and dtype.is_floating_point():
        has_nan = _per_bin(b, rows, "ReduceMax", b.cast(b.op("IsNaN", rows.updates), FLOAT), 0)
        values = b.op("Where", b.op("Greater", has_nan, 0), float("nan"), values)
    if scatter.include_self and reduction != "mean":
        return Reduced(values, None)
    return Reduced(values, _per_bin(b, rows, "ReduceSum", b.constant([[[1]]], INT32), 0))


def _last_writes(b: Builder, rows: Rows) -> Reduced:
    layout = rows.layout
    ordinals = b.reshape(b.arange(layout.writes, start=1), (1, layout.writes, 1))
    last = _per_bin(b, rows, "ReduceMax", ordinals, 0)
    positions = b.expand(b.op("Max", b.op("Sub", last, 1), 0), (layout.groups, layout.bins, layout.width))
    # `last` is no count, but it is positive in the same bins, and an overwrite asks no more.
    return Reduced(b.op("GatherElements", rows.updates, positions, axis=1), last)


def _per_bin(b: Builder, rows: Rows, reducer: str, values: ir.Value, identity: float) -> ir.Value:
    """Where, not a product with a one-hot matrix, so that a NaN stays in its own bin."""
    # TensorRT stores an Equal that it sees twice. An offset of its own keeps each one fused.
    offset = b.ordinal((rows.keys, reducer, values))
    keys = b.unsqueeze(b.op("Add", rows.keys, offset) if offset else rows.keys, 1, 3)
    bins = b.unsqueeze(b.arange(rows.layout.bins, start=offset), 0, 2, 3)
    return b.reduce(reducer, b.op("Where", b.op("Equal", keys, bins), b.unsqueeze(values, 1), identity), 2)


COMPARE = Lowering(
    name="compare",
    summary="compare with each bin and reduce",
    strategies=NATIVE,
    cost=_cost,
    emit=_emit,
)
