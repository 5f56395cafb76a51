"""What decides how much sorting a scatter needs: its index may be constant, sorted, or another site's."""

from collections.abc import Hashable

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.fact import INDEX_TYPES
from trtscatter.analysis.facts import Facts
from trtscatter.analysis.sites import Site
from trtscatter.ir import dims
from trtscatter.ir.dims import Shape
from trtscatter.ir.nodes import behind, operand, operator
from trtscatter.ir.operators import RESHAPES


def constant_index(site: Site) -> np.ndarray | None:
    """Its values, of any number, with length 1 on the axes along which an Expand repeats them."""
    if site.index is None:
        return None
    source, shape = _source(site)
    array = site.facts[source].constant(dims.MAX_SIZE)
    return None if array is None or not dims.is_static(shape) else array.reshape([*map(dims.largest, shape)])


def is_sorted(site: Site) -> bool:
    """Whether it is proved, or stated, that no write has a lower index than the one before it.

    That is of the values as they are: they may start below zero, and end out of range.
    """
    order = site.facts[site.index].order
    if site.form == "nd":
        return len(site.coordinates) == 1 and order.everywhere
    return site.form == "elements" and site.axis in order.axes


def index_identity(site: Site) -> Hashable:
    """Equal for scatters that send the same writes to the same bins, whatever the width of their rows."""
    if site.index is None or site.form == "cache":
        return site
    source, shape = _source(site)
    before = 1 if site.form == "nd" else dims.product(shape[: site.axis])
    sizes = tuple(coordinate.size for coordinate in site.coordinates)
    return site.facts[source].number, before, site.writes, sizes


def unrepeated(facts: Facts, index: ir.Value) -> tuple[ir.Value, Shape]:
    """The smallest tensor that broadcasts to the index, and its shape in the rank of the index."""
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
