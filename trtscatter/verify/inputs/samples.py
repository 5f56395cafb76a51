"""Sets of inputs and outputs that the user gives, checked against the model."""

import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.fact import type_name
from trtscatter.errors import UsageError
from trtscatter.files import user_path
from trtscatter.ir.nodes import fed_inputs
from trtscatter.option_kinds import Data
from trtscatter.profiles.signature import describe, dynamic_axes, fits, require_known
from trtscatter.verify.inputs.data_files import Side, read_sets


@dataclass(frozen=True)
class Sample:
    name: str
    arrays: Mapping[str, np.ndarray]
    # The outputs that the user's own framework gave for these inputs.
    expected: Mapping[str, np.ndarray] | None = None
    is_generated: bool = False
    # Generated with values that a model is seldom meant for: negative indices, infinities.
    is_unusual: bool = False

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in self.arrays.items()}


def data_files(given: Sequence[Data]) -> list[Path]:
    paths = [user_path(data) for data in given if isinstance(data, str | os.PathLike)]
    inside = ("*.json", "*.pb", "test_data_set_*/*.pb")
    return [*paths, *(file for path in paths if path.is_dir() for each in inside for file in path.glob(each))]


def load_samples(inputs: Sequence[Data], model: ir.Model, outputs: Sequence[Data] = ()) -> list[Sample]:
    samples = []
    for name, arrays in _sets(inputs, "input"):
        with _blaming(name):
            samples.append(Sample(name, _conformed_inputs(arrays, model)))
    saved = list(_sets(outputs, "output"))
    if saved and len(saved) != len(samples):
        raise UsageError(
            f"--load-outputs gives {len(saved)} set{'s' * (len(saved) != 1)} and --load-inputs "
            f"{len(samples)}; they are paired in order, so each set of inputs needs its outputs"
        )
    for position, (name, arrays) in enumerate(saved):
        with _blaming(name):
            samples[position] = replace(samples[position], expected=_conformed_outputs(arrays, model))
    return samples


def _sets(given: Sequence[Data], side: Side) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for position, data in enumerate(given, 1):
        if isinstance(data, Mapping):
            yield f"{side} set {position}", data
        elif isinstance(data, str | os.PathLike):
            sets = read_sets(user_path(data), side)
            for number, arrays in enumerate(sets, 1):
                yield str(data) if len(sets) == 1 else f"set {number} of {data}", arrays
        else:
            raise UsageError(f"{side}s are a path or a dict of arrays by name, not {type(data).__name__}")


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None


def _named(arrays: Mapping[str, Any], names: Sequence[str], side: Side) -> dict[str, np.ndarray]:
    positions = [f"arr_{position}" for position in range(len(names))]
    if set(arrays) == set(positions) != set(names):
        arrays = {name: arrays[position] for name, position in zip(names, positions, strict=True)}
    require_known(map(str, arrays), names, side)
    return {name: _as_array(given, f"{side} {name!r}") for name, given in arrays.items()}


def _as_array(given: Any, title: str) -> np.ndarray:
    try:
        if hasattr(given, "detach"):  # A torch tensor: on any device, with a gradient, or in bfloat16.
            given = given.detach().cpu()
            given = (given.float() if "bfloat16" in str(given.dtype) else given).numpy()
        return np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"{title} is not an array: {error}") from None


def _conformed_inputs(given: Mapping[str, Any], model: ir.Model) -> dict[str, np.ndarray]:
    inputs = fed_inputs(model)
    arrays = _named(given, list(inputs), "input")
    if missing := [name for name in inputs if name not in arrays]:
        raise UsageError(f"input {missing[0]!r} is missing")
    arrays = {name: _converted(name, arrays[name], value) for name, value in inputs.items()}
    _require_shared_sizes(arrays, inputs)
    return arrays


def _conformed_outputs(given: Mapping[str, Any], model: ir.Model) -> dict[str, np.ndarray]:
    """Check the saved outputs' names, and convert those that were saved in a wider form of the model's type.

    Any other difference is left for the comparison to report.
    """
    types = {value.name or "": value.dtype for value in model.graph.outputs}
    arrays = _named(given, list(types), "output")
    if not arrays:
        raise UsageError("it holds no outputs")
    for name, array in arrays.items():
        if (dtype := types[name]) is not None and array.dtype.kind in _spellings(dtype, array):
            converted = _plainly(array, dtype)
            arrays[name] = array if converted is None else converted
    return arrays


def _spellings(dtype: ir.DataType, array: np.ndarray) -> str:
    if dtype.is_floating_point():
        return "f" if array.itemsize >= dtype.itemsize else ""
    return "iu" if dtype.is_integer() else "U" if dtype == ir.DataType.STRING else ""


def _converted(name: str, array: np.ndarray, value: ir.Value) -> np.ndarray:
    if not fits(value, array.shape):
        raise UsageError(
            f"input {name!r} has shape {list(array.shape)}, but the model takes {describe(value)}"
        )
    if value.dtype is None or array.dtype == value.dtype.numpy():
        return array
    if (converted := _plainly(array, value.dtype)) is None:
        raise UsageError(
            f"input {name!r} is {array.dtype}, and its values do not fit the model's {type_name(value.dtype)}"
        )
    return converted


def _plainly(array: np.ndarray, dtype: ir.DataType) -> np.ndarray | None:
    """Return the array converted to `dtype`, or None if that loses more than a float's last digits."""
    if dtype == ir.DataType.STRING:
        return array.astype(object) if array.dtype.kind == "U" else None
    if dtype == ir.DataType.BFLOAT16 and array.dtype == np.dtype("V2"):  # As numpy.savez stores it.
        return array.view(dtype.numpy())
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        return None
    with np.errstate(all="ignore"):
        converted = array.astype(dtype.numpy())
    if dtype.is_floating_point():
        return converted if np.array_equal(np.isfinite(converted), np.isfinite(array)) else None
    return converted if np.array_equal(converted, array) else None


def _require_shared_sizes(arrays: Mapping[str, np.ndarray], inputs: Mapping[str, ir.Value]) -> None:
    first: dict[Hashable, tuple[str, int]] = {}
    for name, value in inputs.items():
        for axis, key in dynamic_axes(value).items():
            other, wanted = first.setdefault(key, (name, size := arrays[name].shape[axis]))
            if size != wanted:
                raise UsageError(
                    f"the dimension {key!r} is {wanted} in input {other!r} but {size} in input {name!r}"
                )
