"""Whose code a function or class is: the user's, an installed library's, or that of what runs the model."""

import sys
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, TypeAlias

from trtscatter.pytorch.failures import is_library_file

Origin: TypeAlias = Literal["user", "library", "runtime"]

_RUNTIME = {*sys.stdlib_module_names, "torch", "functorch", "sympy", "onnx_ir", "onnxscript", "trtscatter"}


def origin(namespace: Mapping[str, Any]) -> Origin:
    """Return the origin of the Python module that has these globals."""
    return _origin(package(namespace), str(namespace.get("__file__")))


def package(namespace: Mapping[str, Any]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def home(kind: type) -> Mapping[str, Any]:
    """Return the globals of the Python module that defines the class."""
    name = str(kind.__module__)
    return getattr(sys.modules.get(name), "__dict__", None) or {"__name__": name}


@cache
def _origin(package_name: str, file: str) -> Origin:
    return "runtime" if package_name in _RUNTIME else "library" if is_library_file(file) else "user"
