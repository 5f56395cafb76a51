"""Resize and GridSample. Their coordinates are scaled by the real length of an axis, not by its capacity."""

import math
from fractions import Fraction

import onnx_ir as ir

from trtscatter.emit.builder import FLOAT, INT64
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim, with_size
from trtscatter.passes.padding.counts import Blocked
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import PADDING, Step

_TRANSFORMS = ("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel")


def _resize(s: Step) -> list[Padded]:
    """Resize each padded axis with gathers, and the others with the operator itself."""
    tensor = s.input(0)
    axes = [range(tensor.rank)[axis] for axis in s.attribute("axes", range(tensor.rank))]
    if s.attribute("keep_aspect_ratio_policy", "stretch") != "stretch" or _transform(s) not in _TRANSFORMS:
        raise Blocked("resizes them in a mode that PyTorch does not have")
    if s.has(3) and s.facts[s.node.inputs[3]].shape != (0,):
        sizes = s.sizes(3)
        for at, axis in enumerate(axes):
            if any(map(s.counts.varies, (sizes[at], tensor.shape[axis]))):
                if sizes[at] != tensor.shape[axis]:
                    ratio = s.b.op("Div", s.b.scalar(sizes[at], FLOAT), tensor.shape[axis])
                    tensor = _resize_axis(s, tensor, axis, sizes[at], ratio)
                sizes[at] = s.counts.capacity(sizes[at])
        is_done = sizes == [s.room(tensor.shape)[axis] for axis in axes]
        rest = [*s.node.inputs[1:3], s.b.sizes(sizes)]
    elif (given := s.facts[s.node.inputs[2]].constant()) is not None:
        scales = given.tolist()
        for at, axis in enumerate(axes):
            if s.counts.varies(size := tensor.shape[axis]) and scales[at] != 1:
                tensor = _resize_axis(s, tensor, axis, _scaled(s, size, scales[at]), scales[at])
                scales[at] = 1
        is_done, rest = set(scales) == {1}, [s.node.inputs[1], s.b.constant(scales, FLOAT)]
    else:
        raise Blocked("has scales that are not constant", "give `interpolate` a size")
    return [tensor] if is_done else s.results(s.copy([tensor.value, *rest]), tensor.shape)  # type: ignore[list-item]


def _transform(s: Step) -> str:
    return s.attribute("coordinate_transformation_mode", "half_pixel")


def _scaled(s: Step, size: Dim, scale: float) -> Dim:
    if scale == int(scale):
        return size * int(scale)
    b, above = s.b, Fraction(math.ceil(scale * 1024), 1024)
    length = b.cast(b.op("Floor", b.op("Mul", b.scalar(size, FLOAT), scale)), INT64)
    capacity = s.steps_in(s.counts.capacity(size) * above.numerator, above.denominator)
    return s.clamped(length, 0, capacity)


def _resize_axis(s: Step, tensor: Padded, axis: int, wanted: Dim, scale: ir.Value | float) -> Padded:
    if s.attribute("antialias") or s.attribute("exclude_outside"):
        raise Blocked("resizes them with antialiasing", "interpolate with antialias=False")
    b, size, mode = s.b, tensor.shape[axis], s.attribute("mode", "nearest")
    places = _source_places(s, size, wanted, scale)

    def at(position: ir.Value) -> ir.Value:
        return s.taken(tensor, axis, b.op("Min", b.cast(position, INT64), size - 1), wanted).value

    shape = with_size(tensor.shape, axis, wanted)
    if mode == "nearest":
        rounding = s.attribute("nearest_mode", "round_prefer_floor")
        op_type, shift = {
            "floor": ("Floor", 0),
            "ceil": ("Ceil", 0),
            "round_prefer_floor": ("Ceil", -0.5),
            "round_prefer_ceil": ("Floor", 0.5),
        }[rounding]
        return Padded(at(b.op(op_type, b.op("Add", places, shift))), shape)
    if not (dtype := b.dtype(tensor.value)).is_floating_point():
        raise Blocked("interpolates integers", "cast them to float first")
    first, terms = b.op("Floor", places), []
    for tap in (0, 1) if mode == "linear" else (-1, 0, 1, 2):
        position = b.op("Add", first, tap)
        distance = b.op("Abs", b.op("Sub", places, position))
        weight = b.op("Sub", 1, distance) if mode == "linear" else _cubic(s, distance, is_near=tap in (0, 1))
        terms.append(b.op("Mul", at(position), s.along(b.cast(weight, dtype), axis, tensor.rank)))
    return Padded(b.chain("Add", terms), shape)


def _source_places(s: Step, size: Dim, wanted: Dim, scale: ir.Value | float) -> ir.Value:
    """Return the coordinate in the input of each row of the result."""
    b, transform = s.b, _transform(s)
    rows = b.cast(s.positions(wanted), FLOAT)
    if transform == "asymmetric":
        return b.op("Div", rows, scale)
    if transform == "align_corners":
        return b.op("Div", b.op("Mul", rows, size - 1), dims.maximum(wanted - 1, 1))
    places = b.op("Sub", b.op("Div", b.op("Add", rows, 0.5), scale), 0.5)
    if transform == "half_pixel":
        return places
    return b.op("Where", b.op("Greater", b.scalar(wanted), 1), places, 0)


def _cubic(s: Step, distance: ir.Value, *, is_near: bool) -> ir.Value:
    """Evaluate Keys' cubic convolution kernel, on its inner or its outer piece."""
    a = s.attribute("cubic_coeff_a", -0.75)
    first, *rest = (a + 2, -(a + 3), 0, 1) if is_near else (a, -5 * a, 8 * a, -4 * a)
    weight = s.b.constant(first, FLOAT)
    for coefficient in rest:
        weight = s.b.op("Add", s.b.op("Mul", weight, distance), coefficient)
    return weight


def _grid_sample(s: Step) -> list[Padded]:
    images, grid = s.input(0), s.input(1)
    if s.counts.varies(images.shape[0]) or s.counts.varies(grid.shape[0]):
        s.require_equal(images.shape[0], grid.shape[0])
        images = s.fitted(images, 0, grid.shape[0])
    value, points = images.value, s.cleared(grid, 0)
    if axes := [axis for axis in s.padded_axes(images) if axis > 1]:
        border = s.attribute("padding_mode", "zeros")
        if border == "reflection":
            raise Blocked("reflects an image that is made of them", 'use padding_mode="border" or "zeros"')
        if border == "zeros":
            value = s.cleared(images, 0, axes)
        for axis in axes if border == "border" else ():
            size = images.shape[axis]
            value = s.take(value, s.room(images.shape), axis, s.b.op("Min", s.positions(size), size - 1))
        points = _in_room(s, points, images.shape[:1:-1])
    return [Padded(s.copy([value, points])[0], (*images.shape[:2], *grid.shape[1:-1]))]


def _in_room(s: Step, points: ir.Value, sizes: dims.Shape) -> ir.Value:
    """Rescale coordinates in [-1, 1], one for each size, to span the real rows of a padded image."""
    b, corners, dtype = s.b, s.attribute("align_corners", 0), s.b.dtype(points)
    real = b.sizes([size - corners for size in sizes])
    room = b.sizes([dims.maximum(size - corners, 1) for size in s.room(sizes)])
    share = b.op("Div", b.cast(real, FLOAT), b.cast(room, FLOAT))
    return b.cast(b.op("Sub", b.op("Mul", b.op("Add", b.cast(points, FLOAT), 1), share), 1), dtype)


PADDING.add({"GridSample": _grid_sample, "Resize": _resize})
