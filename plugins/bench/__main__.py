"""Builds the kernels for this GPU, checks them against PyTorch and compute-sanitizer, and times them.

Exit codes: 0 nothing wrong in what ran, 1 a part failed or ran out of time, 3 nothing could run.
Speed never fails it.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

from .parts import PARTS
from .report import ResultFile
from .supervisor import supervise


def build(folder: Path, dry: bool) -> Path:
    if dry:
        options = ["-DTRTSCATTER_ON_HOST=ON", "-DCMAKE_CXX_FLAGS=-O1"]
    else:
        architecture = "{}{}".format(*torch.cuda.get_device_capability())
        options = ["-DCMAKE_BUILD_TYPE=Release", f"-DCMAKE_CUDA_ARCHITECTURES={architecture}"]
    for command in (
        ["-S", str(Path(__file__).parent), "-B", str(folder), *options],
        ["--build", str(folder), "-j4"],
    ):
        subprocess.run(["cmake", *command], check=True, stdout=subprocess.DEVNULL)
    return folder / "libtrtscatter_probe.so"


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
    parser.add_argument("--no-benchmark", action="store_true", help="only check")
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
    asked = " ".join(arguments.only or PARTS).replace(",", " ").replace("-", "_").split()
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
    missing = [tool for tool in ("cmake", "nvcc") if not shutil.which(tool)]
    if missing or not (arguments.dry or torch.cuda.is_available()):
        print(
            f"error: {missing[0]} is not on PATH" if missing else "error: PyTorch sees no GPU",
            file=sys.stderr,
        )
        return 3

    report = ResultFile(
        arguments.output, None if arguments.dry else torch.cuda.get_device_name(), arguments.parts
    )
    with tempfile.TemporaryDirectory() as folder:
        try:
            library = build(Path(folder), arguments.dry)
        except subprocess.CalledProcessError:
            print("error: the kernels did not build", file=sys.stderr)
            return 3
        run = partial(
            supervise, library=library, report=report, dry=arguments.dry, seconds=arguments.time_limit
        )
        with ThreadPoolExecutor(2 if arguments.dry else len(PARTS)) as pool:
            list(pool.map(run, [part for part in arguments.parts if not part.alone]))
        for part in arguments.parts:
            if part.alone:
                run(part)
    return report.exit_code()


if __name__ == "__main__":
    sys.exit(main())
