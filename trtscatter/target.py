"""One TensorRT release. Rules and lowerings ask it what it does, and hold no version numbers."""

import functools
import re
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec

from trtscatter.errors import UsageError
from trtscatter.target_table import NEWEST, OLDEST, RELEASES, TABLE, Behaviours


@dataclass(frozen=True, kw_only=True)
class Target(Behaviours):
    """One TensorRT release with its behaviours: a column of the table in `target_table.py`."""

    version: tuple[int, int] | None  # None for TensorRT-RTX

    @property
    def is_rtx(self) -> bool:
        return self.version is None

    @property
    def name(self) -> str:
        return "rtx" if self.version is None else "{}.{}".format(*self.version)

    @property
    def title(self) -> str:
        return "TensorRT-RTX" if self.is_rtx else f"TensorRT {self.name}"

    @property
    def is_newer_than_table(self) -> bool:
        return self.version is not None and self.version > NEWEST


RTX = Target(version=None, **{field: behaviour.rtx.value for field, behaviour in TABLE.items()})


def _standard(version: tuple[int, int]) -> Target:
    entries = {
        field: behaviour.standard[max(since for since in behaviour.standard if since <= version)]
        for field, behaviour in TABLE.items()
    }
    return Target(version=version, **{field: entry.value for field, entry in entries.items()})


@functools.cache
def known_targets() -> tuple[Target, ...]:
    """Return each release in the table, oldest first, and then TensorRT-RTX."""
    return (*map(_standard, RELEASES), RTX)


def parse_target(text: str | float | None) -> Target:
    """Return the target that `text` names. For None, the installed standard TensorRT, or else RTX."""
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
    if version < OLDEST:
        oldest = _standard(OLDEST).name
        raise UsageError(f"unknown target {text!r}: the oldest is {oldest}; TensorRT-RTX is rtx")
    return _standard(version)


def installed_standard() -> Target | None:
    """Return the installed standard TensorRT, if any, without loading it."""
    if find_spec("tensorrt") is None:
        return None
    for distribution in ("tensorrt", "tensorrt-cu13", "tensorrt-cu12", "tensorrt-cu11"):
        for found in metadata.distributions(name=distribution):
            return parse_target(found.version)
    return None


def is_installed(target: Target) -> bool:
    return find_spec("tensorrt_rtx") is not None if target.is_rtx else installed_standard() == target
