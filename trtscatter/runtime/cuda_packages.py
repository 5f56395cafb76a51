"""Which CUDA the installed wheels hold, found without loading them."""

from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from trtscatter.target import Target

RUNTIME_PACKAGES = {13: "nvidia-cuda-runtime", 12: "nvidia-cuda-runtime-cu12", 11: "nvidia-cuda-runtime-cu11"}


def cuda_runtimes() -> dict[int, Path]:
    """The CUDA runtime's library, by major version."""
    return {
        major: path
        for major, package in RUNTIME_PACKAGES.items()
        for file in _files(package)
        if file.name.startswith((f"libcudart.so.{major}", f"cudart64_{major}"))
        and (path := Path(file.locate())).is_file()
    }


def tensorrt_cuda_major(target: Target) -> int | None:
    """Return the major CUDA version of the installed TensorRT, or None if it is not from pip.

    The wheels for each CUDA write the same files, so pip may list several. The files' sizes tell which won.
    """
    package = "tensorrt_rtx" if target.is_rtx else "tensorrt"
    if (spec := find_spec(f"{package}_libs")) is None or spec.origin is None:
        return None
    sizes = {path.name: path.stat().st_size for path in Path(spec.origin).parent.iterdir()}
    for major in RUNTIME_PACKAGES:
        largest = max(_files(f"{package}_cu{major}_libs"), key=lambda file: file.size or 0, default=None)
        if largest is not None and sizes.get(largest.name) == largest.size:
            return major
    return None


def _files(package: str) -> list[metadata.PackagePath]:
    return next((found.files or [] for found in metadata.distributions(name=package)), [])
