"""`trtscatter plugin build` and `plugin path`."""

import ctypes
import os
import shutil
import sys
from subprocess import CompletedProcess
from unittest import mock

import pytest

from tests.plugin import tools
from trtscatter.cli.main import main
from trtscatter.runtime import plugin_library
from trtscatter.runtime.plugin_build import _cmake_architectures


@pytest.fixture
def plugin(tmp_path, capfd):
    def command(*arguments, **variables):
        with mock.patch.dict(os.environ, {"TRTSCATTER_PLUGIN_DIR": str(tmp_path / "out"), **variables}):
            code = main(["plugin", *map(str, arguments)])
        printed = capfd.readouterr()
        return CompletedProcess(arguments, code, printed.out, " ".join(printed.err.split()))

    return command


def test_path_prints_only_the_path(plugin, plugin_folder):
    for flags, name in (((), "libtrtscatter.so"), (("--self-registering",), "libtrtscatter_register.so")):
        result = plugin("path", *flags, TRTSCATTER_PLUGIN_DIR=str(plugin_folder))
        assert (result.returncode, result.stdout) == (0, f"{plugin_folder / name}\n")


def test_path_before_a_build_says_what_to_run(plugin):
    result = plugin("path")
    assert (result.returncode, result.stdout) == (3, "")
    assert "trtscatter plugin build" in result.stderr


def test_the_default_build_has_machine_code_for_jetson_orin(headers, tmp_path, monkeypatch):
    monkeypatch.delenv("CUDAARCHS", raising=False)
    options = [f"-DTENSORRT_ROOT={headers}", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
    tools.succeed("cmake", "-S", tools.ROOT / "plugins", "-B", tmp_path, *options)
    assert "code=[sm_87]" in (tmp_path / "compile_commands.json").read_text()


def test_a_build_leaves_only_the_two_libraries(plugin_folder):
    left = {path.name for path in plugin_folder.iterdir()} - {"complete"}
    assert left == {"libtrtscatter.so", "libtrtscatter_register.so"}


@pytest.mark.parametrize(
    ("name", "exported"),
    [("libtrtscatter.so", {"getCreators", "setLoggerFinder"}), ("libtrtscatter_register.so", set())],
)
def test_a_library_needs_neither_tensorrt_nor_cuda_and_hides_its_symbols(plugin_folder, name, exported):
    symbols = tools.succeed(
        "nm", "--dynamic", "--defined-only", "--just-symbols", plugin_folder / name
    ).stdout
    assert set(symbols.split()) == exported
    needed = [
        line
        for line in tools.succeed("readelf", "-d", plugin_folder / name).stdout.splitlines()
        if "NEEDED" in line
    ]
    assert needed
    assert not [line for line in needed if "libnv" in line or "libcu" in line]


def test_no_symbol_is_left_undefined(plugin_folder):
    assert ctypes.CDLL(str(plugin_folder / "libtrtscatter.so"), os.RTLD_NOW).getCreators


def test_missing_headers_are_named_and_an_earlier_build_stays(plugin, builds, tmp_path):
    earlier = tmp_path / "out" / "libtrtscatter.so"
    earlier.parent.mkdir()
    earlier.write_text("earlier")
    result = plugin("build", TENSORRT_ROOT=str(tmp_path))
    assert result.returncode == 3
    assert "NvInferRuntime.h was not found" in result.stderr
    assert "libnvinfer-headers-dev" in result.stderr
    assert [(path, path.read_text()) for path in earlier.parent.iterdir()] == [(earlier, "earlier")]


@pytest.mark.parametrize(
    ("version_header", "version"),
    [
        ("#define NV_TENSORRT_MAJOR 8 //!< 1\n#define NV_TENSORRT_MINOR 6\n", "8.6"),
        ("#define NV_TENSORRT_MAJOR 10\n#define NV_TENSORRT_MINOR 0\n", "10.0"),
        (
            "#define TRT_MAJOR_RTX 1\n#define TRT_MINOR_RTX 7\n#define NV_TENSORRT_MAJOR TRT_MAJOR_RTX\n",
            "1.7",
        ),
    ],
)
@pytest.mark.one_in(2)
def test_headers_that_take_no_plugin_are_refused(plugin, builds, tmp_path, version_header, version):
    (tmp_path / "NvInferRuntime.h").touch()
    (tmp_path / "NvInferVersion.h").write_text(version_header)
    result = plugin("build", "--tensorrt-root", tmp_path)
    assert result.returncode == 3
    assert f"are of version {version}." in result.stderr


def test_a_missing_nvcc_is_named(plugin, builds):
    result = plugin("build", CUDACXX="no-such-nvcc")
    assert result.returncode == 3
    assert "no-such-nvcc was not found. Install the CUDA toolkit" in result.stderr


def test_an_architecture_that_nvcc_lacks_is_named(plugin, headers):
    result = plugin("build", "--arch", "99", "--tensorrt-root", headers)
    assert result.returncode == 3
    assert result.stderr.endswith("'compute_99'. Check --arch, or use a newer CUDA toolkit")


def test_native_needs_a_gpu(plugin):
    result = plugin("build", "--arch", "native", CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 3
    assert "--arch native found no GPU" in result.stderr


def test_a_missing_cmake_is_named(plugin, tmp_path):
    if shutil.which("cmake", path=os.path.dirname(sys.executable)):  # noqa: PTH120
        pytest.skip("cmake is installed beside this Python")
    result = plugin("build", PATH=str(tmp_path))
    assert result.returncode == 3
    assert "pip install cmake" in result.stderr


@pytest.mark.parametrize(
    "typed", [["86,90"], ["8.6", "9.0"], ["sm_86, SM90"], ["8.6;9.0+PTX"], ["86", "90", "86,"]]
)
def test_architectures_as_users_type_them(typed):
    assert _cmake_architectures(typed) == "86;90"


@pytest.mark.parametrize(
    "arguments", [("--arch", "ampere"), ("--arch", "61"), ("--arch", ""), ("--jobs", "0")]
)
@pytest.mark.one_in(2)
def test_bad_options_are_usage_errors(plugin, arguments):
    result = plugin("build", *arguments)
    assert result.returncode == 2
    assert arguments[0] in result.stderr


def test_other_sources_do_not_find_an_older_build(tmp_path, monkeypatch):
    monkeypatch.delenv("TRTSCATTER_PLUGIN_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    before = plugin_library.library_folder()
    sources = shutil.copytree(plugin_library.source_folder(), tmp_path / "sources")
    monkeypatch.setattr(plugin_library, "source_folder", lambda: sources)
    assert plugin_library.library_folder() == before
    with (sources / "kernels" / "trtscatter.h").open("a") as header:
        header.write("\n")
    assert plugin_library.library_folder() != before
    assert before.is_relative_to(tmp_path / "cache")
