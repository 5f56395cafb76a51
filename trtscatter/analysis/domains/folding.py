"""Constant folding in NumPy, for the operators that exporters build indices and shapes from."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from trtscatter.ir.weights import MAX_CONSTANT

Attributes = Mapping[str, Any]
_TENSOR = ir.AttributeType.TENSOR


def _axes(attributes: Attributes, axes: np.ndarray | None) -> tuple[int, ...] | None:
    found = attributes.get("axes") if axes is None else axes
    return None if found is None else tuple(int(axis) for axis in np.ravel(found))


def _reshape(attributes: Attributes, x: np.ndarray, shape: np.ndarray) -> np.ndarray:
    copies = not attributes.get("allowzero", 0)
    return x.reshape(
        [x.shape[axis] if size == 0 and copies else int(size) for axis, size in enumerate(shape)]
    )


def _slice(attributes: Attributes, x: np.ndarray, *operands: np.ndarray | None) -> np.ndarray:
    written = [attributes.get(key) for key in ("starts", "ends", "axes")]
    starts, ends, axes, steps = [*(operands or written), None, None][:4]
    if starts is None or ends is None:
        raise ValueError("the Slice has no starts or no ends")
    index = [slice(None)] * x.ndim
    for i, (start, end) in enumerate(zip(starts, ends, strict=True)):
        axis = i if axes is None else int(axes[i])
        # ONNX clamps a backward start to the first element where Python gives nothing.
        index[axis] = slice(max(int(start), -x.shape[axis]), int(end), 1 if steps is None else int(steps[i]))
    return x[tuple(index)]


def _divide(_: Attributes, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


def _fill(attributes: Attributes, shape: np.ndarray) -> np.ndarray:
    value = attributes["value"].numpy() if "value" in attributes else np.float32(0)
    return np.broadcast_to(np.reshape(value, ()), tuple(shape))


def _range(_: Attributes, start: np.ndarray, end: np.ndarray, step: np.ndarray) -> np.ndarray:
    if start.dtype.kind != "i" or abs(end.item() - start.item()) > MAX_CONSTANT * abs(step.item()):
        raise ValueError("not a short range of integers")
    return np.arange(start.item(), end.item(), step.item(), dtype=start.dtype)


def _elementwise(function: Callable[..., Any]) -> Callable[..., np.ndarray]:
    return lambda _, *operands: function(*operands)


# These operators only move elements, so they also work on arrays of symbolic sizes.
MOVES: dict[str, Callable[..., np.ndarray]] = {
    "Concat": lambda attributes, *parts: np.concatenate(parts, attributes["axis"]),
    "Expand": lambda _, x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Gather": lambda attributes, x, index: np.take(x, index, attributes.get("axis", 0)),
    "Identity": lambda _, x: x,
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": lambda attributes, x, axes=None: np.squeeze(x, _axes(attributes, axes)),
    "Transpose": lambda attributes, x: np.transpose(x, attributes.get("perm")),
    "Unsqueeze": lambda attributes, x, axes=None: np.expand_dims(x, _axes(attributes, axes) or ()),
}

_OPERATORS: dict[str, Callable[..., np.ndarray]] = {
    **MOVES,
    "Abs": _elementwise(np.abs),
    "Add": _elementwise(np.add),
    "And": _elementwise(np.logical_and),
    "Cast": lambda attributes, x: x.astype(ir.DataType(attributes["to"]).numpy()),
    "CastLike": lambda _, x, like: x.astype(like.dtype),
    "Ceil": _elementwise(np.ceil),
    "ConstantOfShape": _fill,
    "Div": _divide,
    "Equal": _elementwise(np.equal),
    "Floor": _elementwise(np.floor),
    "Greater": _elementwise(np.greater),
    "GreaterOrEqual": _elementwise(np.greater_equal),
    "Less": _elementwise(np.less),
    "LessOrEqual": _elementwise(np.less_equal),
    "Max": lambda _, *operands: functools.reduce(np.maximum, operands),
    "Min": lambda _, *operands: functools.reduce(np.minimum, operands),
    "Mod": lambda attributes, a, b: np.fmod(a, b) if attributes.get("fmod") else np.mod(a, b),
    "Mul": _elementwise(np.multiply),
    "Neg": _elementwise(np.negative),
    "Not": _elementwise(np.logical_not),
    "Or": _elementwise(np.logical_or),
    "Range": _range,
    "Sub": _elementwise(np.subtract),
    "Tile": lambda _, x, repeats: np.tile(x, repeats),
    "Where": _elementwise(np.where),
}

FOLDABLE = frozenset(_OPERATORS)


def fold(op_type: str, attributes: Attributes, operands: Sequence[np.ndarray | None]) -> np.ndarray | None:
    """Evaluate the operator, or return None where NumPy raises. The caller must bound the result's size."""
    try:
        with np.errstate(all="raise"):
            return np.asarray(_OPERATORS[op_type](attributes, *operands))
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return None


def plain_attributes(node: ir.Node) -> dict[str, Any]:
    return {name: found.value for name, found in node.attributes.data.items()}


def attributes_key(node: ir.Node) -> Hashable:
    """Return a key that is equal for two foldable nodes only if their attributes are."""
    return tuple(
        (name, (found.value.dtype, found.value.tobytes()) if found.type is _TENSOR else repr(found.value))
        for name, found in node.attributes.data.items()
    )
