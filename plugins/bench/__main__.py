"""Builds the kernels for this GPU, checks them against PyTorch, and times them, within five minutes.

Exit codes: 0 nothing wrong in what ran, 1 a part failed or ran out of time, 3 nothing could run.
Speed never fails it.
"""

import argparse
import math
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from .build import add_toolkit_to_path, build_for_gpu, build_for_host
from .parts import PARTS, Part
from .report import ResultFile
from .supervisor import supervise

# For the default parts with the build. The rest of five minutes is for importing PyTorch.
_TOTAL_SECONDS = 285


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m plugins.bench", description=__doc__)
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("kernels.json"), help="default: %(default)s"
    )
    parser.add_argument(
        "--only",
        nargs="+",
        action="extend",
        metavar="PART",
        help=f"run these parts alone: {', '.join(PARTS)}",
    )
    parser.add_argument(
        "--all", action="store_true", help="also compute-sanitizer, huge tensors and the sweep of thresholds"
    )
    parser.add_argument("--no-benchmark", action="store_true", help="run every check, and time nothing")
    parser.add_argument(
        "--time-limit",
        type=float,
        metavar="SECONDS",
        help="for each part; default: its own, of 2 to 4 minutes",
    )
    parser.add_argument(
        "--dry", action="store_true", help="rehearse on host threads with tiny tensors; needs no GPU"
    )
    arguments = parser.parse_args()
    if not arguments.output.parent.is_dir():
        parser.error(f"there is no folder {arguments.output.parent}")
    if arguments.output.is_dir():
        parser.error(f"{arguments.output} is a folder")
    if arguments.time_limit is not None and not 0 < arguments.time_limit < 1e6:
        parser.error("--time-limit takes a positive number of seconds")
    is_default = not (arguments.only or arguments.all or arguments.no_benchmark)
    arguments.total_seconds = _TOTAL_SECONDS if is_default and arguments.time_limit is None else math.inf
    names = [part.name for part in PARTS.values() if part.by_default or not is_default]
    asked = " ".join(arguments.only or names).replace(",", " ").replace("-", "_").split()
    if unknown := [name for name in asked if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]}; there are {', '.join(PARTS)}")
    arguments.parts = [
        part for part in PARTS.values() if part.name in asked and not (part.times and arguments.no_benchmark)
    ]
    if not arguments.parts:
        parser.error("no part is left to run")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    deadline = time.monotonic() + arguments.total_seconds
    add_toolkit_to_path()
    if not shutil.which("nvcc"):
        print("error: nvcc was not found: put it on PATH, or set CUDA_HOME", file=sys.stderr)
        return 3
    if not (arguments.dry or torch.cuda.is_available()):
        print("error: PyTorch sees no GPU", file=sys.stderr)
        return 3

    report = ResultFile(
        arguments.output, None if arguments.dry else torch.cuda.get_device_name(), arguments.parts
    )
    with tempfile.TemporaryDirectory() as folder:
        try:
            if arguments.dry:
                library = build_for_host(Path(folder))
            else:
                library = build_for_gpu(Path(folder), ["{}{}".format(*torch.cuda.get_device_capability())])
        except subprocess.CalledProcessError:
            print("error: the kernels did not build", file=sys.stderr)
            return 3

        def run(part: Part) -> None:
            seconds = min(arguments.time_limit or part.seconds, deadline - time.monotonic())
            supervise(part, library, report, arguments.dry, seconds)

        with ThreadPoolExecutor(2 if arguments.dry else len(PARTS)) as pool:
            list(pool.map(run, [part for part in arguments.parts if not part.alone]))
        for part in arguments.parts:
            if part.alone:
                run(part)
    return report.exit_code()


if __name__ == "__main__":
    sys.exit(main())
