"""The package as a stranger gets it: in a fresh environment, outside the checkout."""

import os
import shutil
import subprocess
import sys
import venv

import pytest

from tests.plugin import tools
from tests.support.cases import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="TensorRT-RTX and nvcc")]


def run(*command, cwd, **environment):
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command, cwd=cwd, env=clean | environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Holds `env`, where the wheel is installed over an onnxruntime that was there before."""
    folder = tmp_path_factory.mktemp("stranger")
    venv.create(folder / "env", with_pip=True)
    pip = folder / "env" / "bin" / "pip"
    run(pip, "install", "onnxruntime", cwd=folder)
    run(pip, "wheel", "--no-deps", ROOT, cwd=folder)
    run(pip, "install", *folder.glob("trtscatter-*.whl"), cwd=folder)
    shutil.copy(ROOT / "models" / "histogram.onnx", folder)
    yield folder
    shutil.rmtree(folder)


def test_convert(home):
    report = run(
        "env/bin/trtscatter", "convert", "histogram.onnx", "-o", "a.engine", "--require-verify", cwd=home
    )
    assert "onnxruntime" in report
    assert (home / "a.engine").stat().st_size > 0


def test_the_engines_process_loads_the_cuda_runtime_that_came_with_it(home):
    code = "from tests.support.engines_process import loaded_runtime; print(loaded_runtime())"
    loaded = run("env/bin/python", "-c", f"import sys; sys.path.append({str(ROOT)!r}); {code}", cwd=home)
    assert loaded.startswith(str(home / "env"))


def test_torch_is_not_installed_with_it(home):
    assert "torch" not in run("env/bin/pip", "freeze", cwd=home)


@pytest.mark.skipif(not (shutil.which("nvcc") and shutil.which("cmake")), reason="needs nvcc and cmake")
def test_plugin_build(home):
    headers = os.environ.get("TENSORRT_ROOT") or str(tools.fetch_headers())
    environment = {"TENSORRT_ROOT": headers, "TRTSCATTER_PLUGIN_DIR": str(home / "plugin")}
    run("env/bin/trtscatter", "plugin", "build", "--arch", "86", cwd=home, **environment)
    library = run("env/bin/trtscatter", "plugin", "path", cwd=home, **environment).strip()
    assert (home / library).stat().st_size > 0
