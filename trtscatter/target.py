"""What each TensorRT does. Rules and lowerings read this table and hold no version numbers."""

import re
from dataclasses import dataclass, replace
from importlib import metadata
from importlib.util import find_spec
from typing import Literal

from trtscatter.errors import UsageError

PLUGIN_NAME = "TrtScatter"

_FLOATS = frozenset({"float32", "float16", "float64"})
_TYPES_8 = _FLOATS | {"int32", "int64", "int8"}
_TYPES_10 = _TYPES_8 | {"bfloat16"}


@dataclass(frozen=True, kw_only=True)
class Target:
    """The behaviour of one TensorRT release."""

    version: tuple[int, int] | None  # None for TensorRT-RTX
    elements_reduction: Literal["ignored", "nvidia_plugin", "refused"]
    nd_reduction: Literal["ignored", "refused"]
    takes_spelled_none: bool
    scatter_types: frozenset[str]
    gather_types: frozenset[str]
    has_tensor_scatter: bool
    has_fast_integer_cumsum: bool
    has_integer_reduce: bool
    has_int64: bool
    takes_nonzero: bool
    takes_our_plugin: bool
    prefers_plugin_to_function: bool
    highest_opset: int

    @property
    def is_rtx(self) -> bool:
        return self.version is None

    @property
    def name(self) -> str:
        return "rtx" if self.version is None else "{}.{}".format(*self.version)

    @property
    def title(self) -> str:
        return "TensorRT-RTX" if self.is_rtx else f"TensorRT {self.name}"


RTX = Target(
    version=None,
    elements_reduction="refused",
    nd_reduction="refused",
    takes_spelled_none=True,
    scatter_types=_TYPES_10 | {"bool"},
    gather_types=_TYPES_10 | {"bool"},
    has_tensor_scatter=True,
    has_fast_integer_cumsum=True,
    has_integer_reduce=True,
    has_int64=True,
    takes_nonzero=False,
    takes_our_plugin=False,
    prefers_plugin_to_function=True,
    highest_opset=29,
)

_V8_5 = Target(
    version=(8, 5),
    elements_reduction="ignored",
    nd_reduction="ignored",
    takes_spelled_none=True,
    scatter_types=_TYPES_8,
    gather_types=_TYPES_8 | {"bool"},
    has_tensor_scatter=False,
    has_fast_integer_cumsum=False,
    has_integer_reduce=False,
    has_int64=False,
    takes_nonzero=True,
    takes_our_plugin=False,
    prefers_plugin_to_function=False,
    highest_opset=17,
)
_V10_0 = replace(
    _V8_5,
    version=(10, 0),
    elements_reduction="nvidia_plugin",
    nd_reduction="refused",
    takes_spelled_none=False,
    scatter_types=_TYPES_10,
    gather_types=_TYPES_10 | {"bool"},
    has_integer_reduce=True,
    has_int64=True,
    highest_opset=20,
)
_V10_1 = replace(_V10_0, version=(10, 1), takes_our_plugin=True)
_V10_7 = replace(_V10_1, version=(10, 7), prefers_plugin_to_function=True)
_V10_8 = replace(_V10_7, version=(10, 8), has_fast_integer_cumsum=True)
_V10_9 = replace(_V10_8, version=(10, 9), takes_spelled_none=True)
_V11_1 = replace(_V10_9, version=(11, 1), highest_opset=24)

# Each row holds until the next one.
RELEASES = (_V8_5, _V10_0, _V10_1, _V10_7, _V10_8, _V10_9, _V11_1)


def parse_target(text: str | float | None) -> Target:
    """The target that `text` names. None is the installed standard TensorRT, else RTX."""
    if text is None:
        return installed_standard() or RTX
    if isinstance(text, float):
        raise UsageError(f"give the target as a string: the number {text} cannot tell 10.1 from 10.10")
    spelled = re.sub(r"^(tensorrt|trt)?[-_ ]?v?", "", str(text).strip().lower())
    if spelled == "rtx":
        return RTX
    match = re.fullmatch(r"(\d{1,2})\.(\d{1,2})(\.\w+)*", spelled)
    if not match:
        raise UsageError(f"unknown target {text!r}: use rtx, or a TensorRT version such as 8.6 or 10.7")
    version = (int(match[1]), int(match[2]))
    older = [row for row in RELEASES if row.version is not None and row.version <= version]
    if not older:
        raise UsageError(f"unknown target {text!r}: the oldest is {RELEASES[0].name}; TensorRT-RTX is rtx")
    return replace(older[-1], version=version)


def installed_standard() -> Target | None:
    """The standard TensorRT of this environment, found without loading it."""
    if find_spec("tensorrt") is None:
        return None
    for distribution in ("tensorrt", "tensorrt-cu13", "tensorrt-cu12", "tensorrt-cu11"):
        for found in metadata.distributions(name=distribution):
            return parse_target(found.version)
    return None


def is_installed(target: Target) -> bool:
    return find_spec("tensorrt_rtx") is not None if target.is_rtx else installed_standard() == target
