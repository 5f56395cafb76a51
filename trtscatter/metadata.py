"""JSON in a model's metadata, which every later release must read."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from trtscatter.errors import UsageError

_Read = TypeVar("_Read")


def dumps(version: int, **content: Any) -> str:
    return json.dumps({"version": version, **content})


def loads(key: str, text: str, version: int | None, decode: Callable[[Any], _Read]) -> _Read:
    """Parse and decode the JSON stored under `key`. Raises `UsageError` for damage or another version.

    Any failure of `decode` counts as damage. Pass None as `version` for a format that has no version.
    """
    try:
        stored = json.loads(text)
        if version is None or stored["version"] == version:
            return decode(stored)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError, UsageError):
        raise UsageError(f"the model's metadata {key!r} is damaged") from None
    found = f"the model's metadata {key!r} has version {stored['version']!r}"
    raise UsageError(f"{found}, and this trtscatter reads version {version}: try a later trtscatter")
