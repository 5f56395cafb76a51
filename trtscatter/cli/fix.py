"""`trtscatter fix`."""

import argparse
from typing import Any

import trtscatter
from trtscatter.cli import arguments
from trtscatter.cli.output import print_report, showing_progress
from trtscatter.options import FixOptions


def add_parser(subparsers: Any) -> None:
    parser = arguments.add_command(
        subparsers, "fix", "rewrite a model, and compare it with the original on the CPU"
    )
    arguments.add_model(parser)
    parser.add_argument("-o", "--output", required=True, metavar="OUT.onnx", help="the fixed model")
    arguments.add_common(parser)
    arguments.add_fixing(parser)
    arguments.add_comparing(parser)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    with showing_progress():
        report = trtscatter.fix(args.model, args.output, **arguments.options_of(args, FixOptions))
    return print_report(report, args.format)
