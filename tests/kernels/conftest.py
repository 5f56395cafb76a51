import shutil

import pytest

from tests.kernels.driver import Driver


@pytest.fixture(scope="session")
def toolchain():
    for tool in ("cmake", "nvcc"):
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not on PATH")


@pytest.fixture(scope="session")
def asan(toolchain, tmp_path_factory):
    # Optimising this one takes longer than it saves.
    return Driver(tmp_path_factory.mktemp("asan"), "address,undefined", "-O0")


@pytest.fixture(scope="session")
def tsan(toolchain, tmp_path_factory):
    return Driver(tmp_path_factory.mktemp("tsan"), "thread", "-O1")
