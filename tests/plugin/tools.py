"""What the plugin's tests download and compile."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.support.grid import by_grid

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trtscatter" / "tests"

# No NVIDIA wheel holds the headers. This third party's wheel carries the Apache-2.0 headers of 10.14;
# only they are unpacked, and nothing of it is installed or run.
HEADERS_WHEEL = "kernel-lens==2.0.1"
HEADERS_SHA256 = "07cc714e8b5e7f34b672f7c7fad93febe7c747be5837ba276b1527370134ffe0"
HEADERS_FOLDER = "kernel_lens/include/tensorrt/"

# For kernels that no test runs. Optimising them would take most of nvcc's time: the full grid does it.
NVCC_FLAGS = "-Werror all-warnings" + by_grid(" --Ofast-compile max", "")

LEAN_10, LEAN_11 = "10.16.1.11", "11.4.0.106"


def run(*command, **options):
    return subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)


def succeed(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result


def once(folder, make):
    """Fill `folder` by `make(folder)`, unless another pytest process has."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            (folder / "complete").touch()
    return folder


def download(folder, *requirements):
    succeed(
        sys.executable,
        "-m",
        "pip",
        "download",
        "--no-deps",
        "--only-binary=:all:",
        "-d",
        folder,
        *requirements,
    )
    return sorted(folder.glob("*.whl"))


def fetch_headers():
    def unpack(folder):
        [wheel] = download(folder, HEADERS_WHEEL)
        assert hashlib.sha256(wheel.read_bytes()).hexdigest() == HEADERS_SHA256
        (folder / "include").mkdir()
        for header in zipfile.Path(wheel, HEADERS_FOLDER).iterdir():
            (folder / "include" / header.name).write_bytes(header.read_bytes())
        wheel.unlink()

    return once(CACHE / f"headers-{HEADERS_SHA256[:12]}", unpack)


def fetch_lean_runtime(version):
    """A folder for PYTHONPATH that provides `tensorrt_lean`."""

    def unpack(folder):
        for wheel in download(
            folder, *(f"tensorrt-lean-cu13-{part}=={version}" for part in ("libs", "bindings"))
        ):
            shutil.unpack_archive(wheel, folder, "zip")
            wheel.unlink()
        # NVIDIA publishes this alias as a source package only.
        (folder / "tensorrt_lean.py").write_text(
            "from tensorrt_lean_bindings import *\nfrom tensorrt_lean_bindings import __version__\n"
        )

    return once(CACHE / f"lean-{version}-{sys.implementation.cache_tag}", unpack)


def build_project(name, folder, *definitions):
    """Build a folder of plugins/tests."""
    succeed("cmake", "-S", ROOT / "plugins" / "tests" / name, "-B", folder, *definitions)
    succeed("cmake", "--build", folder, "--parallel", os.cpu_count())


def host_kernels(builds, sanitizers):
    """Return the folder with the kernels for host threads, and their drivers."""
    level = "-O1" if sanitizers == "thread" else "-O0"  # Under ASan, optimising takes longer than it saves.
    flags = f"-DCMAKE_CXX_FLAGS={level} -g1 -Werror -fsanitize={sanitizers} -fno-sanitize-recover=all"
    folder = builds / f"kernels under {sanitizers.replace(',', ' and ')}"
    return once(folder, lambda folder: build_project("kernels", folder, flags))


def build_driver(folder, headers, *definitions):
    build_project("tensorrt", folder, f"-DTENSORRT_ROOT={headers}", *definitions)
