"""The installed package works outside the checkout. In CI, `bare_install` is on Python 3.10."""

import shutil
from pathlib import Path

import pytest

from tests.support.cases import ROOT

pytestmark = pytest.mark.slow


def test_convert_with_only_the_declared_dependencies(bare_install):
    (bare_install.folder / "pyproject.toml").write_text("[tool.trtscatter]\nrequire-verify = true\n")
    report = bare_install.run("trtscatter convert models/histogram.onnx -o a.engine")
    assert "in onnxruntime" in report and len(report.splitlines()) <= 12
    assert (bare_install.folder / "a.engine").stat().st_size > 0
    assert not list(bare_install.environment.glob("lib/*/site-packages/torch*"))


def test_every_module_loads_on_that_python(bare_install):
    bare_install.python("""
import importlib, pathlib, trtscatter
package = pathlib.Path(trtscatter.__file__).parent
for path in package.rglob("*.py"):
    parts = path.relative_to(package.parent).with_suffix("").parts
    if parts[1] in ("pytorch", "__main__"):
        compile(path.read_bytes(), path, "exec")
    elif parts[-1] != "__init__":
        importlib.import_module(".".join(parts))
""")


def test_the_engines_process_loads_the_cuda_runtime_that_came_with_it(bare_install):
    code = "from tests.support.engines_process import loaded_runtime; print(loaded_runtime())"
    loaded = bare_install.python(f"import sys; sys.path.append({str(ROOT)!r}); {code}")
    assert loaded.splitlines()[-1].startswith(str(bare_install.environment))


def test_a_wheel_and_a_git_url_give_the_command_and_every_module(installed):
    """test_guide.py runs the commands."""

    def modules(package):
        return {path.relative_to(package): path.read_bytes() for path in package.rglob("*.py")}

    package = Path(installed.python("import trtscatter; print(trtscatter.__path__[0])").strip())
    assert package.is_relative_to(installed.environment)
    assert modules(package) == modules(ROOT / "trtscatter")
    assert "convert" in installed.run(f"{installed.environment}/bin/trtscatter --help")


def test_the_plugins_sources_are_those_that_the_plugins_tests_compile(installed):
    def contents(folder):
        paths = [folder / "CMakeLists.txt", *folder.glob("kernels/**/*.*"), *folder.glob("tensorrt/**/*.*")]
        return {path.relative_to(folder): path.read_bytes() for path in paths}

    (carried,) = installed.environment.glob("lib/*/site-packages/trtscatter/_plugins")
    assert contents(carried) == contents(ROOT / "plugins")


@pytest.mark.skipif(not (shutil.which("nvcc") and shutil.which("cmake")), reason="needs nvcc and cmake")
def test_plugin_build_runs_those_sources_up_to_their_search_for_headers(bare_install):
    line = "TRTSCATTER_PLUGIN_DIR=plugin trtscatter plugin build --tensorrt-root models"
    assert "NvInferRuntime.h was not found" in bare_install.run(line, exit_code=3)
