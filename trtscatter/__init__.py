"""Get models that scatter and gather into TensorRT with the right values.

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trtscatter.errors import (
    BadIndexError,
    CheckError,
    ExportError,
    TrtscatterError,
    UnavailableError,
    UsageError,
)

if TYPE_CHECKING:
    from trtscatter.api.check import check
    from trtscatter.api.convert import convert
    from trtscatter.api.export import export
    from trtscatter.api.fix import fix
    from trtscatter.api.initial_state import initial_state
    from trtscatter.api.load import load
    from trtscatter.api.validate import validate
    from trtscatter.bad_indices import raise_for_bad_indices
    from trtscatter.calling.model import LoadedModel
    from trtscatter.findings import Finding, Report, Stage
    from trtscatter.report.assertion import assert_valid
    from trtscatter.runtime.plugin_library import load_plugins

__version__ = "0.1.0"

__all__ = [
    "BadIndexError",
    "CheckError",
    "ExportError",
    "Finding",
    "LoadedModel",
    "Report",
    "Stage",
    "TrtscatterError",
    "UnavailableError",
    "UsageError",
    "assert_valid",
    "check",
    "convert",
    "export",
    "fix",
    "initial_state",
    "load",
    "load_plugins",
    "raise_for_bad_indices",
    "validate",
]

# Imported on first use, so that `trtscatter --help` loads neither ONNX nor NumPy.
_HOMES = {
    "Finding": "findings",
    "LoadedModel": "calling.model",
    "Report": "findings",
    "Stage": "findings",
    "assert_valid": "report.assertion",
    "check": "api.check",
    "convert": "api.convert",
    "export": "api.export",
    "fix": "api.fix",
    "initial_state": "api.initial_state",
    "load": "api.load",
    "load_plugins": "runtime.plugin_library",
    "raise_for_bad_indices": "bad_indices",
    "validate": "api.validate",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'trtscatter' has no attribute {name!r}")
    return getattr(import_module(f"trtscatter.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
