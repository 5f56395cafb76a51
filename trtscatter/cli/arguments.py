"""The flags that several commands share. Each one's `dest` is the Python keyword of the same meaning."""

import argparse
from collections.abc import Callable
from typing import Any, get_args

from trtscatter.cli.output import FORMATS
from trtscatter.options import Strategy, parse_tolerances
from trtscatter.profiles.profile import parse_shapes, parse_value_ranges

# Flags that take several words, and what reads them.
_WORD_LISTS: dict[str, Callable[[list[str]], Any]] = {
    "min_shapes": parse_shapes,
    "opt_shapes": parse_shapes,
    "max_shapes": parse_shapes,
    "val_range": parse_value_ranges,
    "rtol": parse_tolerances,
    "atol": parse_tolerances,
}
MANY: dict[str, Any] = {"nargs": "+", "action": "extend"}


def add_command(subparsers: Any, name: str, summary: str) -> argparse.ArgumentParser:
    """A flag that is not given is left out, so that the Python function's default holds."""
    return subparsers.add_parser(
        name, help=summary, description=summary, argument_default=argparse.SUPPRESS, allow_abbrev=False
    )


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX file")


def add_common(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--target", help="rtx, or a version such as 8.6 or 10.7 (default: the installed TensorRT, else rtx)"
    )
    parser.add_argument(
        "--harden", action="store_true", help="assume that any index may repeat or be negative"
    )
    parser.add_argument(
        "--remove-nonzero", action="store_true", help="remove NonZero even where the target takes it"
    )
    parser.add_argument(
        "--unsafe-fixes", action="store_true", help="take a scatter into zeros that is then added to be a sum"
    )
    parser.add_argument(
        "--format", choices=FORMATS, default="text", type=str.lower, help="of the report on stdout"
    )
    parser.add_argument("--select", metavar="CODE", help="report only these, such as TS201 or TS2", **MANY)
    parser.add_argument("--ignore", metavar="CODE", help="do not report these; they are still fixed", **MANY)
    parser.add_argument(
        "--no-config",
        dest="use_config",
        action="store_false",
        default=True,
        help="do not read [tool.trtscatter] in pyproject.toml",
    )
    group = parser.add_argument_group("shapes and inputs")
    for corner, meaning in (("min", "smallest"), ("opt", "usual"), ("max", "largest")):
        group.add_argument(
            f"--trt-{corner}-shapes",
            f"--{corner}Shapes",
            dest=f"{corner}_shapes",
            metavar="NAME:SHAPE",
            help=f"the {meaning} shapes, as a:[1,3] b:[4] or a:1x3,b:4",
            **MANY,
        )
    group.add_argument(
        "--val-range", metavar="NAME:[LO,HI]", help="an input's values, both ends included", **MANY
    )
    group.add_argument(
        "--sorted-inputs",
        metavar="NAME",
        help="indices that arrive sorted and need no sort, as batch, edge_index[1] or coords[:,0]",
        **MANY,
    )
    group.add_argument("--load-inputs", dest="inputs", metavar="FILE", help="real inputs", **MANY)


def add_fixing(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("rewriting")
    group.add_argument(
        "--strategy", choices=get_args(Strategy), type=str.lower, help="what to emit (default: auto)"
    )
    group.add_argument(
        "--deterministic", action="store_true", help="emit only what gives the same bits in each run"
    )
    group.add_argument(
        "--report-bad-indices",
        action="store_true",
        help="guard each index not proved in range, and count the bad ones in a new output",
    )
    group.add_argument(
        "--no-verify", dest="verify", action="store_false", help="do not compare with the original"
    )
    group.add_argument("--require-verify", action="store_true", help="exit 3 if that comparison cannot run")


def add_comparing(parser: argparse.ArgumentParser) -> Any:
    """Returns the group, for a command's further flags."""
    group = parser.add_argument_group("comparing")
    group.add_argument(
        "--load-outputs", dest="outputs", metavar="FILE", help="PyTorch's outputs for --load-inputs", **MANY
    )
    for flag, kind in (("--rtol", "relative"), ("--atol", "absolute")):
        group.add_argument(flag, metavar="[NAME:]TOL", help=f"{kind} tolerance of float outputs", **MANY)
    group.add_argument("--seed", type=int, help="of the generated inputs (default: 0)")
    group.add_argument("--save-repro", metavar="DIR", help="on a mismatch, cut the node out with its inputs")
    return group


def add_tf32(group: Any) -> None:
    either = group.add_mutually_exclusive_group()
    either.add_argument(
        "--tf32",
        action="store_true",
        help="allow TF32 in matrix products (default: unless one decides an index)",
    )
    either.add_argument(
        "--no-tf32",
        "--noTF32",
        dest="tf32",
        action="store_false",
        help="keep matrix products in full float32",
    )


def options_of(args: argparse.Namespace, allowed: type) -> Any:
    """The keyword arguments for a public function that takes the `allowed` options."""
    given = {name: value for name, value in vars(args).items() if name in allowed.__annotations__}
    return {name: _WORD_LISTS[name](value) if name in _WORD_LISTS else value for name, value in given.items()}
