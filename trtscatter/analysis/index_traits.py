"""Traits of a scatter's index that save sorting: it may be constant, sorted, or shared with another site."""

from collections.abc import Hashable

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.fact import INDEX_TYPES
from trtscatter.analysis.facts import Facts
from trtscatter.analysis.sites import Site
from trtscatter.ir import dims
from trtscatter.ir.dims import Shape
from trtscatter.ir.nodes import behind, operand, operator, producer_of
from trtscatter.ir.operators import RESHAPES


def constant_index(site: Site) -> np.ndarray | None:
    """Return a constant index of any size, else None. Axes along which it is only broadcast have length 1."""
    if site.index is None:
        return None
    source, shape = _source(site)
    array = site.facts[source].constant(dims.MAX_SIZE)
    return None if array is None or not dims.is_static(shape) else array.reshape([*map(dims.largest, shape)])


def is_sorted(site: Site) -> bool:
    """Return whether the index is proved, or stated, to be non-decreasing from one write to the next.

    This is about the raw values, before wrapping: they may start below zero and end out of range.
    """
    order = site.facts[site.index].order
    if site.form == "nd":
        return len(site.coordinates) == 1 and order.everywhere
    return site.form == "elements" and site.axis in order.axes


def index_identity(site: Site) -> Hashable:
    """Return a key shared by scatters that send the same writes to the same bins, at any row width."""
    if site.index is None or site.form == "cache":
        return site
    source, shape = _source(site)
    before = 1 if site.form == "nd" else dims.product(shape[: site.axis])
    sizes = tuple(coordinate.size for coordinate in site.coordinates)
    return site.facts[source].number, before, site.writes, sizes


def index_source(site: Site) -> ir.Value:
    """Return the tensor that the index only repeats, reshapes and widens."""
    source, _ = _source(site)
    while (node := producer_of(source, "Cast")) is not None and _only_repeats(site.facts, node):
        source = behind(operand(node, 0), *RESHAPES)
    return source


def unrepeated(facts: Facts, index: ir.Value) -> tuple[ir.Value, Shape]:
    """Return the smallest tensor that broadcasts to the index, and its shape padded to the index's rank."""
    source = index
    while (node := source.producer()) is not None and _only_repeats(facts, node):
        source = operand(node, 0)
    found = facts[source].shape or ()
    return source, (1,) * (len(facts[index].shape or ()) - len(found)) + found


def _source(site: Site) -> tuple[ir.Value, Shape]:
    assert site.index is not None
    source, shape = (
        (site.index, site.index_shape) if site.form == "nd" else unrepeated(site.facts, site.index)
    )
    return behind(source, *RESHAPES), shape


def _only_repeats(facts: Facts, node: ir.Node) -> bool:
    before, after = facts[node.inputs[0] if node.inputs else None], facts[node.outputs[0]]
    if before.shape is None or after.shape is None or before.dtype not in INDEX_TYPES:
        return False
    match operator(node):
        case "Expand" | "Identity":
            return True
        case "Cast":
            return after.dtype == ir.DataType.INT64
        case "Tile":
            return all(old in (1, new) for old, new in zip(before.shape, after.shape, strict=True))
    return False
