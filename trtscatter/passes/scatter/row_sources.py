"""A scatter's updates, read in any order from the tensors that they are made of."""

import functools

import onnx_ir as ir

from trtscatter.analysis.fact import type_name
from trtscatter.analysis.producers import Factor, Producer, RowBroadcast, RowIndex, producer_of_updates
from trtscatter.emit.builder import INT32, Builder
from trtscatter.emit.element_types import work_type
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.passes.scatter import guard
from trtscatter.passes.scatter.lowering import Job
from trtscatter.passes.scatter.normal_form import Layout
from trtscatter.passes.scatter.rows import Rows
from trtscatter.primitives.segments import RowSource


def row_source(job: Job, rows: Rows) -> RowSource:
    layout, producer = rows.layout, producer_of_updates(job.scatter.site, job.scatter.index_shape)
    return fused_rows(job.builder, producer, rows.updates, layout.groups * layout.writes, layout.width)


def fused_rows(b: Builder, producer: Producer | None, value: ir.Value, length: Dim, width: Dim) -> RowSource:
    """Return `value` as `length` rows, read from its producer's factors if the target can gather those."""
    types = set() if producer is None else {type_name(b.dtype(factor.table)) for factor in producer.factors}
    if producer is not None and types <= b.target.gather_types:
        read = functools.partial(_product, b, producer)
        return RowSource(read, b.dtype(value), producer.leading, producer.trailing)
    stored = b.reshape(value, (length, width))
    return RowSource(lambda at: b.op("Gather", stored, at), b.dtype(value), (), (width,))


def by_bin(b: Builder, reduced: ir.Value, source: RowSource, layout: Layout) -> ir.Value:
    """Rearrange `reduced` from (*leading, groups * bins, *trailing) to (groups, bins, width)."""
    if (leading := dims.product(source.leading)) != 1:
        shape = (leading, layout.groups * layout.bins, dims.product(source.trailing))
        reduced = b.op("Transpose", b.reshape(reduced, shape), perm=[1, 0, 2])
    return b.reshape(reduced, (layout.groups, layout.bins, layout.width))


def _product(b: Builder, producer: Producer, at: ir.Value) -> ir.Value:
    """Multiply the factors' rows `at` in the work type, rounding after each step as the original does."""
    wide = work_type(producer.dtype)
    product, *others = (read_factor(b, factor, at, wide) for factor in producer.factors)
    for other in others:
        product = b.cast(b.cast(b.op("Mul", product, other), producer.dtype), wide)
    return product


def read_factor(b: Builder, factor: Factor, at: ir.Value, dtype: ir.DataType) -> ir.Value:
    """Read the factor's rows for the writes `at`. Each gather on its path is guarded: a bad index reads 0."""
    is_valid = None
    for step in factor.path:
        if isinstance(step, RowBroadcast):
            at = _repeated_row(b, step, at)
            continue
        keys, may_be_bad = row_keys(b, step)
        at = b.op("Gather", keys, at)
        if may_be_bad:
            is_inside = b.op("Less", at, step.site.bins)
            is_valid = is_inside if is_valid is None else b.op("And", is_valid, is_inside)
            at = b.op("Where", is_inside, at, 0)
    table = b.reshape(factor.table, (*factor.leading, factor.rows, *factor.trailing))
    values = b.cast(b.op("Gather", table, at, axis=len(factor.leading)), dtype)
    if is_valid is None:
        return values
    return b.op("Where", b.unsqueeze(is_valid, *range(-len(factor.trailing), 0)), values, 0)


def row_keys(b: Builder, step: RowIndex) -> tuple[ir.Value, bool]:
    """Return the row that each index point names, and whether any may be bad: the row past the last."""
    index, coordinate = step.index, step.site.coordinates[0]
    if len(step.site.coordinates) > 1:
        index, coordinate = guard.linear_index(b, index, step.site)
    keys = guard.keys(b, b.flatten(index), coordinate)
    return keys, not coordinate.is_in_range


def _repeated_row(b: Builder, step: RowBroadcast, at: ir.Value) -> ir.Value:
    terms = []
    for axis, size in enumerate(step.source):
        if size != 1:
            stride = dims.product(step.target[axis + 1 :])
            own = at if stride == 1 else b.op("Div", at, dims.maximum(stride, 1))
            own = own if dims.product(step.target[:axis]) == 1 else b.remainder(own, dims.maximum(size, 1))
            terms.append(b.op("Mul", own, dims.product(step.source[axis + 1 :])))
    return b.chain("Add", terms) if terms else b.op("Mul", at, b.constant(0, INT32))
