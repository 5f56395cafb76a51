"""Get models that scatter and gather into TensorRT with the right values.

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trtscatter.errors import ExportError, TrtscatterError, UnavailableError, UsageError

if TYPE_CHECKING:
    from trtscatter.findings import Finding, Report, Stage
    from trtscatter.runtime.plugin_library import load_plugins
    from trtscatter.verbs.check import check
    from trtscatter.verbs.convert import convert
    from trtscatter.verbs.export import export
    from trtscatter.verbs.fix import fix

__version__ = "0.1.0"

__all__ = [
    "ExportError",
    "Finding",
    "Report",
    "Stage",
    "TrtscatterError",
    "UnavailableError",
    "UsageError",
    "check",
    "convert",
    "export",
    "fix",
    "load_plugins",
]

# Imported on first use, so that `trtscatter --help` loads neither ONNX nor NumPy.
_HOMES = {
    "Finding": "findings",
    "Report": "findings",
    "Stage": "findings",
    "check": "verbs.check",
    "convert": "verbs.convert",
    "export": "verbs.export",
    "fix": "verbs.fix",
    "load_plugins": "runtime.plugin_library",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'trtscatter' has no attribute {name!r}")
    return getattr(import_module(f"trtscatter.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
