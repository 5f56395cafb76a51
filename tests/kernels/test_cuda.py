"""The kernels as CUDA: nvcc compiles them, and a GPU, where there is one, runs them."""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from plugins.bench.binding import Kernels, make_problem

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_nvcc_compiles_without_warnings(toolchain, tmp_path):
    # The oldest and the newest; between them lies only the vector atomic, which 120 has too.
    architectures = os.environ.get("CUDAARCHS", "75-real;120-real")
    options = [f"-DCMAKE_CUDA_ARCHITECTURES={architectures}", "-DCMAKE_CUDA_FLAGS=-Werror all-warnings"]
    subprocess.run(["cmake", "-S", ROOT / "plugins/bench", "-B", tmp_path, *options], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)

    library = tmp_path / "libtrtscatter_probe.so"
    problem = make_problem((1000,), (5000,), (5000,), dtype=torch.float16)
    assert Kernels(library).workspace_size(problem) >= 1000 * 4  # a float32 for each element
    assert ctypes.CDLL(str(library)).trtscatter_launch


def run_command(output, *options, **environment):
    command = [sys.executable, "-m", "plugins.bench", "-o", output, *options]
    return subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)


def test_the_gpu_command_does_not_pass_without_a_gpu(toolchain, tmp_path):
    result = run_command(tmp_path / "kernels.json", CUDA_VISIBLE_DEVICES="")
    assert (result.returncode, result.stderr) == (3, "error: PyTorch sees no GPU\n")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU and a CUDA build of PyTorch")
def test_on_the_gpu(toolchain, tmp_path):
    result = run_command(tmp_path / "kernels.json", "--no-benchmark")
    assert result.returncode == 0, result.stdout + result.stderr
    assert json.loads((tmp_path / "kernels.json").read_text())["stages"][0]["status"] == "passed"
