"""The flags of a command, made from the options of its function."""

import argparse
from typing import Any

from trtscatter.cli.output import FORMATS
from trtscatter.option_kinds import Option, declared, turns_off
from trtscatter.options import GROUPS, CheckOptions, ConvertOptions, ExportOptions, ValidateOptions

_REPORTING = {
    "format": Option("--format", "of the report on stdout", choices=FORMATS, read_word=str.lower),
    "verbose": Option("--verbose -v", "print the whole report, and each step", overrules="quiet"),
    "quiet": Option("--quiet -q", "print no text unless the exit code is not 0", overrules="verbose"),
    "use_config": Option("--no-config", "do not read [tool.trtscatter] in pyproject.toml", is_setting=False),
}
# The options of all commands, by keyword.
OPTIONS = _REPORTING | {
    name: option
    for options in (CheckOptions, ConvertOptions, ValidateOptions, ExportOptions)
    for name, option in declared(options).items()
}


def add_command(subparsers: Any, name: str, summary: str) -> argparse.ArgumentParser:
    """Add a subcommand's parser. It omits flags that are not given, so that the API's defaults hold."""
    return subparsers.add_parser(
        name, help=summary, description=summary, argument_default=argparse.SUPPRESS, allow_abbrev=False
    )


def add_options(parser: argparse.ArgumentParser, options: type) -> None:
    own = declared(options) | _REPORTING
    parser.set_defaults(options=own)
    groups = {title: parser.add_argument_group(title) for title in GROUPS}
    for name, option in own.items():
        group = next((groups[t] for t, members in GROUPS.items() if name in members.__annotations__), parser)
        flags = option.flags.split()
        shared: dict[str, Any] = {"dest": name, "help": option.help}
        if option.is_switch:
            either = group.add_mutually_exclusive_group()
            for is_off, action in ((False, "store_true"), (True, "store_false")):
                if names := [flag for flag in flags if turns_off(flag) == is_off]:
                    either.add_argument(*names, action=action, **shared)
        elif option.read_words:
            group.add_argument(*flags, metavar=option.metavar, nargs="+", action="extend", **shared)
        else:
            group.add_argument(
                *flags, metavar=option.metavar, choices=option.choices, type=option.read_word, **shared
            )


def keyword_value(option: Option, parsed: Any) -> Any:
    return option.read_words(parsed) if option.read_words else parsed


def keywords(args: argparse.Namespace) -> Any:
    """Return the keyword arguments for the command's function."""
    given = {name: value for name, value in vars(args).items() if name in args.options.keys() - _REPORTING}
    return {name: keyword_value(OPTIONS[name], value) for name, value in given.items()}
