"""Resize with `axes` spelled for all axes, and with a filter that the layer lacks as weighted gathers."""

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.emit.builder import BOOL, FLOAT, INT32, Builder
from trtscatter.emit.element_types import SMALL_INTEGERS, widen, widened
from trtscatter.emit.respelling import copied
from trtscatter.ir.nodes import operand
from trtscatter.legality.conditions import FLOAT32_INTEGERS
from trtscatter.legality.judge import Violation
from trtscatter.legality.use import Use
from trtscatter.passes.restating import restates

_MODES = ("align_corners", "asymmetric", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda centres: np.floor(centres + 0.5),
    "round_prefer_floor": lambda centres: np.ceil(centres - 0.5),
}
_TYPE_LIMITS = ("boolean", "integer", "narrow type")


def _axes(use: Use) -> list[int]:
    return [axis % use.rank for axis in use.get("axes", range(use.rank))]


def _keeps_aspect(violation: Violation) -> str | None:
    is_stretched = violation.use.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    return None if is_stretched else "it keeps the aspect ratio"


@restates("resize axes", summary="sizes or scales for all axes", obstacle=_keeps_aspect)
def resize_all_axes(b: Builder, use: Use) -> list[ir.Value]:
    data, axes = operand(use.node, 0), _axes(use)
    places = [axes.index(axis) if axis in axes else len(axes) + axis for axis in range(use.rank)]
    if use.has(3):
        sizes = b.op("Concat", operand(use.node, 3), b.sizes(use.shape), axis=0)
        return [
            *copied(b, use.node, [data, None, None, b.op("Gather", sizes, b.constant(places))], axes=None)
        ]
    ones = np.ones(use.rank)
    if (known := use.fact(2).constant()) is not None:
        scales = b.constant(np.concatenate([known, ones])[places], FLOAT)
    else:
        given = b.op("Concat", operand(use.node, 2), b.constant(ones, FLOAT), axis=0)
        scales = b.op("Gather", given, b.constant(places))
    return [*copied(b, use.node, [data, None, scales], axes=None)]


def _changes(use: Use) -> list[tuple[int, int, int, float]] | None:
    """Return each resized axis with its length before and after and its scale; None if one is not static."""
    given = use.fact(3).elements if use.has(3) else use.fact(2).constant()
    if given is None or given.size != len(_axes(use)):
        return None
    found = []
    for axis, wanted in zip(_axes(use), given.flat, strict=True):
        if wanted != ((before := use.shape[axis]) if use.has(3) else 1):
            if not isinstance(before := use.shape[axis], int) or not np.isscalar(wanted) or not before:
                return None
            scale = float(wanted) / before if use.has(3) else float(wanted)  # type: ignore[arg-type]
            after = (
                round(scale * before) if use.has(3) else math.floor(np.float32(scale) * np.float32(before))
            )
            found.append((axis, before, after, scale))
    return found


def _is_nearest(use: Use) -> bool:
    return bool(use.get("mode", "nearest") == "nearest")


def _filter_obstacle(violation: Violation) -> str | None:
    use = violation.use
    mode = use.get("coordinate_transformation_mode", "half_pixel")
    if mode not in _MODES or not (_is_nearest(use) or "float" in use.type):
        return "it crops, or interpolates integers"
    return _keeps_aspect(violation) or (None if _changes(use) is not None else "a resized axis is not static")


def _gather_nearest(b: Builder, use: Use) -> ir.Value:
    data = operand(use.node, 0)
    value = widen(b, data) if b.dtype(data) in SMALL_INTEGERS else data
    rounded = _ROUNDINGS[use.get("nearest_mode", "round_prefer_floor")]
    mode = use.get("coordinate_transformation_mode", "half_pixel")
    for axis, before, after, scale in _changes(use) or ():
        # In float32, as PyTorch and onnxruntime place them.
        places = rounded(_centres(mode, before, after, scale).astype(np.float32)).clip(0, before - 1)
        value = b.op("Gather", value, b.constant(places, INT32), axis=axis)
    return b.cast(value, b.dtype(data))


@restates(
    "resize filter",
    *_TYPE_LIMITS,
    operators={"Resize"},
    summary="gathers of its taps",
    obstacle=_filter_obstacle,
)
def resize_by_taps(b: Builder, use: Use) -> list[ir.Value]:
    if _is_nearest(use):
        return [_gather_nearest(b, use)]
    value = widened(b, data := operand(use.node, 0))
    for axis, *change in _changes(use) or ():
        places, weights = _taps(use, *change)  # type: ignore[arg-type]
        weights = weights.reshape(*weights.shape, *[1] * (use.rank - axis - 1))
        taps = b.op("Gather", value, b.constant(places, INT32), axis=axis)
        value = b.reduce("ReduceSum", b.op("Mul", taps, b.constant(weights, b.dtype(value))), axis + 1)
    return [b.cast(value, b.dtype(data))]


def _taps(use: Use, before: int, after: int, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions that each result reads along one axis, and their weights."""
    centres = _centres(use.get("coordinate_transformation_mode", "half_pixel"), before, after, scale)[:, None]
    # Against aliasing, a filter widens by as much as the axis shrinks.
    narrowing = min(scale, 1) if use.get("antialias") else 1
    reach = math.ceil((2 if use.get("mode") == "cubic" else 1) / narrowing)
    places = np.floor(centres) + np.arange(1 - reach, reach + 1)
    x, a = np.abs(places - centres) * narrowing, use.get("cubic_coeff_a", -0.75)
    if use.get("mode") == "cubic":  # Keys' kernel
        weights = np.select([x <= 1, x < 2], [((a + 2) * x - a - 3) * x * x + 1, a * (x - 1) * (x - 2) ** 2])
    else:
        weights = np.maximum(1 - x, 0)
    if use.get("exclude_outside"):
        weights = weights * ((places >= 0) & (places < before))
    return places.clip(0, before - 1), weights / weights.sum(axis=1, keepdims=True)


def _centres(mode: str, before: int, after: int, scale: float) -> np.ndarray:
    at = np.arange(after, dtype=float)
    if mode == "align_corners":
        return at * (before - 1) / max(after - 1, 1)
    if mode == "asymmetric" or (mode == "pytorch_half_pixel" and after == 1):
        return at / scale
    offset = before / 2 * (1 - after / (scale * before)) if mode == "half_pixel_symmetric" else 0
    return offset + (at + 0.5) / scale - 0.5


def _inexact_in_float32(violation: Violation) -> str | None:
    use = violation.use
    if use.op == "Resize" and not _is_nearest(use):
        return "it interpolates integers"
    is_small = use.fact(0).dtype in {BOOL, *SMALL_INTEGERS} or im.within(im.of(use.fact(0)), FLOAT32_INTEGERS)
    return None if is_small else "its values may pass 2^24; bound them with --val-range"


@restates(
    *_TYPE_LIMITS,
    operators={"DepthToSpace", "Resize", "SpaceToDepth"},
    summary="the same in float32",
    obstacle=_inexact_in_float32,
)
def move_as_floats(b: Builder, use: Use) -> list[ir.Value]:
    data = operand(use.node, 0)
    (moved,) = copied(b, use.node, [b.cast(widen(b, data), FLOAT), *use.node.inputs[1:]], [FLOAT])
    return [b.cast(b.cast(moved, INT32), b.dtype(data))]
