"""Builds the kernels for this GPU, checks them against PyTorch and compute-sanitizer, and times them.

Exit codes: 0 nothing wrong in what ran, 1 a check failed, 3 nothing could run. Speed never fails it.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from . import benchmark, check, sanitizer
from .binding import Kernels


def build(folder: Path, architecture: str) -> Path:
    options = ["-DCMAKE_BUILD_TYPE=Release", f"-DCMAKE_CUDA_ARCHITECTURES={architecture}"]
    for command in (
        ["-S", str(Path(__file__).parent), "-B", str(folder), *options],
        ["--build", str(folder), "-j2"],
    ):
        subprocess.run(["cmake", *command], check=True, stdout=subprocess.DEVNULL)
    return folder / "libtrtscatter_probe.so"


def stage(name: str, status: str, detail: object) -> dict[str, object]:
    print(f"{name:14} {status:8} {detail}", flush=True)
    return {"name": name, "status": status, "detail": detail}


def run_checks(library: Path) -> list[dict[str, object]]:
    kernels, stages = Kernels(library), []
    with ThreadPoolExecutor() as pool:
        sanitized = {tool: pool.submit(sanitizer.sanitize, library, tool) for tool in sanitizer.TOOLS}
        for function in (check.small_cases, check.graph_replays, check.equal_bits):
            stages.append(run_check(function, kernels))
        stages += [stage(tool, *future.result()) for tool, future in sanitized.items()]
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < check.HUGE_BYTES:
        return [
            *stages,
            stage("huge_tensors", "skipped", f"needs {check.HUGE_BYTES >> 30} GiB of free GPU memory"),
        ]
    return [*stages, run_check(check.huge_tensors, kernels)]


def run_check(function: Callable[[Kernels], object], kernels: Kernels) -> dict[str, object]:
    try:
        return stage(function.__name__, "passed", function(kernels))
    except (AssertionError, RuntimeError) as error:
        return stage(function.__name__, "failed", str(error))


def run_benchmark(kernels: Kernels) -> dict[str, Any]:
    bandwidth, results = benchmark.copy_bandwidth(), []
    print(f"\ncopy: {bandwidth / 1e3:.0f} GB/s")
    print(f"{'work':40} {'kernel':8} {'us':>9} {'PyTorch':>9} {'speed-up':>9} {'of floor':>8}  target")
    for workload in benchmark.WORKLOADS:
        try:
            r = benchmark.measure(kernels, workload, bandwidth)
        except torch.OutOfMemoryError:
            results.append(stage(workload.name, "skipped", "too little GPU memory"))
            continue
        target = f"{r['target']}x {'met' if r['speedup'] >= r['target'] else 'MISSED'}" if r["target"] else ""
        times = f"{r['us']:9.1f} {min(r['pytorch_us'].values()):9.1f} {r['speedup']:8.2f}x"
        print(f"{r['name']:40} {r['kernel']:8} {times} {r['floor_us'] / r['us']:8.0%}  {target}", flush=True)
        results.append(r)
    return {"copy_gb_per_s": bandwidth / 1e3, "results": results}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m plugins.bench", description=__doc__)
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("kernels.json"), help="default: %(default)s"
    )
    parser.add_argument("--no-benchmark", action="store_true", help="only check")
    arguments = parser.parse_args()
    if not arguments.output.parent.is_dir():
        parser.error(f"there is no folder {arguments.output.parent}")
    missing = [tool for tool in ("cmake", "nvcc") if not shutil.which(tool)]
    if missing or not torch.cuda.is_available():
        print(
            f"error: {missing[0]} is not on PATH" if missing else "error: PyTorch sees no GPU",
            file=sys.stderr,
        )
        return 3

    started = time.monotonic()
    torch.manual_seed(0)
    report: dict[str, Any] = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
    print(f"{report['gpu']}, PyTorch {report['torch']}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        try:
            library = build(Path(folder), "{}{}".format(*torch.cuda.get_device_capability()))
        except subprocess.CalledProcessError:
            print("error: the kernels did not build", file=sys.stderr)
            return 3
        try:
            report["stages"] = run_checks(library)
            report["ok"] = all(entry["status"] != "failed" for entry in report["stages"])
            if report["ok"] and not arguments.no_benchmark:
                report["benchmark"] = run_benchmark(Kernels(library))
        finally:
            report["seconds"] = round(time.monotonic() - started)
            arguments.output.write_text(json.dumps(report, indent=2) + "\n")
    return 0 if report["ok"] else 1


if __name__ == "__main__":
    sys.exit(main())
