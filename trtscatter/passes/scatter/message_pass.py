"""A scatter of `rows[sources] * weights` as one node of the plugin, so that the messages are never stored."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.index_traits import is_sorted
from trtscatter.analysis.producers import Factor, Producer, RowBroadcast, RowIndex, producer_of_updates
from trtscatter.emit.builder import INT32, Builder
from trtscatter.ir import dims, plugin
from trtscatter.ir.dims import Dim, Shape
from trtscatter.passes.scatter import guard
from trtscatter.passes.scatter.constant import known_index
from trtscatter.passes.scatter.lowering import Job, Lowering
from trtscatter.passes.scatter.plugin import NEEDS_LIBRARY, PLUGIN, fits_plugin, plugin_node
from trtscatter.passes.scatter.row_sources import read_factor, row_keys
from trtscatter.passes.scatter.rows import by_rows, index_of, within_span

_REDUCTIONS = ("add", "mean", "max", "min")


@dataclass(frozen=True)
class _Messages:
    rows: Factor
    weights: Factor | None
    # The leading part of a row's shape: each of its elements has a weight of its own.
    heads: Shape = ()


def _match(job: Job) -> _Messages | None:
    scatter, site = job.scatter, job.scatter.site
    fits = fits_plugin(site) and site.dtype in plugin.FLOAT_TYPES and scatter.reduction in _REDUCTIONS
    if not fits or scatter.layout.groups != 1:
        return None
    producer = producer_of_updates(site, scatter.index_shape)
    if producer is None or len(producer.factors) > 2:
        return None
    if len(producer.factors) == 2:
        # The plugin does not round the product, so it must be computed in the site's own type.
        return _weighted(producer) if producer.dtype == site.dtype else None
    # Updates that are stored anyway gain only where the plain scatter plugin would sort the index again.
    would_sort = job.builder.settings.deterministic and scatter.reduction in ("add", "mean")
    has_order = job.sharers > 1 or is_sorted(site) or known_index(job) is not None
    [rows] = producer.factors
    return _Messages(rows, None) if _looked_up(rows) or (would_sort and has_order) else None


def _weighted(producer: Producer) -> _Messages | None:
    row = (*producer.leading, *producer.trailing)
    # If both factors span a whole row, take the gathered one as the rows: fusing it saves most.
    rows, weights = sorted(producer.factors, key=lambda factor: (_row(factor) != row, not factor.path))
    varying = [axis for axis, size in enumerate(_row(weights)) if size != 1]
    heads = row[: max(varying, default=-1) + 1]
    is_stored = _row(weights) == row and not _looked_up(weights)
    stores_less = dims.product(heads) != dims.product(row) or dims.product(row) == 1 or is_stored
    return (
        _Messages(rows, weights, heads) if _row(rows) == row and (stores_less or weights.rows == 1) else None
    )


def _row(factor: Factor) -> Shape:
    return (*factor.leading, *factor.trailing)


def _emit(job: Job) -> ir.Value:
    b, messages = job.builder, _match(job)
    assert messages is not None
    dtype, layout = job.scatter.site.dtype, job.scatter.layout
    reduction, include_self = job.scatter.reduction, job.scatter.include_self
    rows = b.reshape(_table(b, messages.rows, dtype), (messages.rows.rows, layout.width))
    edges = [*_order(job), rows, _row_numbers(b, messages.rows), _weights(b, messages, layout.writes, dtype)]

    def reduce(data: ir.Value) -> ir.Value:
        inputs = [b.reshape(data, (layout.bins, layout.width)), *edges]
        return plugin_node(b, plugin.MESSAGES, inputs, reduction=reduction, include_self=include_self)[0]

    return within_span(b, job.scatter, lambda spanned: by_rows(b, spanned, reduce))


def _order(job: Job) -> list[ir.Value]:
    """Return the index in ascending order, and the permutation that sorts it."""
    b, scatter = job.builder, job.scatter
    if (known := known_index(job)) is not None:
        narrow = known[0].astype(np.int64).clip(-dims.MAX_SIZE - 1, dims.MAX_SIZE)
        return [b.constant(np.sort(narrow), INT32), b.constant(np.argsort(narrow, kind="stable"), INT32)]
    writes = scatter.layout.writes
    index = guard.for_plugin(b, b.reshape(index_of(b, scatter), (writes,)), scatter.coordinate)
    if is_sorted(scatter.site):
        return [index, b.arange(writes)]
    return list(plugin_node(b, plugin.ORDER, [b.full((scatter.bins,), 0, INT32), index], 2))


def _table(b: Builder, factor: Factor, dtype: ir.DataType) -> ir.Value:
    """Return the factor's table with its elements ordered as (rows, *leading, *trailing), in any shape."""
    table = b.cast(factor.table, dtype)
    if (leading := dims.product(factor.leading)) == 1:
        return table
    return b.op(
        "Transpose", b.reshape(table, (leading, factor.rows, dims.product(factor.trailing))), perm=[1, 0, 2]
    )


def _row_numbers(b: Builder, factor: Factor) -> ir.Value:
    """Return the table row that each write reads. The plugin wraps and checks these numbers."""
    numbers = None
    for step in reversed(factor.path):
        if isinstance(step, RowBroadcast):
            numbers = b.reshape(b.arange(factor.rows) if numbers is None else numbers, step.source)
            numbers = b.reshape(b.expand(numbers, step.target), (dims.product(step.target),))
        elif numbers is None and len(step.site.coordinates) == 1:
            numbers = guard.for_plugin(b, b.flatten(step.index), step.site.coordinates[0])
        elif numbers is None:
            numbers, _ = row_keys(b, step)
        else:
            with_bad = b.op("Concat", numbers, b.full((1,), factor.rows, b.dtype(numbers)), axis=0)
            numbers = b.op("Gather", with_bad, row_keys(b, step)[0])
    return b.arange(factor.rows) if numbers is None else numbers


def _weights(b: Builder, messages: _Messages, writes: Dim, dtype: ir.DataType) -> ir.Value:
    if (factor := messages.weights) is None:
        return b.constant([[1]], dtype)
    if _looked_up(factor):
        factor = Factor(
            read_factor(b, factor, b.arange(writes), dtype), factor.leading, writes, factor.trailing
        )
    own, count = _row(factor)[: len(messages.heads)], factor.rows
    weights = b.reshape(_table(b, factor, dtype), (count, *own))
    if own != messages.heads:
        weights = b.expand(weights, (count, *messages.heads))
    return b.reshape(weights, (count, dims.product(messages.heads)))


def _looked_up(factor: Factor) -> bool:
    """Return whether the factor's rows are gathered or repeated; one row that all writes share is not."""
    is_shared = factor.rows == 1 and not any(isinstance(step, RowIndex) for step in factor.path)
    return bool(factor.path) and not is_shared


MESSAGE_PASS = Lowering(
    name="message_pass",
    summary=f"a {plugin.MESSAGES.name} layer that also gathers and scales, {NEEDS_LIBRARY}",
    strategies=PLUGIN.strategies,
    cost=lambda job: None if _match(job) is None else -2,
    emit=_emit,
    widens=lambda _: False,
)
