"""`trtscatter convert`."""

import argparse
from typing import Any

import trtscatter
from trtscatter.cli import arguments
from trtscatter.cli.output import print_report, showing_progress
from trtscatter.options import ConvertOptions


def add_parser(subparsers: Any) -> None:
    parser = arguments.add_command(
        subparsers, "convert", "fix a model, build a TensorRT engine, and validate it"
    )
    arguments.add_model(parser)
    parser.add_argument("-o", "--output", required=True, metavar="OUT.engine", help="the engine")
    arguments.add_common(parser)
    arguments.add_fixing(parser)
    arguments.add_comparing(parser)
    group = parser.add_argument_group("building")
    group.add_argument("--save-onnx", metavar="FILE", help="keep the fixed model")
    group.add_argument("--fp16", action="store_true", help="run matrix products and convolutions in float16")
    arguments.add_tf32(group)
    group.add_argument(
        "--compute-capabilities",
        "--compute-capability",
        metavar="SM",
        help="for rtx, such as 8.6 8.9 (default: Ampere and later, and this machine's GPU)",
        **arguments.MANY,
    )
    group.add_argument("--require-gpu", action="store_true", help="exit 3 if the engine cannot be run")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    with showing_progress():
        report = trtscatter.convert(args.model, args.output, **arguments.options_of(args, ConvertOptions))
    return print_report(report, args.format)
