"""Fixtures with the package as a stranger gets it: in a new environment, outside the checkout."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.plugin.tools import ROOT, once, succeed


@dataclass(frozen=True)
class Shell:
    """A user's shell: an activated environment, and a working folder that holds a copy of `models`."""

    environment: Path
    folder: Path

    def run(self, line, exit_code=0):
        """Run a command line in bash, and return what it printed on stdout and stderr."""
        variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        variables["PATH"] = f"{self.environment / 'bin'}{os.pathsep}{variables['PATH']}"
        done = subprocess.run(
            ["bash", "-ec", line],
            cwd=self.folder,
            env=variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == exit_code, f"{line}\n{done.stdout}"
        return done.stdout

    def python(self, code):
        return self.run(f"python -c {shlex.quote(code)}")


def _shell(environment, tmp_path):
    shutil.copytree(ROOT / "models", tmp_path / "models")
    return Shell(environment, tmp_path)


def _uv(*words):
    succeed(sys.executable, "-m", "uv", *words)


@pytest.fixture(scope="session")
def installs(tmp_path_factory):
    """A folder of this test run that all of xdist's processes share."""
    if sys.platform != "linux":
        pytest.skip("needs TensorRT-RTX and bash")
    folder = tmp_path_factory.getbasetemp()
    return (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "installs"


@pytest.fixture(scope="session")
def wheel(installs):
    built = once(installs / "dist", lambda folder: _uv("build", "--wheel", "--out-dir", folder, ROOT))
    return next(built.glob("*.whl"))


@pytest.fixture(scope="session")
def git_url(installs):
    """A repository of the working tree, so that uncommitted changes are tested too."""

    def commit(folder):
        succeed("git", "init", folder)
        succeed("git", f"--git-dir={folder}/.git", "add", ".", cwd=ROOT)
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        succeed("git", *author, "commit", "--no-gpg-sign", "--no-verify", "-m", "Snapshot", cwd=folder)

    return f"git+{once(installs / 'repository', commit).as_uri()}"


@pytest.fixture
def bare_install(installs, wheel, tmp_path):
    """The wheel and only its dependencies, over an earlier onnxruntime, on TRTSCATTER_TEST_PYTHON if set.

    uv installs them, since pip would take several times as long.
    """

    def install(folder):
        _uv("venv", "--python", os.environ.get("TRTSCATTER_TEST_PYTHON", sys.executable), folder / "env")
        for requirement in ("onnxruntime", wheel):
            _uv("pip", "install", "--python", folder / "env", requirement)

    return _shell(once(installs / "bare", install) / "env", tmp_path)


@pytest.fixture(params=["wheel", "git_url"])
def installed(request, installs, tmp_path):
    """The package as pip installs it from a wheel or a git URL, with PyTorch and the tests' other libraries.

    Those are borrowed through a .pth file. That does not bring the editable checkout, itself such a file.
    """

    def install(folder):
        venv.create(folder, symlinks=True)
        (packages,) = folder.glob("lib/python*/site-packages")
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]
        succeed(*pip, "install", "--no-deps", "--no-compile", request.getfixturevalue(request.param))
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    return _shell(once(installs / request.param, install), tmp_path)
