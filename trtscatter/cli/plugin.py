"""`trtscatter plugin build | path | selftest`."""

import argparse
import os
from typing import Any

from trtscatter.cli.output import FORMATS, print_report, print_result, showing_progress


def add_parser(subparsers: Any) -> None:
    summary = "build, find and test the TensorRT plugin"
    parser = subparsers.add_parser("plugin", help=summary, description=summary)
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    summary = "compile the plugin; needs nvcc, CMake and TensorRT's headers, and no GPU"
    build = actions.add_parser(
        "build",
        help=summary,
        description=summary,
        epilog="The libraries go to $TRTSCATTER_PLUGIN_DIR, else to a folder in ~/.cache/trtscatter.",
    )
    build.add_argument(
        "--arch",
        nargs="+",
        action="extend",
        default=[],
        metavar="SM",
        help="compute capabilities such as 86,90, or native for this machine's GPU (default: 75 to 120)",
    )
    build.add_argument(
        "--tensorrt-root",
        metavar="FOLDER",
        help="holds include/NvInferRuntime.h (default: $TENSORRT_ROOT, else the system's headers)",
    )
    build.add_argument(
        "-j", "--jobs", type=_positive, default=os.cpu_count() or 1, metavar="N", help="compilers at a time"
    )
    build.set_defaults(run=_build)

    summary = "print the path of the built library"
    path = actions.add_parser("path", help=summary, description=summary)
    path.add_argument(
        "--self-registering",
        action="store_true",
        help="the library for Triton, onnxruntime and Polygraphy, in place of the one with getCreators",
    )
    path.set_defaults(run=_path)

    summary = "build small engines with the plugin, and compare them with NumPy on this machine's GPU"
    selftest = actions.add_parser("selftest", help=summary, description=summary)
    selftest.add_argument("--format", choices=FORMATS, default="text", type=str.lower, help="of the report")
    selftest.set_defaults(run=_selftest)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _build(args: argparse.Namespace) -> int:
    from trtscatter.runtime.plugin_build import build_plugin

    with showing_progress():
        library = build_plugin(args.arch, args.tensorrt_root, args.jobs)
    print_result(str(library))
    return 0


def _path(args: argparse.Namespace) -> int:
    from trtscatter.runtime.plugin_library import LIBRARY, SELF_REGISTERING_LIBRARY, built_library

    print_result(str(built_library(SELF_REGISTERING_LIBRARY if args.self_registering else LIBRARY)))
    return 0


def _selftest(args: argparse.Namespace) -> int:
    from trtscatter.runtime.plugin_selftest import selftest

    with showing_progress():
        report = selftest()
    return print_report(report, args.format)
