"""Named arrays in files: .npz, Polygraphy's JSON and ONNX's test folders. Nothing is ever unpickled."""

import base64
import io
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx

from trtscatter import files
from trtscatter.errors import UsageError
from trtscatter.runtime.cpu import Arrays

Side = Literal["input", "output"]

_FORMATS = "an .npz, Polygraphy's JSON or an ONNX test_data_set folder"


def read_sets(path: Path, side: Side) -> list[Arrays]:
    """Read every set of inputs or outputs in a file or folder.

    Arrays that the file does not name are called arr_0, arr_1 and so on, as `numpy.savez` calls them.
    """
    try:
        with files.reading(path):
            sets = _read_folder(path, side) if path.is_dir() else _read_file(path)
    except MemoryError as error:
        raise UsageError(f"{path} holds more than fits in memory") from error
    except UsageError:
        raise
    except Exception as error:  # A damaged file fails in the readers of zip, NumPy and protobuf in many ways.
        if "encrypted" in str(error):
            raise UsageError(f"{path} is locked with a password; save it without one") from error
        if "allow_pickle" in str(error):
            raise UsageError(
                f"{path} needs pickle, which is never loaded; save plain arrays: numpy.savez(file, **arrays)"
            ) from error
        raise UsageError(f"{path} is damaged, or is not {_FORMATS}") from error
    if not sets:
        raise UsageError(f"{path} holds no {side}s; give {_FORMATS}")
    return sets


def inputs_json(sets: Iterable[Arrays]) -> str:
    """Return the sets as JSON for `polygraphy run --load-inputs`."""
    from polygraphy.json import to_json

    return to_json([_plain(arrays) for arrays in sets])


def outputs_json(sets: Iterable[Arrays], runner: str) -> str:
    """Return the sets as JSON for `polygraphy run --load-outputs`."""
    from polygraphy.comparator import IterationResult, RunResults

    iterations = [IterationResult(_plain(arrays), runner_name=runner) for arrays in sets]
    return RunResults([(runner, iterations)]).to_json()


def write_text(path: Path, text: str) -> list[Path]:
    return files.write(path, lambda draft: draft.write_text(text, encoding="utf-8"))


def _plain(arrays: Arrays) -> dict[str, np.ndarray]:
    """Convert the arrays to types that NumPy's file format can store.

    It has no bfloat16, and without pickle no objects and no sequences.
    """
    if odd := [name for name, x in arrays.items() if not isinstance(x, np.ndarray)]:
        raise UsageError(f"{odd[0]!r} cannot be saved, because it is not a tensor")
    stored = {"bfloat16": "float32", "object": "str"}
    return {name: x.astype(stored.get(x.dtype.name, x.dtype), copy=False) for name, x in arrays.items()}


def _read_file(path: Path) -> list[Arrays]:
    if not (head := files.first_bytes(path)):
        raise UsageError(f"{path} is empty")
    if not head.startswith((b"PK", b"\x93NUMPY", b"\x80")):
        return _read_json(path)
    loaded = np.load(path, allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return [{"arr_0": loaded}]
    with loaded:
        if any(name.endswith(".pkl") for name in loaded.files):
            raise UsageError(
                f"{path} is a pickle from torch.save, which is never loaded; use numpy.savez(file, **arrays)"
            )
        arrays = dict(loaded)
    # NumPy returns the bytes of a member that does not start as an array does.
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise ValueError("a member is no array")
    return [arrays]


def _read_folder(folder: Path, side: Side) -> list[Arrays]:
    """Read a folder in ONNX's test layout, or else in Polygraphy's, which has one JSON file for each set."""
    sets: list[Arrays] = []
    for each in _in_number_order(folder.glob("test_data_set_*")) or [folder]:
        tensors = [onnx.load_tensor(path) for path in _in_number_order(each.glob(f"{side}_*.pb"))]
        if any(onnx.external_data_helper.uses_external_data(tensor) for tensor in tensors):
            raise UsageError(f"{each} has a tensor whose data is in another file, which is not read")
        if tensors:
            sets.append({t.name or f"arr_{i}": onnx.numpy_helper.to_array(t) for i, t in enumerate(tensors)})
    return sets or [arrays for path in _in_number_order(folder.glob("*.json")) for arrays in _read_json(path)]


def _in_number_order(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: ([int(n) for n in re.findall(r"\d+", path.name)], path.name))


def _read_json(path: Path) -> list[Arrays]:
    """Decode Polygraphy's JSON without its own reader, which would unpickle tensors with `torch.load`."""

    def decode(found: dict[str, Any]) -> Any:
        kind = found.get("polygraphy_class")
        if kind == "ndarray":
            return np.load(io.BytesIO(base64.b64decode(found["array"], validate=True)), allow_pickle=False)
        if kind == "Tensor":
            raise UsageError(
                f"{path} holds torch tensors as pickles, which are never loaded; save NumPy arrays"
            )
        if kind == "RunResults":
            return _only_run(found["lst"], path)
        return found if kind is None else found["outputs" if kind == "IterationResult" else "values"]

    document = json.loads(path.read_bytes(), object_hook=decode)
    return [dict(arrays) for arrays in (document if isinstance(document, list) else [document])]


def _only_run(runs: Sequence[tuple[str, list[Arrays]]], path: Path) -> list[Arrays]:
    """Return the outputs of the file's one runner, ignoring TensorRT's if there is another.

    `polygraphy run --trt --onnxrt` saves both.
    """
    judges = [run for run in runs if not run[0].startswith("trt")] or runs
    if len(judges) != 1:
        names = ", ".join(name for name, _ in judges) or "none"
        raise UsageError(f"{path} must hold the outputs of one runner, and it has {names}")
    return judges[0][1]
