"""Compile the plugin libraries from the sources that the package carries."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from trtscatter import progress
from trtscatter.errors import TrtscatterError, UnavailableError, UsageError
from trtscatter.files import staged, user_path
from trtscatter.runtime.machine import this_machine
from trtscatter.runtime.plugin_library import LIBRARY, SELF_REGISTERING_LIBRARY, library_folder, source_folder

_SHOWN_LINES = 40


def build_plugin(architectures: Sequence[str], tensorrt_root: str | None, jobs: int) -> Path:
    """Build both libraries and return the one with `getCreators`. A failure leaves an earlier build whole."""
    definitions = _definitions(architectures, tensorrt_root)
    cmake = _find_cmake()
    folder = library_folder()
    with staged(folder / "build") as tree:
        progress.step("Looking for nvcc and TensorRT's headers")
        configured = _run([cmake, "-S", str(source_folder()), "-B", str(tree), *definitions])
        if configured.returncode:
            raise UnavailableError(f"cannot build the plugin: {_cmake_error(configured.stdout)}")
        found = re.findall(r"^-- (TensorRT .*)", configured.stdout, re.MULTILINE)[0]
        progress.step(f"Compiling the plugin with {found}")
        compiled = _run([cmake, "--build", str(tree), "--parallel", str(jobs)])
        if compiled.returncode:
            raise TrtscatterError(f"the plugin did not compile:\n{_last_lines(compiled.stdout)}")
        for name in (SELF_REGISTERING_LIBRARY, LIBRARY):
            (tree / "lib" / name).replace(folder / name)  # a new file: a running server keeps the old one
    return folder / LIBRARY


def _definitions(architectures: Sequence[str], tensorrt_root: str | None) -> list[str]:
    definitions = []
    if architectures:
        definitions.append(f"-DCMAKE_CUDA_ARCHITECTURES={_cmake_architectures(architectures)}")
    if root := tensorrt_root or os.environ.get("TENSORRT_ROOT"):
        definitions.append(f"-DTENSORRT_ROOT={user_path(root).absolute()}")
    return definitions


def _cmake_architectures(given: Sequence[str]) -> str:
    words = re.split(r"[,; ]+", " ".join(given).strip(",; ").lower())
    if words == ["native"]:
        if reason := this_machine().missing_gpu:
            raise UnavailableError(f"--arch native found {reason}. Name compute capabilities, such as 86,90")
        return "native"
    numbers = []
    for word in words:
        match = re.fullmatch(r"(?:sm_?|compute_)?(\d{1,2})\.?(\d)(?:\+ptx)?", word)
        if not match or int(match[1] + match[2]) < 75:
            raise UsageError(
                f"--arch {word!r}: give compute capabilities from 7.5 on, such as 86,90, or native alone"
            )
        numbers.append(match[1] + match[2])
    return ";".join(dict.fromkeys(numbers))


def _find_cmake() -> str:
    if sys.platform != "linux":
        raise UnavailableError("the plugin builds on Linux only; `--strategy native` needs no plugin")
    cmake = shutil.which("cmake", path=sysconfig.get_path("scripts")) or shutil.which("cmake")
    if cmake is None:
        raise UnavailableError("cannot build the plugin: cmake was not found. Run `pip install cmake`")
    return cmake


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace", check=False
    )


def _cmake_error(log: str) -> str:
    """Extract the cause from CMake's log, where our own messages are one indented, wrapped paragraph."""
    if refusal := re.search(r"nvcc fatal *: *(Unsupported gpu architecture.*)", log):
        return f"nvcc says: {refusal[1]}. Check --arch, or use a newer CUDA toolkit"
    match = re.search(r"^CMake Error at .*\n((?:  .*\n)+)(?:Call Stack|\n\n)", log, re.MULTILINE)
    return " ".join(match[1].split()) if match else f"CMake failed:\n{_last_lines(log)}"


def _last_lines(log: str) -> str:
    return "\n".join(log.splitlines()[-_SHOWN_LINES:])
