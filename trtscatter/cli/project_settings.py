"""Defaults for the flags, from `[tool.trtscatter]` in the nearest pyproject.toml that has that table.

A setting is named as its flag or as its Python keyword, so a new flag needs nothing here.
"""

import argparse
import difflib
import os
import sys
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trtscatter.cli.arguments import options_of
from trtscatter.errors import UsageError
from trtscatter.files import user_path
from trtscatter.names import printable
from trtscatter.options import ConvertOptions, settings_from

# These and the --save flags belong to one run, and a default would overwrite or judge the wrong file.
_NOT_SETTINGS = {"help", "use_config", "output", "fixed", "engine"} | {
    f"save_{what}" for what in ("inputs", "outputs", "repro")
}
_PATH_FLAGS = ("--load-inputs", "--load-outputs")


def with_settings(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    """The parsed arguments. The table may also hold settings that only the other commands have."""
    args = parser.parse_args(words)
    if not getattr(args, "use_config", False):
        return args
    (commands,) = (action.choices for action in parser._actions if isinstance(action.choices, dict))
    settings = _load({name: act for other in commands.values() for name, act in _settings_of(other).items()})
    command = commands[words[0]]
    own = {action.dest: action for action in _settings_of(command).values() if action.dest in settings}
    for action in own.values():
        action.default = argparse.SUPPRESS
    args = parser.parse_args(words)
    # What is asked for by a flag is not taken back by a setting that goes with it.
    overruled = {"select": "ignore", "verify": "require_verify", "require_verify": "verify"}
    dropped = {setting for flag, setting in overruled.items() if flag in args}
    return argparse.Namespace(**({dest: settings[dest] for dest in own.keys() - dropped} | vars(args)))


def _settings_of(parser: argparse.ArgumentParser) -> dict[str, argparse.Action]:
    if not any(action.dest == "use_config" for action in parser._actions):
        return {}
    return {
        _normal(name): action
        for action in parser._actions
        if action.option_strings and action.dest not in _NOT_SETTINGS and not action.dest.startswith("save_")
        for name in (*action.option_strings, action.dest)
    }


def _normal(name: str) -> str:
    return name.lstrip("-").replace("_", "-")


def _load(known: Mapping[str, argparse.Action]) -> dict[str, Any]:
    for folder in (Path.cwd(), *Path.cwd().parents):
        path = folder / "pyproject.toml"
        try:
            if (table := _table(path)) is not None:
                print(printable(f"Using the settings in {path}"), file=sys.stderr)
                return _settings(table, known, folder)
        except RecursionError:
            raise UsageError(f"cannot read {path}: it is nested too deeply") from None
        except UsageError as error:
            raise UsageError(f"{path}: [tool.trtscatter]: {error}") from None
    return {}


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


def _settings(table: Mapping[str, Any], known: Mapping[str, argparse.Action], folder: Path) -> dict[str, Any]:
    from trtscatter.rules.catalogue import rules_named

    settings: dict[str, Any] = {}
    for name, value in table.items():
        if (action := known.get(_normal(name))) is None:
            close = difflib.get_close_matches(_normal(name), known, 1)
            raise UsageError(f"unknown setting {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
        if action.dest in settings:
            raise UsageError(f"{name} is set twice, under two names")
        settings[action.dest] = _value(name, value, action)
        if action.option_strings[0] in _PATH_FLAGS:
            settings[action.dest] = [str(folder / user_path(file)) for file in settings[action.dest]]
    # One at a time, because a flag may yet replace one of two settings that do not go together.
    for dest in settings.keys() & {"target", "compute_capabilities", "val_range"}:
        settings_from(
            options_of(argparse.Namespace(**{dest: settings[dest]}), ConvertOptions), ConvertOptions
        )
    options_of(argparse.Namespace(**settings), ConvertOptions)
    rules_named([*settings.get("select", ()), *settings.get("ignore", ())])
    return settings


def _value(name: str, value: Any, action: argparse.Action) -> Any:
    if action.nargs == 0:
        if not isinstance(value, bool):
            raise UsageError(f"{name} must be true or false, not {value!r}")
        is_negated = action.const is False and _normal(name) != _normal(action.dest)
        return value != is_negated
    if action.nargs is None:
        if isinstance(value, float) and action.dest == "target":
            raise UsageError(f'put the target in quotes: the number {value} cannot tell "10.1" from "10.10"')
        return _word(name, value, action)
    if isinstance(value, dict):
        value = [f"{key}:{item}" for key, item in value.items()]
    return [_word(name, item, action) for item in (value if isinstance(value, list) else [value])]


def _word(name: str, value: Any, action: argparse.Action) -> Any:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise UsageError(f"{name} cannot be {value!r}")
    try:
        word = action.type(str(value)) if callable(action.type) else str(value)
    except (ValueError, argparse.ArgumentTypeError):
        raise UsageError(f"{name} cannot be {value!r}") from None
    if action.choices is not None and word not in action.choices:
        raise UsageError(f"{name} cannot be {value!r}: use one of {', '.join(action.choices)}")
    return word
