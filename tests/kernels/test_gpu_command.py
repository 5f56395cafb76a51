"""`python -m plugins.bench`: rehearsed on host threads everywhere, and run where there is a GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from plugins.bench import __main__ as command
from plugins.bench import supervisor
from plugins.bench.binding import Kernels, Tuning
from plugins.bench.device import Host
from plugins.bench.parts import PARTS
from plugins.bench.report import ResultFile

ROOT = Path(__file__).parents[2]


def run_command(output, *options, **environment):
    words = [sys.executable, "-m", "plugins.bench", "-o", output, *options]
    return subprocess.run(words, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)


def stages(path):
    return {stage["name"]: stage for stage in json.loads(path.read_text())["stages"]}


def test_it_does_not_pass_without_a_gpu(builds, tmp_path):
    result = run_command(tmp_path / "kernels.json", CUDA_VISIBLE_DEVICES="")
    assert (result.returncode, result.stderr) == (3, "error: PyTorch sees no GPU\n")
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def host_library(builds, tmp_path_factory):
    return command.build_for_host(tmp_path_factory.mktemp("probe"))


@pytest.mark.slow
@pytest.mark.full_grid
def test_a_dry_run_rehearses_its_parts_and_passes_none(host_library, tmp_path, monkeypatch, capsys):
    parts = list(PARTS)
    monkeypatch.setattr(command, "build_for_host", lambda *_: host_library)
    monkeypatch.setattr(sys, "argv", ["", "-o", str(tmp_path / "kernels.json"), "--dry", "--only", *parts])
    assert command.main() == 0
    ran = stages(tmp_path / "kernels.json")
    assert {name: stage["status"] for name, stage in ran.items()} == dict.fromkeys(parts, "rehearsed")
    assert " us " not in capsys.readouterr().out
    swept = " ".join(each["name"] for each in ran["sweep"]["results"])
    assert all(name in swept for name, _ in Tuning._fields_)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PARTS if name != "sweep" and not PARTS[name].sanitizer])
@pytest.mark.one_in(2)
def test_each_other_part_runs_on_host_threads(host_library, name):
    torch.manual_seed(0)
    results = list(PARTS[name].run(Kernels(host_library), Host()))
    assert {result["status"] for result in results} - {"skipped"} == {"passed"}, results


def test_an_unknown_part_is_named(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "--only", "benchmarks"])
    with pytest.raises(SystemExit, match="2"):
        command.main()
    assert "there is no part benchmarks" in capsys.readouterr().err


def test_only_the_default_run_is_short_and_has_a_deadline(monkeypatch):
    def parsed(*words):
        monkeypatch.setattr(sys, "argv", ["bench", *words])
        return command.parse_arguments()

    default, whole = parsed(), parsed("--all")
    assert default.total_seconds < 300 < whole.total_seconds
    assert [part.name for part in default.parts if part.times] == ["message_benchmark", "benchmark"]
    assert whole.parts == list(PARTS.values())


def test_a_part_that_fails_or_runs_out_of_time_costs_no_other(tmp_path):
    parts = PARTS["small_cases"], PARTS["equal_bits"], PARTS["sweep"]
    report = ResultFile(tmp_path / "kernels.json", None, parts)
    supervisor.supervise(parts[0], tmp_path / "missing.so", report, dry=True, seconds=None)
    supervisor.supervise(parts[1], tmp_path / "missing.so", report, dry=True, seconds=0.01)
    supervisor.supervise(parts[2], tmp_path / "missing.so", report, dry=True, seconds=0)
    saved = stages(tmp_path / "kernels.json")
    assert [stage["status"] for stage in saved.values()] == ["failed", "unfinished", "unfinished"]
    assert "missing.so" in saved["small_cases"]["detail"]
    assert "stopped at its limit" in saved["equal_bits"]["detail"]
    assert "--only sweep" in saved["sweep"]["detail"]
    assert report.exit_code() == 1


@pytest.mark.slow
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU and a CUDA build of PyTorch")
def test_on_the_gpu(builds, tmp_path):
    result = run_command(tmp_path / "kernels.json", "--no-benchmark")
    assert result.returncode == 0, result.stdout + result.stderr
    assert stages(tmp_path / "kernels.json")["small_cases"]["status"] == "passed"
