"""The kernels as CUDA."""

import ctypes
import os
import subprocess
from pathlib import Path

import pytest
import torch

from plugins.bench.binding import Kernels, make_problem
from tests.plugin.tools import NVCC_FLAGS
from tests.support.grid import by_grid

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_nvcc_compiles_without_warnings(toolchain, tmp_path):
    # The oldest and the newest; between them lies only the vector atomic, which 120 has too. In the usual run
    # the oldest is left to the build in tests/plugin.
    architectures = os.environ.get("CUDAARCHS", by_grid("120-real", "75-real;120-real"))
    options = [f"-DCMAKE_CUDA_ARCHITECTURES={architectures}", f"-DCMAKE_CUDA_FLAGS={NVCC_FLAGS}"]
    subprocess.run(["cmake", "-S", ROOT / "plugins/bench", "-B", tmp_path, *options], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)

    library = tmp_path / "libtrtscatter_probe.so"
    problem = make_problem((1000,), (5000,), (5000,), dtype=torch.float16)
    assert Kernels(library).workspace_size(problem) >= 1000 * 4  # a float32 for each element
    assert ctypes.CDLL(str(library)).trtscatter_launch
