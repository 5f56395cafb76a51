"""What this machine can do: its driver, its GPU, its CUDA runtime and its TensorRT.

Each obstacle is a sentence that gives the cause and the remedy.
"""

import ctypes
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from trtscatter.errors import UnavailableError
from trtscatter.runtime.child import ChildCrash, call_in_child
from trtscatter.runtime.cuda_packages import cuda_runtimes, tensorrt_cuda_major
from trtscatter.target import RTX, Target, installed_standard, is_installed

# The first driver for each major version of CUDA.
_FIRST_DRIVERS = {11: "r450", 12: "r525", 13: "r580"}
# TensorRT-RTX leaves older cards out unless it is asked for them.
_OLDEST_RTX_DEFAULT = 80
_TURING, _VOLTA = 75, 70
_NO_DEVICE = 100
_MAJOR_ATTRIBUTE, _MINOR_ATTRIBUTE = 75, 76
_CHECK_DRIVER = "check that `nvidia-smi` works, and restart the machine if the driver was just updated"
CHECK_CUDA = f"{_CHECK_DRIVER}; a container needs `--gpus all`"


@dataclass(frozen=True)
class Gpu:
    name: str
    # 86 for 8.6.
    capability: int

    def __str__(self) -> str:
        return f"{self.name} (SM {self.capability})"


@dataclass(frozen=True, kw_only=True)
class Machine:
    # The newest CUDA that the driver runs.
    driver: tuple[int, int] | None = None
    # CUDA's first device, on which engines run.
    gpu: Gpu | None = None
    missing_gpu: str | None = None
    # The compute capabilities that the installed TensorRT-RTX builds for. Empty if there is no GPU.
    rtx_capabilities: tuple[int, ...] = ()

    @property
    def cuda_runtime(self) -> Path | None:
        """The newest CUDA runtime from pip that the driver supports.

        It only moves buffers, so it suits any TensorRT.
        """
        found = cuda_runtimes()
        usable = [major for major in found if self.driver is None or major <= self.driver[0]]
        return found[max(usable)] if usable else None

    def default_capabilities(self, target: Target) -> tuple[int, ...]:
        """Return the capabilities to build for so that the engine runs here; empty if the default does."""
        known = self.rtx_capabilities if target.is_rtx else ()
        if self.gpu is None or self.gpu.capability not in known or self.gpu.capability >= _OLDEST_RTX_DEFAULT:
            return ()
        return (self.gpu.capability, *(each for each in known if each >= _OLDEST_RTX_DEFAULT))

    def obstacle(self, target: Target, built_for: Sequence[int] | None = None) -> str | None:
        """Why no engine runs here. `built_for` is empty for the builder's default, and None if unknown."""
        if self.gpu is None or self.driver is None:
            return self.missing_gpu
        if target.is_rtx and self._is_foreign_to_rtx(self.gpu.capability):
            remedy = _standard_tensorrt_for(self.gpu.capability, self.driver[0])
            return f"TensorRT-RTX does not run on {self.gpu}: {remedy}"
        found = [_old_driver(target, self.driver), self._other_card(target, self.gpu, built_for)]
        return "; and ".join(filter(None, found)) or None

    def _is_foreign_to_rtx(self, capability: int) -> bool:
        """Return whether TensorRT-RTX cannot run on this card. Cards newer than all that it knows do run."""
        return capability not in self.rtx_capabilities and capability < max(self.rtx_capabilities, default=0)

    def _other_card(self, target: Target, gpu: Gpu, built_for: Sequence[int] | None) -> str | None:
        if not target.is_rtx or built_for is None or gpu.capability not in self.rtx_capabilities:
            return None
        cards = built_for or [each for each in self.rtx_capabilities if each >= _OLDEST_RTX_DEFAULT]
        if gpu.capability in cards:
            return None
        return (
            f"the engine is for SM {', '.join(map(str, cards))}, and this is {gpu}: {self.rebuilding(target)}"
        )

    def rebuilding(self, target: Target) -> str:
        """How to get an engine for this GPU."""
        if not target.is_rtx or self.gpu is None:
            return "build it on this machine"
        return "build it with --compute-capabilities {}.{}".format(*divmod(self.gpu.capability, 10))

    def turing_remedy(self) -> str:
        """Return the remedy for a model that TensorRT-RTX refuses for SM 75, whatever card is here."""
        is_here = self.gpu is not None and self.gpu.capability == _TURING
        cuda = self.driver[0] if is_here and self.driver else max(_FIRST_DRIVERS)
        return (
            "for SM 75 TensorRT-RTX has no bfloat16, and matrix products only in float16: "
            f"use --fp16, or {_standard_tensorrt_for(_TURING, cuda)}"
        )

    def other_release(self) -> str:
        """The remedy where standard TensorRT does not know this GPU."""
        assert self.gpu is not None and self.driver is not None
        if self.gpu.capability < _TURING:
            return _standard_tensorrt_for(self.gpu.capability, self.driver[0])
        return f"run `pip install --upgrade tensorrt-cu{min(self.driver[0], max(_FIRST_DRIVERS))}`"


def this_machine() -> Machine:
    names = ("LD_LIBRARY_PATH", "PATH", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")
    return _probed(tuple(map(os.environ.get, names)))


def missing_tensorrt(target: Target) -> str | None:
    """Return a message if the target's TensorRT is not installed, else None."""
    if is_installed(target):
        return None
    if target.is_rtx:
        return "TensorRT-RTX is not installed (pip install tensorrt-rtx)"
    other = installed_standard()
    return f"{target.title} is not installed" + (f"; this environment has {other.title}" if other else "")


def import_tensorrt(target: Target) -> ModuleType:
    try:
        return import_module("tensorrt_rtx" if target.is_rtx else "tensorrt")
    except (ImportError, OSError) as error:
        raise UnavailableError(f"{target.title} does not load: {error}") from None


def rtx_capabilities(trt: ModuleType) -> dict[int, Any]:
    members = trt.ComputeCapability.__members__
    return {int(name[2:]): value for name, value in members.items() if name.startswith("SM")}


def _old_driver(target: Target, driver: tuple[int, int]) -> str | None:
    needed = tensorrt_cuda_major(target)
    if needed is None or needed <= driver[0]:
        return None
    remedy = f"update the driver to {_FIRST_DRIVERS[needed]} or later"
    if driver[0] == 12:
        package = "tensorrt-rtx-cu12" if target.is_rtx else "tensorrt-cu12"
        remedy = f"run `pip install {package}` and convert again, or {remedy}"
    return (
        f"the driver runs CUDA up to {driver[0]}.{driver[1]}, "
        f"and this {target.title} is built for CUDA {needed}: {remedy}"
    )


def _standard_tensorrt_for(capability: int, cuda: int) -> str:
    """Return advice on which standard TensorRT to install for this GPU and CUDA version.

    10.4 is the last release for Volta and 8.6 the last for Pascal. Their plain wheels are for CUDA 12.
    """
    if capability < _VOLTA:
        how = "`pip install 'tensorrt==8.6.*'`" + (" and a driver from r525" if cuda < 12 else "")
    elif capability < _TURING and cuda < 12:
        how = "`pip install 'tensorrt-cu11<10.5'`, since trtscatter[tensorrt] needs a newer driver"
    elif capability < _TURING:
        how = "`pip install 'trtscatter[tensorrt]' 'tensorrt<10.5'`"
    elif cuda < 13:
        how = f"`pip install tensorrt-cu{cuda}`, since trtscatter[tensorrt] needs a newer driver"
    else:
        how = "`pip install 'trtscatter[tensorrt]'`"
    return f"use standard TensorRT, with {how}"


@cache
def _probed(_environment: tuple[str | None, ...]) -> Machine:
    """Probe the machine, once for each environment.

    A child process does it: a broken driver may crash, and a process that has started CUDA cannot fork.
    """
    try:
        machine = call_in_child(_ask_driver)
    except ChildCrash as crash:
        return Machine(missing_gpu=f"no GPU: the process that asked NVIDIA's driver {crash}; {_CHECK_DRIVER}")
    if machine.gpu is None or not is_installed(RTX):
        return machine
    try:
        return replace(machine, rtx_capabilities=call_in_child(_ask_rtx))
    except (ChildCrash, UnavailableError):  # The build will say so, if TensorRT-RTX is the target.
        return machine


def _ask_driver() -> Machine:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Machine(missing_gpu="no GPU: NVIDIA's driver is not installed")
    number, count, device, major, minor = (ctypes.c_int() for _ in range(5))
    driver.cuDriverGetVersion(ctypes.byref(number))
    version = number.value // 1000, number.value % 1000 // 10
    name = ctypes.create_string_buffer(256)
    status = (
        driver.cuInit(0)
        or driver.cuDeviceGetCount(ctypes.byref(count))
        or (0 if count.value else _NO_DEVICE)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR_ATTRIBUTE, device)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR_ATTRIBUTE, device)
    )
    if status == _NO_DEVICE:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        hint = "" if visible is None else f", with CUDA_VISIBLE_DEVICES={visible!r}"
        return Machine(driver=version, missing_gpu=f"no GPU: NVIDIA's driver sees no device{hint}")
    if status:
        reason = f"no GPU: NVIDIA's driver reports CUDA error {status}; {CHECK_CUDA}"
        return Machine(driver=version, missing_gpu=reason)
    gpu = Gpu(name.value.decode(errors="replace"), 10 * major.value + minor.value)
    return Machine(driver=version, gpu=gpu)


def _ask_rtx() -> tuple[int, ...]:
    return tuple(sorted(rtx_capabilities(import_tensorrt(RTX))))
