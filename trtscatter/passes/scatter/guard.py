"""The check on index values that stands in for TensorRT's check on shapes."""

import onnx_ir as ir

from trtscatter.analysis.fact import Interval
from trtscatter.analysis.sites import Coordinate, Site
from trtscatter.emit.builder import INT32, INT64, Builder


def checked(b: Builder, index: ir.Value, coordinate: Coordinate) -> tuple[ir.Value, ir.Value | None]:
    """Return the index with negatives wrapped, and a mask of where it is in range (None if proved)."""
    size, valid = coordinate.size, None
    if not coordinate.is_in_range:
        valid = b.op("Less", index, size)
        if coordinate.may_be_negative:
            valid = b.op("And", valid, b.op("Greater", index, coordinate.lowest - 1))
    if coordinate.may_wrap:
        index = b.from_end(index, size)
    return index, valid


def keys(b: Builder, index: ir.Value, coordinate: Coordinate) -> ir.Value:
    """Return the index as int32 in [0, size], with `size` for a bad one. It is checked before narrowing."""
    index, valid = checked(b, index, coordinate)
    return b.cast(index if valid is None else b.op("Where", valid, index, coordinate.size), INT32)


def for_plugin(b: Builder, index: ir.Value, coordinate: Coordinate) -> ir.Value:
    """Move the negative values of an index that does not wrap to where the plugin drops them, in order.

    By default there is no need: such a value marks the outputs.
    """
    is_dropped = b.settings.unchecked or b.settings.report_bad_indices
    if not is_dropped or coordinate.wraps or not coordinate.may_be_negative:
        return index
    return b.op("Where", b.op("Less", index, 0), -coordinate.size - 1, index)


def checked_columns(b: Builder, index: ir.Value, site: Site) -> tuple[list[ir.Value], ir.Value | None]:
    """Apply `checked` to each coordinate of an ND index; return the columns, and where all are in range."""
    columns, all_valid = [], None
    for position, coordinate in enumerate(site.coordinates):
        column, valid = checked(b, b.slice(b.cast(index, INT64), -1, position, position + 1), coordinate)
        columns.append(column)
        if valid is not None:
            all_valid = valid if all_valid is None else b.op("And", all_valid, valid)
    return columns, all_valid


def linear_index(b: Builder, index: ir.Value, site: Site) -> tuple[ir.Value, Coordinate]:
    """Flatten ND coordinates to one row number. A point with a bad coordinate gets the row past the last."""
    columns, valid = checked_columns(b, index, site)
    linear = columns[0]
    for column, coordinate in zip(columns[1:], site.coordinates[1:], strict=True):
        linear = b.op("Add", b.op("Mul", linear, coordinate.size), column)
    bins = site.bins
    if valid is None:
        return linear, Coordinate(0, bins, Interval(0, bins - 1))
    return b.op("Where", valid, linear, bins), Coordinate(0, bins, Interval(0, bins))
