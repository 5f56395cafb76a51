"""Whether this machine has a GPU that CUDA can use."""

import ctypes
import sys


def missing_gpu() -> str | None:
    """Why there is none, or None if there is one."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "no GPU: NVIDIA's driver is not installed"
    count = ctypes.c_int()
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return f"no GPU: NVIDIA's driver reports CUDA error {status}"
    return None if count.value else "no GPU: NVIDIA's driver sees no device"
