"""What an engine's file tells without TensorRT, and what TensorRT's refusals to load one mean."""

import mmap
import re
from dataclasses import dataclass
from pathlib import Path

from trtscatter.errors import TrtscatterError, UnavailableError, UsageError
from trtscatter.files import first_bytes, reading
from trtscatter.runtime.machine import CHECK_CUDA, Machine
from trtscatter.target import Target

_VERSION_BYTES = slice(24, 28)
_OLDEST_STANDARD = 8

# Patterns for errors in TensorRT's words and in Polygraphy's, which gives only a CUDA error's number.
_CUDA_ERROR = r"(?:cudaError|CUDA Error:?) (?:{})\b"
_OTHER_CARD = r"incompatible device|compute capability|expecting compute|" + _CUDA_ERROR.format(209)
_NO_MEMORY = r"out ?of ?memory|" + _CUDA_ERROR.format(2)
_OLD_DRIVER = r"driver version|unsupported toolchain|" + _CUDA_ERROR.format("35|222")
# Not started, a stub, busy, no device, an ECC error, not supported, not ready, and mismatched parts.
_BROKEN_CUDA = r"CUDA initialization|CUDA driver|" + _CUDA_ERROR.format("3|34|46|100|214|80[1-4]")
# The file is at fault, whatever CUDA errors are logged while TensorRT cleans up.
_UNREADABLE = r"Serialization assertion"
_FREE_MEMORY = "the GPU has too little free memory: stop other programs on it, or lower --trt-max-shapes"


class EngineError(TrtscatterError):
    """The engine did not load or run, by its own fault. The machine's is an `UnavailableError`."""


@dataclass(frozen=True)
class EngineFile:
    path: Path
    # The version of TensorRT that built it. Only a hint: the header's layout is not promised.
    version: tuple[int, ...] | None
    holds_our_plugin: bool

    @property
    def is_rtx(self) -> bool:
        return self.version is not None and self.version[0] < _OLDEST_STANDARD

    @property
    def maker(self) -> str:
        if self.version is None:
            return "another version of TensorRT"
        return f"{'TensorRT-RTX' if self.is_rtx else 'TensorRT'} {'.'.join(map(str, self.version))}"


def is_engine_file(path: Path) -> bool:
    return first_bytes(path)[1:4] == b"trt"


def read_engine_file(path: Path) -> EngineFile:
    from trtscatter.ir.plugin import SCATTER  # The engine's process imports this module, and no ONNX.

    head = first_bytes(path)
    if not is_engine_file(path) or len(head) < 64:
        raise UsageError(f"{path} is not a TensorRT engine" + ("" if head else ": it is empty"))
    with reading(path), path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        # The names of our other plugin layers begin with this one, so one search finds them all.
        holds_our_plugin = data.find(SCATTER.name.encode()) >= 0
    version = tuple(head[_VERSION_BYTES])
    is_known = head[:1] in b"fv" and 0 < version[0] < 32
    return EngineFile(path, version if is_known else None, holds_our_plugin)


def load_failure(
    engine: EngineFile, target: Target, machine: Machine, installed: str, complaint: str
) -> EngineError | UnavailableError:
    """Return the error for an engine that did not load: the likely cause, then TensorRT's complaint."""
    kind: type[EngineError | UnavailableError] = EngineError
    if engine.version is not None and engine.is_rtx != target.is_rtx:
        way = "--target rtx" if engine.is_rtx else "standard TensorRT, and its version as --target"
        cause = f"it was built by {engine.maker} and loads only in that runtime: use {way}"
    elif _says(complaint, r"version tag|not compatible with this version|library version|same version of"):
        cause = f"it was built by {engine.maker}, and this is {installed}: build it again here"
    elif _says(complaint, _OTHER_CARD):
        kind = UnavailableError
        cause = f"the engine is for another kind of GPU than {machine.gpu}: {machine.rebuilding(target)}"
    elif not _says(complaint, _UNREADABLE) and (obstacle := cuda_obstacle(complaint)):
        kind, cause = UnavailableError, obstacle
    elif _says(complaint, r"plugin"):
        cause = "it needs a plugin that is not loaded; trtscatter loads only NVIDIA's and its own"
    else:
        cause = f"it is damaged, or not for {installed}"
    return kind(f"{cause}. TensorRT says: {complaint or 'nothing'}")


def run_failure(complaint: str) -> EngineError | UnavailableError:
    """Return the error for a failed run.

    CUDA worked at loading, so only a lack of memory is the machine's fault.
    """
    if _says(complaint, _NO_MEMORY):
        return UnavailableError(f"{_FREE_MEMORY}. TensorRT says: {complaint}")
    return EngineError(complaint)


def cuda_obstacle(complaint: str) -> str | None:
    """The cause and the remedy, if the complaint is about the machine."""
    causes = {
        _NO_MEMORY: _FREE_MEMORY,
        _OLD_DRIVER: "NVIDIA's driver is too old for this CUDA: update the driver",
        _BROKEN_CUDA: f"CUDA does not work here: {CHECK_CUDA}",
    }
    return next((cause for pattern, cause in causes.items() if _says(complaint, pattern)), None)


def _says(complaint: str, pattern: str) -> bool:
    return re.search(pattern, complaint, re.IGNORECASE) is not None
