"""Metadata for the range of input shapes that a model was made for. Outside it the model may be wrong."""

import json
from collections.abc import Hashable, Iterable, Mapping

import onnx_ir as ir

from trtscatter.errors import UsageError
from trtscatter.ir.dims import MAX_SIZE
from trtscatter.ir.nodes import fed_inputs
from trtscatter.metadata import loads
from trtscatter.profiles.profile import Shape, ShapeRange, SizeRange
from trtscatter.profiles.signature import fits, size_key, static_size

# Stored in the graph's metadata: a JSON object with the min, opt and max shape of each input.
# A max of null is no limit.
METADATA_KEY = "trtscatter.shapes"


def record(model: ir.Model, shapes: Mapping[str, ShapeRange]) -> None:
    """Narrow the model's limits to these shapes. `MAX_SIZE` stands for no limit."""
    limits = _recorded(model)
    for name, given in shapes.items():
        axes = [axis if given.is_min_given else axis._replace(min=0) for axis in given.axes]
        earlier = limits[name].axes if name in limits else axes
        limits[name] = ShapeRange.of(list(map(SizeRange.narrowed, earlier, axes)))
    stored = {n: [s.min, s.opt, [m if m < MAX_SIZE else None for m in s.max]] for n, s in limits.items()}
    if stored:
        model.graph.metadata_props[METADATA_KEY] = json.dumps(stored)


def by_size(model: ir.Model) -> dict[Hashable, SizeRange]:
    """Return the recorded limits by `size_key`, so that inputs which share a dimension share its limit."""
    inputs, found = fed_inputs(model), dict[Hashable, SizeRange]()
    for name, limit in _recorded(model).items():
        for key, sizes in _axes(inputs[name], limit):
            found[key] = found.get(key, sizes).narrowed(sizes)
    return found


def within_limits(model: ir.Model, given: Mapping[str, ShapeRange]) -> Mapping[str, ShapeRange]:
    """Check the given shapes against the recorded limits, and fill in omitted inputs from those limits."""
    inputs, limits, asked = fed_inputs(model), by_size(model), dict[Hashable, SizeRange]()
    for name, shapes in given.items():
        if name in inputs and all(fits(inputs[name], shape) for shape in (shapes.min, shapes.max)):
            if made_for := _breach(inputs[name], shapes, limits):
                raise UsageError(
                    f"{made_for}, and may be wrong from {list(shapes.min)} to {list(shapes.max)}: make it "
                    "again for these shapes"
                )
            asked.update(_axes(inputs[name], shapes))
    profile = dict(given)
    for name, limit in _recorded(model).items():
        keys = [key for key, _ in _axes(inputs[name], limit)]
        axes = [asked.get(key) or _not_empty(limits[key]) for key in keys]
        if name not in given and axes and all(axis.is_limited for axis in axes):
            is_min_given = all(key not in asked and limits[key].min for key in keys)
            profile[name] = ShapeRange.of(axes, is_min_given=is_min_given)
    return profile


def require_fitting(model: ir.Model, sets: Iterable[tuple[str, Mapping[str, Shape]]]) -> None:
    """Raise `UsageError` unless each (title, shapes) set of inputs lies inside the recorded limits."""
    inputs, limits = fed_inputs(model), by_size(model)
    for title, shapes in sets if limits else ():
        for name, shape in shapes.items():
            if name in inputs and (
                made_for := _breach(inputs[name], ShapeRange(shape, shape, shape), limits)
            ):
                raise UsageError(f"{made_for}, but in {title} it is {list(shape)}")


def _breach(value: ir.Value, asked: ShapeRange, limits: Mapping[Hashable, SizeRange]) -> str | None:
    """Return a message that states the input's limits if `asked` exceeds them, else None."""
    allowed = [limits.get(key, SizeRange()) for key, _ in _axes(value, asked)]
    if all(map(SizeRange.covers, allowed, asked.axes)):
        return None
    highs = ", ".join(str(axis.max) if axis.is_limited else "any" for axis in allowed)
    return f"the model was made for input {value.name!r} from {[axis.min for axis in allowed]} to [{highs}]"


def _axes(value: ir.Value, shapes: ShapeRange) -> list[tuple[Hashable, SizeRange]]:
    found: list[tuple[Hashable, SizeRange]] = []
    for axis, sizes in enumerate(shapes.axes):
        static = None if value.shape is None else static_size(value.shape[axis])
        key = (value.name, axis) if value.shape is None else size_key(value, axis)
        found.append((key, sizes if static is None else SizeRange.only(static)))
    return found


def _recorded(model: ir.Model) -> dict[str, ShapeRange]:
    text, inputs = model.graph.metadata_props.get(METADATA_KEY, "{}"), fed_inputs(model)
    limits = loads(METADATA_KEY, text, None, lambda stored: {n: _limit(*s) for n, s in stored.items()})
    return {
        name: limit
        for name, limit in limits.items()
        if name in inputs and ((shape := inputs[name].shape) is None or len(shape) == len(limit.max))
    }


def _limit(least: list[int], usual: list[int], most: list[int | None]) -> ShapeRange:
    if not len(least) == len(usual) == len(most):
        raise ValueError("the shapes differ in rank")
    highs = tuple(MAX_SIZE if high is None else int(high) for high in most)
    return ShapeRange(tuple(map(int, least)), tuple(map(int, usual)), highs)


def _not_empty(limit: SizeRange) -> SizeRange:
    """Raise a min of 0 to 1 unless the opt is 0 too, since many layers do not build for an empty tensor."""
    usual = limit.nearest(limit.opt)
    return SizeRange(limit.min or min(1, usual), usual, limit.max)
