import os
from pathlib import Path
from unittest import mock

import pytest

from tests.plugin import tools
from tests.plugin.driver import Driver
from trtscatter.runtime.machine import this_machine
from trtscatter.runtime.plugin_build import build_plugin


@pytest.fixture(scope="session")
def headers(builds):
    return Path(os.environ["TENSORRT_ROOT"]) if os.environ.get("TENSORRT_ROOT") else tools.fetch_headers()


@pytest.fixture(scope="session")
def plugin_folder(builds, headers):
    """The libraries as `trtscatter plugin build` makes them."""

    def build(folder):
        architecture, flags = ("75", tools.NVCC_FLAGS) if this_machine().missing_gpu else ("native", "")
        with mock.patch.dict(os.environ, TRTSCATTER_PLUGIN_DIR=str(folder), CUDAFLAGS=flags):
            build_plugin([architecture], str(headers), os.cpu_count())

    return tools.once(builds / "plugin libraries", build)


@pytest.fixture(scope="session")
def host_driver(builds, headers):
    kernels = tools.host_kernels(builds, "address,undefined") / "libtrtscatter_kernels_host.a"
    definition = f"-DTRTSCATTER_KERNELS={kernels}"
    folder = tools.once(
        builds / "host driver", lambda folder: tools.build_driver(folder, headers, definition)
    )
    return Driver(folder / "life_cycle", folder / "lib" / "libtrtscatter.so")


@pytest.fixture(scope="session")
def gpu_driver(request, builds, headers):
    if reason := this_machine().missing_gpu:
        pytest.skip(reason)
    folder = tools.once(builds / "gpu driver", lambda folder: tools.build_driver(folder, headers))
    return Driver(folder / "life_cycle", request.getfixturevalue("plugin_folder") / "libtrtscatter.so")


@pytest.fixture(params=["host", "gpu"])
def driver(request):
    return request.getfixturevalue(f"{request.param}_driver")
