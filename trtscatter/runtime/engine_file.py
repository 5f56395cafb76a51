"""What an engine's file tells without TensorRT, and what TensorRT's refusals to load one mean."""

import mmap
import re
from dataclasses import dataclass
from pathlib import Path

from trtscatter.errors import TrtscatterError, UsageError
from trtscatter.target import PLUGIN_NAME, Target

_VERSION_BYTES = slice(24, 28)
_OLDEST_STANDARD = 8


class EngineError(TrtscatterError):
    """The engine did not load, or did not run."""


class OtherCardError(EngineError):
    """The engine is for another kind of GPU."""


@dataclass(frozen=True)
class EngineFile:
    path: Path
    # Of the TensorRT that built it. Only ever used to word a message: the header's layout is not promised.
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


def read_engine_file(path: Path) -> EngineFile:
    try:
        with path.open("rb") as file:
            head = file.read(64)
            if head.startswith(b"version https://git-lfs"):
                raise UsageError(f"{path} is a Git LFS pointer; fetch the real file with `git lfs pull`")
            if head[1:4] != b"trt" or len(head) < 64:
                raise UsageError(f"{path} is not a TensorRT engine" + ("" if head else ": it is empty"))
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                holds_our_plugin = content.find(PLUGIN_NAME.encode()) >= 0
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    version = tuple(head[_VERSION_BYTES])
    is_known = head[:1] in b"fv" and 0 < version[0] < 32
    return EngineFile(path, version if is_known else None, holds_our_plugin)


def load_failure(engine: EngineFile, target: Target, installed: str, complaint: str) -> EngineError:
    """TensorRT's complaint, with the cause in front."""

    def says(pattern: str) -> bool:
        return re.search(pattern, complaint, re.IGNORECASE) is not None

    kind = EngineError
    if engine.version is not None and engine.is_rtx != target.is_rtx:
        way = "--target rtx" if engine.is_rtx else "standard TensorRT, and its version as --target"
        cause = f"it was built by {engine.maker} and loads only in that runtime: use {way}"
    elif says(r"version tag|not compatible with this version|library version"):
        cause = f"it was built by {engine.maker}, and this is {installed}: build it again here"
    elif says(r"incompatible device|compute capability|expecting compute"):
        kind, cause = OtherCardError, "it was built for another kind of GPU"
    elif says(r"plugin"):
        cause = "it needs a plugin that is not loaded; validate loads only NVIDIA's and trtscatter's"
    elif says(r"CUDA driver|cudaError|CUDA initialization"):
        cause = "CUDA does not work here"
    elif says(r"out ?of ?memory"):
        cause = "the GPU has too little free memory"
    else:
        cause = f"it is damaged, or not for {installed}"
    return kind(f"{cause}. TensorRT says: {complaint or 'nothing'}")
