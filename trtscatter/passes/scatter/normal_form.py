"""Every scatter operator as one ScatterElements, so that each lowering is written once."""

from dataclasses import dataclass, replace

import onnx_ir as ir

from trtscatter.analysis.index_traits import unrepeated
from trtscatter.analysis.sites import Coordinate, Site
from trtscatter.emit.builder import INT64, Builder
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim, Shape
from trtscatter.ir.nodes import attribute
from trtscatter.passes.scatter import guard


@dataclass(frozen=True)
class Layout:
    """A scatter as `groups` independent ones, each of `writes` rows of `width` values into `bins` rows."""

    groups: Dim
    bins: Dim
    writes: Dim
    width: Dim


@dataclass(frozen=True, kw_only=True)
class Scatter:
    """A scatter in ScatterElements form: data, index and updates have the same rank.

    Off `axis` the updates may be smaller than the data. `index_shape` is `updates_shape`, with 1 on
    each axis along which one index serves a whole row.
    """

    site: Site
    data: ir.Value
    index: ir.Value
    updates: ir.Value
    data_shape: Shape
    index_shape: Shape
    updates_shape: Shape
    # The axis, its size, and the bounds of `index`.
    coordinate: Coordinate
    reduction: str
    include_self: bool

    @property
    def axis(self) -> int:
        return self.coordinate.axis

    @property
    def bins(self) -> Dim:
        return self.coordinate.size

    @property
    def room(self) -> Dim:
        """The number of bins, plus a spare last one for bad writes unless the index is proved in range."""
        return self.bins + int(not self.coordinate.is_in_range)

    @property
    def writes(self) -> Dim:
        return self.updates_shape[self.axis]

    @property
    def needs_counts(self) -> bool:
        """Whether a reduction's result depends on how many updates reach a bin."""
        return self.reduction == "mean" or not self.include_self

    @property
    def combiner(self) -> str:
        """The reduction that combines the updates: a mean is a sum until it is divided."""
        return "add" if self.reduction == "mean" else self.reduction

    @property
    def row_order(self) -> list[int]:
        """The permutation to `Layout` order: the group axes, then `axis`, then the axes of a row."""
        others = [axis for axis in range(len(self.index_shape)) if axis != self.axis]
        groups = [axis for axis in others if self.index_shape[axis] != 1]
        return [*groups, self.axis, *(axis for axis in others if axis not in groups)]

    @property
    def layout(self) -> Layout:
        sizes, at = [self.updates_shape[axis] for axis in self.row_order], self.row_order.index(self.axis)
        return Layout(dims.product(sizes[:at]), self.bins, self.writes, dims.product(sizes[at + 1 :]))

    @property
    def narrow_axes(self) -> list[int]:
        """The axes other than `axis` on which the updates may be smaller than the data."""
        pairs = enumerate(zip(self.data_shape, self.updates_shape, strict=True))
        return [axis for axis, (size, span) in pairs if axis != self.axis and size != span]


def normal_form(b: Builder, site: Site, data: ir.Value, updates: ir.Value) -> Scatter:
    """Return the site as a `Scatter`. `data` and `updates` are its operands, in the lowering's type."""
    reduction = site.reduction
    if site.dtype == ir.DataType.BOOL:
        reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
    scatter = Scatter(
        site=site,
        data=data,
        index=site.index or data,
        updates=updates,
        data_shape=site.data_shape,
        index_shape=site.index_shape,
        updates_shape=site.updates_shape,
        coordinate=site.coordinates[0],
        reduction=reduction,
        include_self=site.include_self,
    )
    return {"elements": _from_elements, "nd": _from_nd, "cache": _from_cache}[site.form](b, scatter)


def _from_elements(b: Builder, scatter: Scatter) -> Scatter:
    shape, updates = scatter.index_shape, scatter.updates
    # PyTorch reads only as much of `src` as the index covers; its exporters forget to cut it.
    for axis, (wanted, size) in enumerate(zip(shape, scatter.updates_shape, strict=True)):
        if wanted != size:
            updates = b.slice(updates, axis, 0, wanted)
    index, compact = index_before_expand(b, scatter.index, scatter.axis)
    return replace(scatter, index=index, index_shape=compact, updates=updates, updates_shape=shape)


def index_before_expand(b: Builder, index: ir.Value, axis: int) -> tuple[ir.Value, Shape]:
    """Return the smallest tensor that broadcasts to the index and is whole on `axis`, with its shape."""
    full = b.facts[index].shape or ()
    source, aligned = unrepeated(b.facts, index)
    compact = tuple(1 if size == 1 and at != axis else full[at] for at, size in enumerate(aligned))
    if compact == full != aligned:
        return index, full
    source = b.reshape(source, aligned)
    return (source if compact == aligned else b.expand(source, compact)), compact


def _from_nd(b: Builder, scatter: Scatter) -> Scatter:
    site = scatter.site
    writes, width = site.writes, dims.product(site.data_shape[len(site.coordinates) :])
    if len(site.coordinates) == 1:
        index, coordinate = b.reshape(scatter.index, (writes, 1)), site.coordinates[0]
    else:
        index, coordinate = guard.linear_index(
            b, b.reshape(scatter.index, (writes, len(site.coordinates))), site
        )
    return replace(
        scatter,
        data=b.reshape(scatter.data, (site.bins, width)),
        index=index,
        updates=b.reshape(scatter.updates, (writes, width)),
        data_shape=(site.bins, width),
        index_shape=(writes, 1),
        updates_shape=(writes, width),
        coordinate=coordinate,
    )


def _from_cache(b: Builder, scatter: Scatter) -> Scatter:
    site, axis = scatter.site, scatter.axis
    shape = tuple(site.writes if at == axis else size for at, size in enumerate(site.data_shape))
    index, batch = b.arange(site.writes, INT64), 1 if site.index is None else shape[0]
    if site.index is not None:
        index = b.op("Add", b.unsqueeze(b.cast(site.index, INT64), 1), index)
    if attribute(site.node, "mode") == "circular":
        index = b.remainder(b.op("Add", b.remainder(index, site.bins), site.bins), site.bins)
    # In a TensorScatter a negative position is bad, and does not count from the end.
    elif site.may_be_negative:
        index = b.op("Where", b.op("Less", index, 0), site.bins, index)
    index_shape = tuple(batch if at == 0 else size if at == axis else 1 for at, size in enumerate(shape))
    return replace(scatter, index=b.reshape(index, index_shape), index_shape=index_shape, updates_shape=shape)
