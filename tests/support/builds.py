"""Where the tests of the kernels and of the plugin compile."""

import os
import shutil

import pytest


@pytest.fixture(scope="session")
def builds(tmp_path_factory):
    """A folder of this test run that all of xdist's processes share."""
    for program in ("cmake", "nvcc"):
        if not shutil.which(program):
            pytest.skip(f"{program} is not on PATH")
    folder = tmp_path_factory.getbasetemp()
    return folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
