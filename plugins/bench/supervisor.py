"""Runs a part in a process of its own: a CUDA error spoils its context, and a kernel may never return."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from .device import Cuda, Host
from .parts import Part
from .report import ResultFile


def supervise(part: Part, library: Path, report: ResultFile, dry: bool, seconds: float | None) -> None:
    limit = part.seconds if seconds is None else seconds
    if limit <= 0:
        return report.finish(part, "unfinished", f"no time was left: run it with --only {part.name}")
    command = [sys.executable, "-m", f"{__package__}.parts", part.name, str(library)]
    command.append(Host.name if dry else Cuda.name)
    # Parts run side by side.
    environment = os.environ | {"OMP_NUM_THREADS": "1" if dry else "2"}
    if part.sanitizer and not dry:
        if not shutil.which("compute-sanitizer"):
            return report.finish(part, "skipped", "compute-sanitizer is not on PATH")
        options = ["--tool", part.name, "--error-exitcode", "1", "--print-limit", "5"]
        command = ["compute-sanitizer", *options, *command]
        # Without PyTorch's cache each tensor is an allocation with bounds of its own.
        environment["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"

    started = time.monotonic()
    statuses, log = [], ""
    with subprocess.Popen(
        ["timeout", "--signal=KILL", str(limit), *command],
        cwd=Path(__file__).parents[2],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        for line in process.stdout or ():
            if line.startswith('{"name"'):
                result = json.loads(line)
                statuses.append(result["status"])
                report.add(part, result)
            else:
                log += line
    took = time.monotonic() - started

    if "Device not supported" in log:
        return report.finish(part, "skipped", "compute-sanitizer does not support this device")
    if process.returncode and took >= limit:
        return report.finish(
            part, "unfinished", f"stopped at its limit of {limit:.3g} s\n{log[-4000:]}".strip()
        )
    if process.returncode:
        return report.finish(part, "failed", log[-4000:] or f"exit status {process.returncode}")
    status = next((status for status in ("failed", "passed") if status in statuses), "skipped")
    return report.finish(part, status, f"{statuses.count(status)} of {len(statuses)}, in {took:.0f} s")
