"""Few bins: compare every index with every bin, and reduce. TensorRT fuses it into one pass."""

from dataclasses import dataclass, replace

import onnx_ir as ir

from trtscatter.analysis.site_search import identity_of
from trtscatter.emit.builder import FLOAT, INT32, INT64, Builder
from trtscatter.emit.element_types import work_type
from trtscatter.ir import dims
from trtscatter.ir.dims import Shape
from trtscatter.passes.scatter.lowering import Job, Lowering
from trtscatter.passes.scatter.normal_form import Layout, Scatter
from trtscatter.passes.scatter.row_sources import by_bin, row_source
from trtscatter.passes.scatter.rows import Reduced, Rows, reduce_rows
from trtscatter.primitives.barriers import IN_BLOCKS, cheap_to_repeat
from trtscatter.primitives.blocks import blocks_in, lengthened
from trtscatter.primitives.cost import FUSED_STEP, KERNEL_LAUNCH, typical
from trtscatter.primitives.reduce import LONGEST_REDUCTION, REDUCERS, has_reducer, reduce_in_blocks
from trtscatter.primitives.segments import RowSource

# The work is updates x bins, and past 2^40 the build fails. So the bins must be few or that product small.
_FEW_BINS = 64
_SMALL_PROBLEM = 1 << 22


def _cost(job: Job) -> float | None:
    scatter = job.scatter
    updates = dims.product(scatter.updates_shape)
    if dims.largest(scatter.bins) > _FEW_BINS and not dims.at_most(updates * scatter.bins, _SMALL_PROBLEM):
        return None
    is_integer = not scatter.site.dtype.is_floating_point()
    is_counted = scatter.reduction == "none" or scatter.needs_counts
    if not has_reducer(job.builder, scatter.combiner, INT32 if is_counted else scatter.site.dtype):
        return None
    if is_integer and scatter.reduction in ("add", "mean", "mul") and not _sums_exactly(scatter):
        return None
    # onnxruntime's ReduceMax and ReduceMin are wrong for int64 values past 31 bits.
    if scatter.reduction in ("max", "min") and work_type(scatter.site.dtype) == INT64:
        return None
    layout, is_extreme = scatter.layout, scatter.reduction in ("max", "min") and not is_integer
    # The row width of each comparison: one for the values, one for their NaNs, and one for the counts.
    widths = [1] if scatter.reduction == "none" else [typical(layout.width)] * (1 + is_extreme)
    widths += [1] * (scatter.needs_counts and scatter.reduction != "none")
    kernels = len(widths) + (dims.largest(layout.writes) > LONGEST_REDUCTION)
    steps = typical(layout.groups * layout.writes) * sum(widths) * (1 + typical(scatter.bins) * FUSED_STEP)
    return kernels * KERNEL_LAUNCH + steps


def _sums_exactly(scatter: Scatter) -> bool:
    """Return whether an integer sum is proved small: onnxruntime sums in doubles, and saturates."""
    interval = scatter.site.facts[scatter.site.updates].interval
    if scatter.reduction == "mul" or interval is None:
        return False
    magnitude = max(-dims.bounds(interval.low)[0], dims.bounds(interval.high)[1])
    return magnitude * dims.largest(scatter.writes) < (
        1 << (53 if work_type(scatter.site.dtype) == INT64 else 31)
    )


@dataclass(frozen=True)
class _Blocks:
    """The writes of each group, cut into blocks that are reduced side by side."""

    layout: Layout
    # (groups, 1, blocks, writes per block); the 1 broadcasts against the bins.
    shape: Shape
    keys: ir.Value
    # Each write's position in its group. The last block's padding repeats the last write, and is dropped.
    positions: ir.Value


def _reduce(job: Job, rows: Rows) -> Reduced:
    b, scatter, layout = job.builder, job.scatter, rows.layout
    reduction = scatter.combiner
    blocks = _blocks(b, layout, rows.keys)
    plain = RowSource(lambda at: at, INT32, (), ())
    if reduction == "none":
        return _last_writes(b, rows, _per_bin(b, blocks, "max", b.op("Add", blocks.positions, 1), plain, 0))
    source = row_source(job, rows)
    firsts = b.op("Mul", b.unsqueeze(b.arange(layout.groups), 1, 2, 3), layout.writes)
    updates = source.read(b.op("Add", firsts, blocks.positions))
    dtype = b.dtype(updates)
    values = _per_bin(b, blocks, reduction, updates, source, identity_of(reduction, dtype))
    if reduction in ("max", "min") and dtype.is_floating_point():
        has_nan = _per_bin(b, blocks, "max", b.cast(b.op("IsNaN", updates), FLOAT), source, 0)
        values = b.op("Where", b.op("Greater", has_nan, 0), float("nan"), values)
    counts = _per_bin(b, blocks, "add", b.constant(1, INT32), plain, 0) if scatter.needs_counts else None
    return Reduced(values, counts)


def _blocks(b: Builder, layout: Layout, keys: ir.Value) -> _Blocks:
    most = dims.largest(layout.writes)
    size = min(max(most, 1), LONGEST_REDUCTION)
    count = blocks_in(layout.writes, size)
    keys = cheap_to_repeat(b, keys, 1, IN_BLOCKS)
    keys = lengthened(b, keys, (layout.groups, layout.writes), 1, count * size, layout.bins)
    positions = b.reshape(b.op("Min", b.arange(count * size), layout.writes - 1), (count, size))
    shape = (layout.groups, 1, count, size)
    return _Blocks(layout, shape, b.reshape(keys, shape), positions)


def _last_writes(b: Builder, rows: Rows, last: ir.Value) -> Reduced:
    """Gather each bin's last write. `last` holds its position plus 1, or 0 for an empty bin.

    `last` also stands in for the counts, since an overwrite only asks whether they are positive.
    """
    layout = rows.layout
    room = dims.maximum(layout.writes, 1)
    updates = lengthened(b, rows.updates, (layout.groups, layout.writes, layout.width), 1, room, 0)
    positions = b.expand(b.op("Max", b.op("Sub", last, 1), 0), (layout.groups, layout.bins, layout.width))
    return Reduced(b.op("GatherElements", updates, positions, axis=1), last)


def _per_bin(
    b: Builder, blocks: _Blocks, reduction: str, values: ir.Value, like: RowSource, identity: float
) -> ir.Value:
    """Reduce `values` by bin. Masking with Where, not a one-hot product, keeps a NaN in its own bin."""
    layout, axis, count = blocks.layout, len(like.leading) + 2, blocks.shape[2]
    # TensorRT stores an Equal that is a common subexpression. A distinct offset keeps each one fused.
    offset = b.ordinal((blocks.keys, reduction, values))
    keys = b.op("Add", blocks.keys, offset) if offset else blocks.keys
    is_own = b.op("Equal", keys, b.unsqueeze(b.arange(layout.bins, start=offset), 1, 2))
    is_own = b.unsqueeze(is_own, *range(4, 4 + len(like.trailing)))
    parts = b.reduce(REDUCERS[reduction], b.op("Where", is_own, values, identity), axis + 1)
    before, room = (*like.leading, layout.groups, layout.bins), dims.maximum(count, 1)
    parts = lengthened(b, parts, (*before, count, *like.trailing), axis, room, identity)
    total = reduce_in_blocks(b, parts, (*before, room, *like.trailing), axis, reduction)
    return by_bin(b, total, like, replace(layout, width=dims.product((*like.leading, *like.trailing))))


COMPARE = Lowering(
    name="compare",
    summary="compare with each bin and reduce",
    cost=_cost,
    emit=lambda job: reduce_rows(job.builder, job.scatter, lambda rows: _reduce(job, rows)),
)
