"""`trtscatter export`."""

import argparse
import importlib
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any

import trtscatter
from trtscatter import files, progress
from trtscatter.cli import arguments
from trtscatter.cli.output import redirected
from trtscatter.cli.running import run_and_report
from trtscatter.errors import ExportError, UsageError
from trtscatter.findings import Report
from trtscatter.options import ExportOptions


def add_parser(subparsers: Any) -> None:
    parser = arguments.add_command(
        subparsers, "export", "export a PyTorch module, fix it, and compare it with eager PyTorch"
    )
    parser.add_argument(
        "function",
        metavar="MODULE:FUNCTION",
        help="a Python module or file, and its function that returns (module, example inputs) or "
        "(module, example inputs, options); it is imported and run",
    )
    parser.add_argument("-o", "--output", required=True, metavar="OUT.onnx", help="the exported model")
    arguments.add_options(parser, ExportOptions)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    return run_and_report(lambda: _export(args), args, is_summarised=True)


def _export(args: argparse.Namespace) -> Report:
    from trtscatter.api.export import require_torch

    flags = arguments.keywords(args)
    require_torch()
    output = files.output_path(args.output).absolute()
    # The user's code and its subprocesses must not print into the report.
    with redirected(1, to=2), redirect_stdout(sys.stderr):
        progress.step(f"Calling {args.function}")
        # The flags' paths keep their meaning if the user's code changes the folder.
        with ExitStack() as afterwards:
            afterwards.callback(os.chdir, Path.cwd())
            function, source = _find(args.function)
            files.check_outputs([output], source)
            module, inputs, options = _unpacked(args.function, _guarded(args.function, function))
        try:
            return trtscatter.export(module, inputs, args.output, **{**options, **flags})
        except ExportError as error:
            return error.report


def _find(text: str) -> tuple[Callable[[], Any], list[Path]]:
    """Import the function that MODULE:FUNCTION names, and return it with the file that defines it."""
    place, _, name = text.removesuffix("()").rpartition(":")
    if not place or not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(
            f"cannot read {text!r}: write MODULE:FUNCTION, as in net:example or src/net.py:example"
        )
    sys.path.insert(0, str(Path.cwd()))
    found = _guarded(place, lambda: _import(place))
    source = [Path(found.__file__)] if getattr(found, "__file__", None) else []
    for part in name.split("."):
        if not hasattr(found, part):
            raise UsageError(f"{source[0] if source else place} has no {name!r}")
        found = getattr(found, part)
    if not callable(found):
        raise UsageError(f"{text} is not a function")
    return found, source


def _import(place: str) -> Any:
    if not place.endswith(".py") and all(part.isidentifier() for part in place.split(".")):
        return importlib.import_module(place)
    path = files.user_path(place if place.endswith(".py") else f"{place}.py").absolute()
    if not path.is_file():
        raise UsageError(f"cannot read {place}: no such file")
    # A file inside a package is imported as part of it, so that its relative imports work.
    root = next(folder for folder in path.parents if not (folder / "__init__.py").is_file())
    sys.path.insert(0, str(root))
    name = ".".join(path.relative_to(root).with_suffix("").parts)
    if "." in path.stem or (module := importlib.import_module(name)).__file__ != str(path):
        raise UsageError(f"{place} cannot be imported under its own name; rename it")
    return module


def _guarded(what: str, call: Callable[[], Any]) -> Any:
    try:
        return call()
    except UsageError:
        raise
    except (Exception, SystemExit) as error:  # The user's code may raise anything.
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if not any(part in frame.filename for part in (__file__, "importlib", "site-packages"))
        ]
        line = f"\n  --> {frames[-1].filename}:{frames[-1].lineno}  {frames[-1].line}" if frames else ""
        raise UsageError(f"{what} raised {type(error).__name__}: {error}{line}") from error


def _unpacked(text: str, result: Any) -> tuple[Any, Any, Mapping[str, Any]]:
    if isinstance(result, tuple | list) and len(result) == 2:
        return result[0], result[1], {}
    if isinstance(result, tuple | list) and len(result) == 3 and isinstance(result[2], Mapping):
        if taken := sorted(result[2].keys() & {"module", "args", "path"}):
            raise UsageError(f"{text} cannot give {taken[0]!r} as an option")
        return result[0], result[1], result[2]
    raise UsageError(
        f"{text} must return (module, example inputs), with a dict of options such as "
        f"{{'dynamic_shapes': ...}} as an optional third; it returned a {type(result).__name__}"
    )
