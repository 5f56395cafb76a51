"""Where the plugin's sources and built libraries lie, and loading one into TensorRT."""

import ctypes
import hashlib
import os
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from trtscatter.errors import UnavailableError, UsageError
from trtscatter.files import PathLike, note_read, user_path

LIBRARY = "libtrtscatter.so"
SELF_REGISTERING_LIBRARY = "libtrtscatter_register.so"

# Not taken from `ir.plugin`, which would make a server that only loads engines import ONNX.
_SCATTER_LAYER = "TrtScatter"
_FOLDER_VARIABLE = "TRTSCATTER_PLUGIN_DIR"
_TENSORRT_MODULES = ("tensorrt", "tensorrt_lean")
_NOT_RTX = "The plugin needs standard TensorRT 10.1 or later; TensorRT-RTX takes no plugins."


def source_folder() -> Path:
    """The CMake project: inside an installed package, or beside the package in a checkout."""
    package = Path(__file__).parents[1]
    installed = package / "_plugins"
    return installed if installed.is_dir() else package.parent / "plugins"


def library_folder() -> Path:
    """Return the folder of the built plugin.

    The default is named by a hash of the sources, so that an upgrade never picks up an older build.
    """
    if chosen := os.environ.get(_FOLDER_VARIABLE):
        return user_path(chosen).absolute()
    digest = hashlib.sha256()
    for part in ("kernels", "tensorrt"):
        for path in sorted((source_folder() / part).rglob("*.*")):
            digest.update(path.read_bytes())
    cache = user_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return (cache / "trtscatter" / f"plugin-{digest.hexdigest()[:12]}").absolute()


def built_library(name: str = LIBRARY) -> Path:
    path = library_folder() / name
    if not path.is_file():
        raise UnavailableError(
            f"the plugin is not built: there is no {path}. Run `trtscatter plugin build`, "
            f"or set {_FOLDER_VARIABLE} to the folder of a build"
        )
    note_read(path)
    return path


def load_plugins(path: PathLike | None = None) -> None:
    """Register trtscatter's plugin with TensorRT, before a model is parsed or an engine is loaded.

    `path` is a copy of libtrtscatter.so; the default is the one that `trtscatter plugin build` made.
    The plugin goes into `tensorrt` and `tensorrt_lean`, whichever is imported; if neither is, into the
    first that is installed. A second call does nothing. Raises `UnavailableError` if the plugin is not
    built or no TensorRT can take it, and `UsageError` if `path` is not the library.
    """
    for tensorrt in _standard_tensorrts():
        _load_into(tensorrt, path)


def _standard_tensorrts() -> list[ModuleType]:
    if imported := [sys.modules[name] for name in _TENSORRT_MODULES if sys.modules.get(name)]:
        return imported
    for name in _TENSORRT_MODULES:
        if find_spec(name):
            return [import_module(name)]
    raise UnavailableError(f"standard TensorRT is not installed: `pip install tensorrt`. {_NOT_RTX}")


def _load_into(tensorrt: ModuleType, path: PathLike | None) -> None:
    # RTX counts from 1, which also catches it under the name `tensorrt`.
    if tuple(int(number) for number in tensorrt.__version__.split(".")[:2]) < (10, 1):
        raise UnavailableError(f"{tensorrt.__name__} is version {tensorrt.__version__}. {_NOT_RTX}")
    library = built_library() if path is None else user_path(path).absolute()
    if not library.is_file():
        raise UsageError(f"{library} is not a file: name {LIBRARY}, which `trtscatter plugin path` prints")
    if is_plugin_loaded(tensorrt):
        return
    try:
        opened = ctypes.CDLL(str(library))  # TensorRT would not say why a file does not open
    except OSError as error:
        raise UsageError(f"cannot load the plugin: {error}") from error
    if hasattr(opened, "getCreators"):
        tensorrt.get_plugin_registry().load_library(str(library))
    if not is_plugin_loaded(tensorrt):
        raise UsageError(
            f"{library} did not add {_SCATTER_LAYER} to TensorRT {tensorrt.__version__}: "
            f"name {LIBRARY}, which `trtscatter plugin path` prints"
        )


def is_plugin_loaded(tensorrt: ModuleType) -> bool:
    # Not get_creator, which logs an error when the answer is no.
    return any(creator.name == _SCATTER_LAYER for creator in tensorrt.get_plugin_registry().all_creators)
