"""Compiles the kernels into a library for ctypes, by nvcc alone: a GPU machine may lack CMake."""

import os
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_BENCH = Path(__file__).resolve().parent
_KERNELS, _HOST = _BENCH.parent / "kernels", _BENCH.parent / "tests" / "kernels"
_SHARED_SOURCES = [*sorted(_KERNELS.glob("*.cpp")), _BENCH / "probe.cpp", _BENCH / "baseline.cu"]


def add_toolkit_to_path() -> None:
    """The toolkit's installer leaves nvcc and compute-sanitizer off PATH."""
    homes = filter(None, [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"])
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), *(f"{home}/bin" for home in homes)])


def build_for_gpu(folder: Path, architectures: Sequence[str], *options: str) -> Path:
    """`architectures` are compute capabilities such as "90"."""
    codes = [f"-gencode=arch=compute_{each},code=sm_{each}" for each in architectures]
    sources = [*sorted(_KERNELS.rglob("*.cu")), *_SHARED_SOURCES]
    return _build(folder, sources, ["-O3", "-DNDEBUG", *codes, f"-I{_KERNELS / 'cuda'}", *options], codes)


def build_for_host(folder: Path) -> Path:
    """The same kernels on host threads. Like all CUDA code, they read floats as integers and as vectors."""
    sources = [_HOST / "launch.cpp", _HOST / "grid.cpp", *_SHARED_SOURCES]
    options = ["-x", "c++", "-O1", "-Xcompiler=-fno-strict-aliasing,-pthread", f"-I{_HOST}"]
    return _build(folder, sources, options, ["-cudart=none", "-Xcompiler=-pthread"])


def _build(folder: Path, sources: Sequence[Path], compiling: Sequence[str], linking: Sequence[str]) -> Path:
    def compile_one(source: Path) -> Path:
        made = folder / f"{source.name}.o"
        _nvcc("-std=c++17", "-Xcompiler=-fPIC", f"-I{_KERNELS}", *compiling, "-c", source, "-o", made)
        return made

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_one, sources))
    library = folder / "libtrtscatter_probe.so"
    # -Bsymbolic, because PyTorch brings its own CUDA runtime and its own CUB.
    _nvcc("-shared", "-Xlinker=-Bsymbolic", *linking, *objects, "-o", library)
    return library


def _nvcc(*arguments: str | Path) -> None:
    subprocess.run(["nvcc", *arguments], check=True)
