"""The profile that an engine is built with: the user's, and guesses for the rest."""

from collections.abc import Hashable, Mapping

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.fact import INDEX_TYPES
from trtscatter.ir.nodes import fed_inputs, nodes_of, optional_operand
from trtscatter.profiles import size_limits
from trtscatter.profiles.profile import ShapeRange, SizeRange
from trtscatter.profiles.signature import dynamic_axes, size_key, size_ranges, static_size
from trtscatter.verify.inputs.constraints import index_inputs, sources
from trtscatter.verify.request import Request

# Ranges to try in turn for a size that nothing specifies. A model may refuse a range and take a single size.
_GUESSES = (SizeRange(1, 16, 256), SizeRange.only(16), SizeRange.only(1))
# TensorRT keeps shape tensors on the host and takes none that is large.
_MAX_SHAPE_TENSOR = 1 << 16


def candidate_profiles(request: Request) -> list[Mapping[str, ShapeRange]]:
    """Return the profiles to try, the most useful first. Each has shapes for every dynamic input."""
    model = request.source.model
    known = size_ranges(model, request.profile)
    limits = size_limits.by_size(model)
    profiles: list[Mapping[str, ShapeRange]] = []
    for guess in _GUESSES:
        profile = {}
        for name, value in fed_inputs(model).items():
            if value.shape is not None and dynamic_axes(value):
                axes = [_size_range(request, value, axis, known) or guess for axis in range(len(value.shape))]
                axes = [_inside(sizes, limits.get(size_key(value, a))) for a, sizes in enumerate(axes)]
                profile[name] = ShapeRange.of(axes)
        if profile not in profiles:
            profiles.append(profile)
    return profiles


def guessed_inputs(request: Request) -> list[str]:
    model = request.source.model
    known = size_ranges(model, request.profile)
    return [name for name, v in fed_inputs(model).items() if set(dynamic_axes(v).values()) - known.keys()]


def shape_values(request: Request, analysis: Analysis) -> dict[str, ShapeRange]:
    """Return the range of values for each input that TensorRT may treat as a shape tensor."""
    # A model that is already fixed has no sites, and still takes its bin count from `index.max()`.
    maxima = nodes_of(analysis.model, "ReduceMax")
    indices = index_inputs(analysis) | sources(analysis, [optional_operand(node, 0) for node in maxima])
    found = {}
    for name, value in fed_inputs(request.source.model).items():
        sizes = [static_size(size) for size in value.shape or ()]
        if value.dtype not in INDEX_TYPES or None in sizes:
            continue
        if 0 < (count := int(np.prod([size or 0 for size in sizes]))) <= _MAX_SHAPE_TENSOR:
            found[name] = request.profile.shape_values.get(name) or _values(
                request, name, count, name in indices
            )
    return found


def _size_range(
    request: Request, value: ir.Value, axis: int, known: Mapping[Hashable, SizeRange]
) -> SizeRange | None:
    assert value.shape is not None and value.name is not None
    if (static := static_size(value.shape[axis])) is not None:
        return SizeRange.only(static)
    seen = [sample.shapes[value.name][axis] for sample in request.samples]
    return known.get(size_key(value, axis)) or (SizeRange(min(seen), seen[0], max(seen)) if seen else None)


def _inside(sizes: SizeRange, limit: SizeRange | None) -> SizeRange:
    return sizes if limit is None else SizeRange(*map(limit.nearest, sizes))


def _values(request: Request, name: str, count: int, is_index: bool) -> ShapeRange:
    seen = np.array([sample.arrays[name].ravel() for sample in request.samples])
    if name in request.profile.value_ranges:
        low, high = request.profile.value_ranges[name]
        ends = (np.ceil(low), np.floor(high), np.floor(high))
    elif seen.size:
        # Any element of an index may take any of its values; each element of a shape has its own range.
        axis = None if is_index else 0
        ends = (seen.min(axis), seen[0], seen.max(axis))
    else:
        ends = (0, count - 1, count - 1) if is_index else _GUESSES[0]
    return ShapeRange(*(tuple(int(n) for n in np.broadcast_to(end, count)) for end in ends))
