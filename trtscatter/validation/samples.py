"""Sets of inputs that the user gives, checked against the model."""

import os
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from trtscatter.errors import UsageError
from trtscatter.files import user_path
from trtscatter.graph.fact import type_name
from trtscatter.graph.nodes import fed_inputs
from trtscatter.graph.signature import describe, fits, require_known
from trtscatter.options import Data


@dataclass(frozen=True)
class Sample:
    name: str
    arrays: Mapping[str, np.ndarray]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in self.arrays.items()}


def data_files(given: Sequence[Data]) -> list[Path]:
    return [user_path(data) for data in given if isinstance(data, str | os.PathLike)]


def load_samples(given: Sequence[Data], model: ir.Model) -> list[Sample]:
    samples = []
    for position, data in enumerate(given, 1):
        name, arrays = (
            (f"input set {position}", data)
            if isinstance(data, Mapping)
            else (str(data), _read(user_path(data)))
        )
        try:
            samples.append(Sample(name, _conformed(arrays, model)))
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from None
    return samples


def _read(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise UsageError(f"{path} is not an .npz of plain arrays; a pickle is never loaded") from error


def _conformed(arrays: Mapping[str, Any], model: ir.Model) -> dict[str, np.ndarray]:
    inputs = fed_inputs(model)
    require_known(arrays, inputs)
    if missing := [name for name in inputs if name not in arrays]:
        raise UsageError(f"input {missing[0]!r} is missing")
    return {name: _converted(name, np.asarray(arrays[name]), value) for name, value in inputs.items()}


def _converted(name: str, array: np.ndarray, value: ir.Value) -> np.ndarray:
    if not fits(value, array.shape):
        raise UsageError(
            f"input {name!r} has shape {list(array.shape)}, but the model takes {describe(value)}"
        )
    if value.dtype is None or array.dtype == value.dtype.numpy():
        return array
    if array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(value.dtype.numpy())
        if value.dtype.is_floating_point():
            is_plain = np.array_equal(np.isfinite(converted), np.isfinite(array))
        else:
            is_plain = np.array_equal(converted, array)
        if is_plain:
            return converted
    raise UsageError(
        f"input {name!r} is {array.dtype}, and its values do not fit the model's {type_name(value.dtype)}"
    )
