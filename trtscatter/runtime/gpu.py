"""Whether this machine has a GPU that CUDA can use."""

import ctypes
import sys


def missing_gpu() -> str | None:
    """Why there is none, or None if there is one."""
    try:
        driver = _driver()
    except OSError:
        return "no GPU: NVIDIA's driver is not installed"
    count = ctypes.c_int()
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return f"no GPU: NVIDIA's driver reports CUDA error {status}"
    return None if count.value else "no GPU: NVIDIA's driver sees no device"


def gpu_name() -> str:
    """Of the GPU that engines run on, where there is one."""
    driver, name = _driver(), ctypes.create_string_buffer(256)
    driver.cuInit(0)
    driver.cuDeviceGetName(name, len(name), 0)
    return f"{name.value.decode(errors='replace')} (SM {compute_capability()})"


def compute_capability() -> int:
    """Of that GPU, as 86 for 8.6."""
    driver, major, minor = _driver(), ctypes.c_int(), ctypes.c_int()
    driver.cuInit(0)
    driver.cuDeviceGetAttribute(ctypes.byref(major), 75, 0)  # COMPUTE_CAPABILITY_MAJOR
    driver.cuDeviceGetAttribute(ctypes.byref(minor), 76, 0)
    return 10 * major.value + minor.value


def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
