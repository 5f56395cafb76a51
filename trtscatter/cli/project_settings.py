"""Defaults for the flags, from `[tool.trtscatter]` in the nearest pyproject.toml that has that table.

A setting is named as its flag or as its Python keyword, so a new flag needs nothing here.
"""

import argparse
import difflib
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trtscatter.cli.arguments import OPTIONS, keyword_value
from trtscatter.errors import UsageError
from trtscatter.files import user_path
from trtscatter.option_kinds import Option, check_data, check_path, turns_off
from trtscatter.options import checked

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def with_settings(args: argparse.Namespace) -> argparse.Namespace:
    """Return `args` with the project's settings filled in for the flags that were not given.

    Settings that only other commands have are ignored.
    """
    if "options" not in args:
        return args
    path, settings = _load() if "use_config" not in args else (None, {})
    overruled = {option.overrules for name, option in args.options.items() if name in args}
    own = {name: value for name, value in settings.items() if name in args.options.keys() - overruled}
    defaults = {"format": "text", "verbose": False, "quiet": False, "settings_file": path}
    return argparse.Namespace(**(defaults | own | vars(args)))


def _normal(name: str) -> str:
    return name.lstrip("-").replace("_", "-")


def _load() -> tuple[Path | None, dict[str, Any]]:
    for folder in (Path.cwd(), *Path.cwd().parents):
        path = folder / "pyproject.toml"
        try:
            if (table := _table(path)) is not None:
                return path, _settings(table, folder)
        except RecursionError:
            raise UsageError(f"cannot read {path}: it is nested too deeply") from None
        except UsageError as error:
            raise UsageError(f"{path}: [tool.trtscatter]: {error}") from None
    return None, {}


def _table(path: Path) -> dict[str, Any] | None:
    try:
        content = path.read_bytes() if os.path.isfile(path) else b""  # noqa: PTH113  never raises
        # Another tool's broken file is not ours to complain about.
        if b"trtscatter" not in content.replace(b"\0", b""):
            return None
        encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        tools = tomllib.loads(content.decode(encoding)).get("tool")
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read the file: {error}") from None
    table = tools.get("trtscatter") if isinstance(tools, dict) else None
    if not isinstance(table, dict | None):
        raise UsageError("it must be a table")
    return table


def _settings(table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Validate the table, and return its settings by keyword, as the parser would have read them."""
    from trtscatter.rules.catalogue import rules_named

    keywords = {
        _normal(name): keyword
        for keyword, option in OPTIONS.items()
        if option.is_setting
        for name in (*option.flags.split(), keyword)
    }
    settings: dict[str, Any] = {}
    for name, value in table.items():
        if (keyword := keywords.get(_normal(name))) is None:
            close = difflib.get_close_matches(_normal(name), keywords, 1)
            raise UsageError(f"unknown setting {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
        if keyword in settings:
            raise UsageError(f"{name} is set twice, under two names")
        option = OPTIONS[keyword]
        settings[keyword] = _value(name, value, option)
        if option.check is check_data:
            settings[keyword] = [str(folder / user_path(file)) for file in settings[keyword]]
        if option.check is check_path:
            settings[keyword] = str(folder / user_path(settings[keyword]))
        # Check each setting alone, because a flag may yet replace one of two that do not go together.
        checked(keyword, option, keyword_value(option, settings[keyword]))
    rules_named([*settings.get("select", ()), *settings.get("ignore", ())])
    return settings


def _value(name: str, value: Any, option: Option) -> Any:
    if option.is_switch:
        if not isinstance(value, bool):
            raise UsageError(f"{name} must be true or false, not {value!r}")
        return value != turns_off(name)
    if option.read_words is None:
        if isinstance(value, float) and option is OPTIONS["target"]:
            raise UsageError(f'put the target in quotes: the number {value} cannot tell "10.1" from "10.10"')
        return _word(name, value, option)
    if isinstance(value, dict):
        value = [f"{key}:{item}" for key, item in value.items()]
    return [_word(name, item, option) for item in (value if isinstance(value, list) else [value])]


def _word(name: str, value: Any, option: Option) -> Any:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise UsageError(f"{name} cannot be {value!r}")
    try:
        word = option.read_word(str(value))
    except ValueError:
        raise UsageError(f"{name} cannot be {value!r}") from None
    if option.choices is not None and word not in option.choices:
        raise UsageError(f"{name} cannot be {value!r}: use one of {', '.join(option.choices)}")
    return word
