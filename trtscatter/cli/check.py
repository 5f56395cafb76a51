"""`trtscatter check`."""

import argparse
from typing import Any

import trtscatter
from trtscatter.cli import arguments
from trtscatter.cli.output import print_report, showing_progress
from trtscatter.options import CheckOptions


def add_parser(subparsers: Any) -> None:
    parser = arguments.add_command(
        subparsers, "check", "report what TensorRT refuses or gets wrong in a model"
    )
    arguments.add_model(parser)
    parser.add_argument(
        "--no-build", dest="build", action="store_false", help="only the rules; do not ask TensorRT"
    )
    arguments.add_common(parser)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    with showing_progress():
        report = trtscatter.check(args.model, **arguments.options_of(args, CheckOptions))
    return print_report(report, args.format)
