"""Metadata for a stateful model: which output feeds which input on the next run, and the initial values."""

import base64
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from trtscatter import metadata

# In the model's metadata: {"version": 1, "carried": [{"input", "output", "initial"}, ...]}. "initial" is null
# for an argument of `forward`. Otherwise it has the ONNX "type", the "shape", and as "data" the elements'
# little-endian bytes through zlib and base64; only the first element, if all are the same.
METADATA_KEY = "trtscatter.state"
_VERSION = 1


@dataclass(frozen=True)
class Carried:
    """One piece of state: `output` of one run is fed to `input` of the next."""

    input: str
    output: str
    # The module's value at export time. None for an argument of `forward`, which the caller supplies.
    initial: np.ndarray | None = None


def record(model: ir.Model, carried: Sequence[Carried]) -> None:
    if carried:
        model.metadata_props[METADATA_KEY] = encoded(carried)


def recorded(model: ir.Model) -> list[Carried]:
    return decoded(model.metadata_props[METADATA_KEY]) if METADATA_KEY in model.metadata_props else []


def encoded(carried: Sequence[Carried]) -> str:
    stored = [{**vars(each), "initial": _encoded(each.initial)} for each in carried]
    return metadata.dumps(_VERSION, carried=stored)


def decoded(text: str) -> list[Carried]:
    def decode(stored: Any) -> list[Carried]:
        return [
            Carried(each["input"], each["output"], _decoded(each["initial"])) for each in stored["carried"]
        ]

    return metadata.loads(METADATA_KEY, text, _VERSION, decode)


def initial_values(carried: Sequence[Carried]) -> dict[str, np.ndarray]:
    return {each.input: each.initial for each in carried if each.initial is not None}


def _encoded(array: np.ndarray | None) -> dict[str, Any] | None:
    if array is None:
        return None
    tensor = ir.tensor(array)
    data = tensor.tobytes()
    first = data[: array.itemsize]
    packed = zlib.compress(first if data == first * array.size else data, 1)
    return {"type": tensor.dtype.name, "shape": array.shape, "data": base64.b64encode(packed).decode()}


def _decoded(stored: dict[str, Any] | None) -> np.ndarray | None:
    if stored is None:
        return None
    try:
        data = zlib.decompress(base64.b64decode(stored["data"]))
    except zlib.error as error:
        raise ValueError(error) from None
    elements = np.frombuffer(data, ir.DataType[stored["type"]].numpy())
    return (
        np.full(stored["shape"], elements[0])
        if elements.size == 1
        else elements.reshape(stored["shape"]).copy()
    )
