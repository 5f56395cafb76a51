"""`trtscatter check`, `fix`, `convert` and `validate`: each calls the public function of its name."""

import argparse
import functools
from typing import Any

import trtscatter
from trtscatter.cli import arguments
from trtscatter.cli.running import run_and_report
from trtscatter.options import CheckOptions, ConvertOptions, FixOptions, ValidateOptions

_COMMANDS = {
    "check": (CheckOptions, "report what TensorRT refuses or gets wrong in a model"),
    "fix": (FixOptions, "rewrite a model, and compare it with the original on the CPU"),
    "convert": (ConvertOptions, "fix a model, build a TensorRT engine, and validate it"),
    "validate": (
        ValidateOptions,
        "compare a model, its fixed form and its engine on inputs that find faults",
    ),
}
_OUTPUTS = {"fix": ("OUT.onnx", "the fixed model"), "convert": ("OUT.engine", "the engine")}


def add_parser(subparsers: Any) -> None:
    for name, (options, summary) in _COMMANDS.items():
        parser = arguments.add_command(subparsers, name, summary)
        parser.add_argument("model", metavar="MODEL", help="an ONNX file")
        if name in _OUTPUTS:
            metavar, purpose = _OUTPUTS[name]
            parser.add_argument("-o", "--output", required=True, metavar=metavar, help=purpose)
        arguments.add_options(parser, options)
        parser.set_defaults(run=functools.partial(_run, name))


def _run(name: str, args: argparse.Namespace) -> int:
    paths = [args.model, args.output] if name in _OUTPUTS else [args.model]
    command = functools.partial(getattr(trtscatter, name), *paths, **arguments.keywords(args))
    # The findings are all that `check` and `validate` give, so only a command that writes a file sums up.
    return run_and_report(command, args, is_summarised=name in _OUTPUTS)
