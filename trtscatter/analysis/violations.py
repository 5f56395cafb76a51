"""Indices that are out of range whatever values the inputs have."""

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.facts import Facts, taken_branch
from trtscatter.analysis.sites import Coordinate, Site
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import behind, operator, optional_operand
from trtscatter.profiles.signature import PROFILE_CORNERS


@dataclass(frozen=True)
class IndexViolation:
    coordinate: Coordinate
    # One bad value; None if all values are bad.
    value: Dim | None
    # The corners of the profile at which the value is bad. Empty if it is bad at all shapes.
    corners: tuple[str, ...] = ()


def violation(site: Site) -> IndexViolation | None:
    """Return a proof that the site's index goes out of range, or None.

    An interval that is only partly out of range proves nothing: a bad value must be attained.
    """
    count = dims.product(site.updates_shape if site.form == "cache" else site.index_shape)
    if site.is_in_range or dims.at_most(count, 0) or site.never_runs:
        return None
    found = []
    for coordinate in site.coordinates:
        interval = coordinate.interval
        if interval is not None and _is_outside(interval.low, interval.high, coordinate):
            return IndexViolation(coordinate, interval.low if interval.low == interval.high else None)
        for value, runs in _attained(site, coordinate):
            if _is_outside(value, value, coordinate):
                return IndexViolation(coordinate, value)
            if runs is not None and (corners := _bad_corners(value, coordinate, count * runs)):
                found.append(IndexViolation(coordinate, value, corners))
    return max(found, key=lambda each: each.corners != (PROFILE_CORNERS["min"],), default=None)


def _is_outside(low: Dim, high: Dim, coordinate: Coordinate) -> bool:
    return dims.at_most(coordinate.size, low) or dims.at_most(high + 1, coordinate.lowest)


def _bad_corners(value: Dim, coordinate: Coordinate, count: Dim) -> tuple[str, ...]:
    wanted = (value, coordinate.lowest, coordinate.size, count)
    # The corners of an inner tensor's size come from its declaration, which may be stale.
    if not im.is_made_of_input_sizes(*wanted):
        return ()
    values = {name: found for name, found in dims.corners(*wanted).items() if found[-1] > 0}
    return tuple(
        name
        for name in PROFILE_CORNERS.values()
        if name in values and not values[name][1] <= values[name][0] < values[name][2]
    )


def _attained(site: Site, coordinate: Coordinate) -> Iterator[tuple[Dim, Dim | None]]:
    """Yield each attained value with how often the site runs, or with None if it may not run.

    The values on a loop's last trip are included.
    """
    values = list(coordinate.attained)
    runs: Dim | None = 1
    for outer, body in site.enclosing:
        if operator(outer) == "If" and taken_branch(outer, site.facts[outer.inputs[0]]) is body:
            continue
        if runs is None or (trips := _trips(outer, body, site.facts)) is None:
            runs = None
            continue
        runs = runs * trips
        counter = im.only_value(site.facts[body.inputs[0]])
        values += [last for value in values if (last := _at_trip(value, counter, trips - 1)) != value]
    return ((value, runs) for value in values)


def _trips(loop: ir.Node, body: ir.Graph, facts: Facts) -> Dim | None:
    """Return a Loop's trip count, or None if it is unknown or a condition may end the loop early."""
    if operator(loop) != "Loop":
        return None
    start, goes_on = optional_operand(loop, 1), behind(body.outputs[0], "Identity")
    is_endless = goes_on is body.inputs[1] or facts[goes_on].ints() == [1]
    if not is_endless or (start is not None and facts[start].ints() != [1]):
        return None
    return im.only_value(facts[optional_operand(loop, 0)])


def _at_trip(value: Dim, counter: Dim | None, trip: Dim) -> Dim:
    return dims.substituted(value, lambda symbol: trip if symbol.dim == counter else symbol.dim) or 0
