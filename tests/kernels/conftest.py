import pytest

from tests.kernels.driver import Driver
from tests.plugin.tools import host_kernels


@pytest.fixture(scope="session")
def asan(builds):
    return Driver(host_kernels(builds, "address,undefined"))


@pytest.fixture(scope="session")
def tsan(builds):
    return Driver(host_kernels(builds, "thread"))
