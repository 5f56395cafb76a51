"""Where an engine's tensors lie on the GPU: in Polygraphy's arrays for NumPy, in torch's own for tensors."""

import math
import weakref
from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from trtscatter.runtime.arrays import Array, Device, copied, loaded_torch, moved, torch_dtype

# TensorRT requires this of every address, and takes no null address even for an empty tensor.
_ALIGNMENT = 256


class DeviceMemory(Protocol):
    """The buffers of one run by tensor name, and the stream that it runs on."""

    stream: int

    def upload(self, name: str, array: Array, *, is_overwritten: bool) -> int:
        """Return the address of an input. One that the engine overwrites is never the caller's own."""

    def reserve(self, name: str, nbytes: int) -> int:
        """Return the address of room for an output."""

    def synchronize(self) -> None: ...

    def result(self, name: str, dtype: np.dtype, shape: tuple[int, ...]) -> Array:
        """Return a buffer's content, after `synchronize`. Later runs do not change it."""


class StagingMemory:
    """Device buffers through which NumPy arrays are copied. They are kept from run to run.

    Bytes are copied with the plain wrapper: Polygraphy's array helpers import torch, and lack bfloat16.
    """

    def __init__(self) -> None:
        from polygraphy import cuda

        self._cuda, self._buffers, self._stream = cuda, dict[str, Any](), cuda.Stream()
        self.stream: int = self._stream.ptr
        # CUDA may be gone when the interpreter exits, and the process's end frees all of it anyway.
        weakref.finalize(self, _free, self._buffers.values(), self._stream).atexit = False

    def upload(self, name: str, array: Array, *, is_overwritten: bool) -> int:
        host = np.ascontiguousarray(array)
        address = self.reserve(name, host.nbytes)
        if host.nbytes:
            kind = self._cuda.MemcpyKind.HostToDevice
            self._cuda.wrapper().memcpy(address, host.ctypes.data, host.nbytes, kind, self.stream)
        return address

    def reserve(self, name: str, nbytes: int) -> int:
        if name not in self._buffers:
            self._buffers[name] = self._cuda.DeviceArray.raw((0,))
        return self._buffers[name].resize((max(nbytes, 1),)).ptr

    def synchronize(self) -> None:
        self._stream.synchronize()

    def result(self, name: str, dtype: np.dtype, shape: tuple[int, ...]) -> Array:
        host = np.empty(shape, dtype)
        if host.nbytes:
            kind = self._cuda.MemcpyKind.DeviceToHost
            self._cuda.wrapper().memcpy(host.ctypes.data, self._buffers[name].ptr, host.nbytes, kind)
        return host


def _free(buffers: Iterable[Any], stream: Any) -> None:
    for each in (*buffers, stream):
        each.free()


class TorchMemory:
    """Tensors from torch's allocator for one run, on the caller's current stream."""

    def __init__(self, device: Device) -> None:
        self._torch, self._device, self._tensors = loaded_torch(), device, dict[str, Any]()
        self._stream = self._torch.cuda.current_stream(device)
        self.stream: int = self._stream.cuda_stream

    def upload(self, name: str, array: Array, *, is_overwritten: bool) -> int:
        tensor = moved(array, self._device).resolve_neg()
        if not tensor.numel():
            return self.reserve(name, 0)
        if is_overwritten or not tensor.is_contiguous() or tensor.data_ptr() % _ALIGNMENT:
            tensor = copied(tensor)
        self._tensors[name] = tensor
        return tensor.data_ptr()

    def reserve(self, name: str, nbytes: int) -> int:
        room = self._torch.empty(max(nbytes, 1), dtype=self._torch.uint8, device=self._device)
        self._tensors[name] = room
        return room.data_ptr()

    def synchronize(self) -> None:
        self._stream.synchronize()

    def result(self, name: str, dtype: np.dtype, shape: tuple[int, ...]) -> Array:
        if not (nbytes := math.prod(shape) * dtype.itemsize):
            return self._torch.empty(shape, dtype=torch_dtype(dtype), device=self._device)
        raw = self._tensors[name].reshape(-1).view(self._torch.uint8)
        return raw[:nbytes].view(torch_dtype(dtype)).reshape(shape)
