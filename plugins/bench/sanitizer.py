"""Runs the small cases under each of compute-sanitizer's tools."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")


def sanitize(library: Path, tool: str) -> tuple[str, str]:
    """The status, and the tool's last words."""
    if not shutil.which("compute-sanitizer"):
        return "skipped", "compute-sanitizer is not on PATH"
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--print-limit", "5"]
    result = subprocess.run(
        [*command, sys.executable, "-m", f"{__package__}.check", str(library)],
        cwd=Path(__file__).parents[2],
        # Without PyTorch's cache each tensor is an allocation with bounds of its own.
        env={**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if "Device not supported" in result.stdout:
        return "skipped", "compute-sanitizer does not support this device"
    if result.returncode:
        return "failed", result.stdout[-4000:]
    return "passed", result.stdout.splitlines()[-1].strip("= ")
