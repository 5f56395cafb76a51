"""An index against the run-time shape of the tensor that it addresses.

Nothing here reads a symbolic size, so it also serves a node of unknown rank or with replaced operands.
"""

import onnx_ir as ir

from trtscatter.analysis.sites import Site
from trtscatter.emit.builder import INT64, Builder
from trtscatter.ir.nodes import operand


def index_position(site: Site) -> int:
    return 2 if site.form == "cache" else 1


def axis_sizes(b: Builder, site: Site, position: int = 0) -> ir.Value:
    """Emit the size of each addressed axis of the operand at `position`: a scalar, unless the index is ND."""
    shape = b.op("Shape", operand(site.node, position))
    if site.form != "nd":
        return b.op("Gather", shape, site.axis if site.is_outlined else site.written_axis)
    if site.is_outlined:
        return b.op("Gather", shape, b.constant([coordinate.axis for coordinate in site.coordinates]))
    first, count = b.constant([site.written_axis]), b.slice(b.op("Shape", operand(site.node, 1)), 0, -1)
    return b.op("Slice", shape, first, b.op("Add", first, count))


def typed_index(b: Builder, site: Site) -> ir.Value:
    """Return the node's current index, cast to int64 if its type is unknown."""
    index = operand(site.node, index_position(site))
    return index if b.facts[index].dtype or index.dtype else b.op("Cast", index, to=int(INT64))


def is_within_shape(b: Builder, site: Site) -> ir.Value:
    """Emit whether each value of the node's current index is in range. Not for a circular TensorScatter."""
    index, sizes = b.cast(typed_index(b, site), INT64), axis_sizes(b, site)
    if site.form == "cache":
        return b.is_between(index, -1, b.op("Add", b.op("Sub", sizes, axis_sizes(b, site, 1)), 1))
    return b.is_between(index, b.op("Sub", -1, sizes), sizes)


def zero_bad_indices(b: Builder, site: Site) -> ir.Value:
    """Give the node an index with 0 in place of each value that is out of range, and return that index."""
    index = b.op("Where", is_within_shape(b, site), typed_index(b, site), 0)
    site.node.replace_input_with(index_position(site), index)
    return index
