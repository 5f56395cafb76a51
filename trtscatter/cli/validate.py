"""`trtscatter validate`."""

import argparse
from typing import Any

import trtscatter
from trtscatter.cli import arguments
from trtscatter.cli.output import print_report, showing_progress
from trtscatter.options import ValidateOptions


def add_parser(subparsers: Any) -> None:
    parser = arguments.add_command(
        subparsers, "validate", "compare a model, its fixed form and its engine on inputs that find faults"
    )
    arguments.add_model(parser)
    parser.add_argument(
        "--fixed", metavar="FILE", help="the fixed model, to check and build in MODEL's place"
    )
    parser.add_argument("--engine", metavar="FILE", help="run this engine, not a new one; needs a GPU")
    arguments.add_common(parser)
    group = arguments.add_comparing(parser)
    group.add_argument("--no-generate", dest="generate", action="store_false", help="use only --load-inputs")
    group.add_argument("--fp16", action="store_true", help="the engine's matrix products are in float16")
    arguments.add_tf32(group)
    group.add_argument(
        "--no-build", dest="build", action="store_false", help="do not start TensorRT's builder"
    )
    group.add_argument("--require-gpu", action="store_true", help="exit 3 if the engine cannot be run")
    group.add_argument(
        "--require-verify", action="store_true", help="exit 3 if nothing is compared on the CPU"
    )
    group.add_argument(
        "--save-inputs", metavar="FILE", help="the inputs that were tried, as Polygraphy's JSON"
    )
    group.add_argument("--save-outputs", metavar="FILE", help="the reference's outputs for them, likewise")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    with showing_progress():
        report = trtscatter.validate(args.model, **arguments.options_of(args, ValidateOptions))
    return print_report(report, args.format)
