"""Metadata for the input values that a model was fixed for. Its rewrites have no guards for other values."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from trtscatter.errors import UsageError
from trtscatter.ir.nodes import fed_inputs
from trtscatter.metadata import dumps, loads
from trtscatter.profiles.profile import checked_value_range

# Stored in the graph's metadata: {"version": 1, "inputs": {name: [low, high]}}.
METADATA_KEY = "trtscatter.value_ranges"
_VERSION = 1

Ranges: TypeAlias = Mapping[str, tuple[float, float]]


def record(model: ir.Model, ranges: Ranges) -> None:
    """Store the value ranges in the model. They must come from `within_limits`, and each must be named."""
    if ranges:
        stored = {name: [np.asarray(end).item() for end in ends] for name, ends in ranges.items()}
        model.graph.metadata_props[METADATA_KEY] = dumps(_VERSION, inputs=stored)


def within_limits(model: ir.Model, given: Ranges) -> Ranges:
    """Check the given ranges against the recorded limits, and fill in omitted inputs from those limits."""
    ranges = dict(given)
    for name, (least, most) in _recorded(model).items():
        low, high = ranges[name] = given.get(name, given.get("", (least, most)))
        if low < least or high > most:
            raise UsageError(
                f"{_made_for(name, least, most)}, and may be wrong in [{low},{high}]: "
                "fix the original again for this range"
            )
    return ranges


def require_fitting(model: ir.Model, sets: Iterable[tuple[str, Mapping[str, np.ndarray]]]) -> None:
    """Raise `UsageError` unless each (title, arrays) set of inputs lies inside the recorded limits."""
    limits = _recorded(model)
    for title, arrays in sets:
        for name in [name for name in limits if name in arrays]:
            if (stray := outside(arrays[name], *limits[name])).size:
                raise UsageError(f"{_made_for(name, *limits[name])}, but in {title} it holds {stray[0]!s}")


def outside(array: np.ndarray, low: float, high: float) -> np.ndarray:
    return array[~((array >= low) & (array <= high))]


def _made_for(name: str, low: float, high: float) -> str:
    return f"the model was fixed for values of input {name!r} in [{low},{high}]"


def _recorded(model: ir.Model) -> Ranges:
    if (text := model.graph.metadata_props.get(METADATA_KEY)) is None:
        return {}
    ranges = loads(METADATA_KEY, text, _VERSION, _decoded)
    return {name: ends for name, ends in ranges.items() if name in fed_inputs(model)}


def _decoded(stored: Any) -> Ranges:
    return {name: checked_value_range(name, ends) for name, ends in stored["inputs"].items()}
