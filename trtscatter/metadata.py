"""JSON in a model's metadata, which every later release must read."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from trtscatter.errors import UsageError

_Read = TypeVar("_Read")


def dumps(version: int, **content: Any) -> str:
    return json.dumps({"version": version, **content})


def loads(key: str, text: str, version: int | None, decode: Callable[[Any], _Read]) -> _Read:
    """`decode` may fail in any way on damaged content. A `version` of None is for a format that has none."""
    try:
        stored = json.loads(text)
        if version is None or stored["version"] == version:
            return decode(stored)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError, UsageError):
        raise UsageError(f"the model's metadata {key!r} is damaged") from None
    raise UsageError(
        f"the model's metadata {key!r} has version {stored['version']!r}, of a later trtscatter, and this "
        f"one reads version {version}: upgrade it"
    )
