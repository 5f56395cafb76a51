"""`python -m plugins.bench`: rehearsed on host threads everywhere, and run where there is a GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from plugins.bench import supervisor
from plugins.bench.binding import Tuning
from plugins.bench.parts import PARTS
from plugins.bench.report import ResultFile

ROOT = Path(__file__).parents[2]


def run_command(output, *options, **environment):
    command = [sys.executable, "-m", "plugins.bench", "-o", output, *options]
    return subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)


def stages(path):
    return {stage["name"]: stage for stage in json.loads(path.read_text())["stages"]}


def test_it_does_not_pass_without_a_gpu(toolchain, tmp_path):
    result = run_command(tmp_path / "kernels.json", CUDA_VISIBLE_DEVICES="")
    assert (result.returncode, result.stderr) == (3, "error: PyTorch sees no GPU\n")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_dry_run_rehearses_every_part_and_passes_none(toolchain, tmp_path):
    # The four sanitizers watch one function.
    parts = [name for name in PARTS if name not in ("racecheck", "initcheck", "synccheck")]
    result = run_command(tmp_path / "kernels.json", "--dry", "--only", ",".join(parts))
    assert result.returncode == 0, result.stdout + result.stderr
    ran = stages(tmp_path / "kernels.json")
    assert {name: stage["status"] for name, stage in ran.items()} == dict.fromkeys(parts, "rehearsed")
    assert " us " not in result.stdout
    swept = " ".join(each["name"] for each in ran["sweep"]["results"])
    assert all(name in swept for name, _ in Tuning._fields_)


def test_an_unknown_part_is_named(tmp_path):
    result = run_command(tmp_path / "kernels.json", "--only", "benchmarks")
    assert result.returncode == 2
    assert "there is no part benchmarks" in result.stderr


def test_a_part_that_fails_or_runs_out_of_time_costs_no_other(tmp_path):
    parts = PARTS["small_cases"], PARTS["equal_bits"], PARTS["sweep"]
    report = ResultFile(tmp_path / "kernels.json", None, parts)
    supervisor.supervise(parts[0], tmp_path / "missing.so", report, dry=True, seconds=None)
    supervisor.supervise(parts[1], tmp_path / "missing.so", report, dry=True, seconds=0.01)
    saved = stages(tmp_path / "kernels.json")
    assert [stage["status"] for stage in saved.values()] == ["failed", "unfinished", "unfinished"]
    assert "missing.so" in saved["small_cases"]["detail"]
    assert "stopped at its limit" in saved["equal_bits"]["detail"]
    assert report.exit_code() == 1


@pytest.mark.slow
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU and a CUDA build of PyTorch")
def test_on_the_gpu(toolchain, tmp_path):
    result = run_command(tmp_path / "kernels.json", "--no-benchmark")
    assert result.returncode == 0, result.stdout + result.stderr
    assert stages(tmp_path / "kernels.json")["small_cases"]["status"] == "passed"
