"""The kernels as CUDA."""

import ctypes
import os
import re

import pytest
import torch

from plugins.bench.binding import Kernels, make_problem
from plugins.bench.build import build_for_gpu
from tests.plugin.tools import NVCC_FLAGS


@pytest.mark.slow
@pytest.mark.full_grid
def test_nvcc_compiles_without_warnings(builds, tmp_path):
    # The oldest and the newest; between them lies only the vector atomic, which 120 has too.
    architectures = re.findall(r"\d+", os.environ.get("CUDAARCHS", "75;120"))
    library = build_for_gpu(tmp_path, architectures, *NVCC_FLAGS.split())
    problem = make_problem((1000,), (5000,), (5000,), dtype=torch.float16)
    assert Kernels(library).workspace_size(problem) >= 1000 * 4  # a float32 for each element
    assert ctypes.CDLL(str(library)).trtscatter_launch
