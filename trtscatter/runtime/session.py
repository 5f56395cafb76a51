"""An engine in this process, run through TensorRT's own API: the one path to the GPU.

`load` calls it directly, and `validate` in a child process.
"""

import ctypes
import math
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from trtscatter.errors import UnavailableError, UsageError
from trtscatter.files import reading
from trtscatter.profiles.profile import Profile, ShapeRange
from trtscatter.runtime.arrays import Array, Device, converted, loaded_torch, named_type, to_numpy
from trtscatter.runtime.build import recording_logger
from trtscatter.runtime.cuda_packages import RUNTIME_PACKAGES
from trtscatter.runtime.device_memory import DeviceMemory, StagingMemory, TorchMemory
from trtscatter.runtime.engine_file import EngineError, EngineFile, cuda_obstacle, load_failure, run_failure
from trtscatter.runtime.machine import CHECK_CUDA, Machine, import_tensorrt
from trtscatter.runtime.plugin_library import load_plugins
from trtscatter.target import Target

# TensorRT keeps a pointer to the first logger of a process, so that one must never be freed.
_shared_logger = cache(recording_logger)
_TYPE_NAMES = {"FLOAT": "float32", "HALF": "float16", "BF16": "bfloat16", "FP8": "float8_e4m3fn"}


def start_cuda(target: Target, machine: Machine) -> None:
    """Have Polygraphy load the CUDA runtime, and make a stream with it."""
    from polygraphy import cuda
    from polygraphy.exception import PolygraphyException

    try:
        with _searched_first(machine.cuda_runtime):
            cuda.wrapper()
    except (OSError, PolygraphyException) as error:
        package = RUNTIME_PACKAGES.get(machine.driver[0] if machine.driver else 0, "nvidia-cuda-runtime")
        remedy = f"run `pip install --force-reinstall {package}`"
        raise UnavailableError(
            f"the CUDA runtime does not load: {remedy}. The loader says: {error}"
        ) from None
    try:
        cuda.Stream().free()
    except PolygraphyException as error:
        complaint = str(error).partition(". ")[0]
        cause = cuda_obstacle(complaint) or f"CUDA does not work here for {target.title}: {CHECK_CUDA}"
        raise UnavailableError(f"{cause} ({complaint})") from None


@contextmanager
def _searched_first(library: Path | None) -> Iterator[None]:
    """Put the library's folder where Polygraphy looks first, and then restore the caller's environment."""
    variable = "CUDA_PATH" if sys.platform == "win32" else "LD_LIBRARY_PATH"
    earlier = os.environ.get(variable)
    if library is not None:
        kept = None if sys.platform == "win32" else earlier
        os.environ[variable] = os.pathsep.join(filter(None, [str(library.parent), kept]))
    try:
        yield
    finally:
        if earlier is None:
            os.environ.pop(variable, None)
        else:
            os.environ[variable] = earlier


@dataclass(frozen=True)
class StartedRuntime:
    target: Target
    # TensorRT's module, the logger and the `Runtime`.
    trt: Any
    log: Any
    runtime: Any

    @property
    def title(self) -> str:
        return f"{'TensorRT-RTX' if self.target.is_rtx else 'TensorRT'} {self.trt.__version__}"

    def complaint(self) -> str:
        """Return the errors that TensorRT has logged since the last call, and empty the log."""
        text = " ".join(self.log.errors)
        self.log.errors.clear()
        self.log.infos.clear()
        return text


def start_runtime(target: Target) -> StartedRuntime:
    trt = import_tensorrt(target)
    log = _shared_logger(trt)
    try:
        return StartedRuntime(target, trt, log, trt.Runtime(log))
    except (TypeError, RuntimeError) as error:
        complaint = " ".join(log.errors) or str(error)
        cause = cuda_obstacle(complaint) or f"{target.title}'s runtime does not start here: {CHECK_CUDA}"
        raise UnavailableError(f"{cause}. TensorRT says: {complaint}") from None


class EngineSession:
    """An engine with one execution context, for its first optimisation profile."""

    def __init__(
        self, started: StartedRuntime, file: EngineFile, machine: Machine, plugin_library: Path | None
    ) -> None:
        """Load the engine. Raises `EngineError`, or `UnavailableError` if the machine is at fault."""
        self._started, trt = started, started.trt
        if plugin_library is not None:
            load_plugins(plugin_library)
        trt.init_libnvinfer_plugins(started.log, "")
        if hasattr(started.runtime, "engine_host_code_allowed"):  # a version-compatible engine holds some
            started.runtime.engine_host_code_allowed = True
        with reading(file.path):
            plan = file.path.read_bytes()
        started.complaint()
        try:
            self._engine = engine = started.runtime.deserialize_cuda_engine(plan)
            self._context: Any = None if engine is None else engine.create_execution_context()
        except (TypeError, RuntimeError) as error:
            started.log.errors.append(str(error))
            self._context = None
        if self._context is None:
            raise load_failure(file, started.target, machine, started.title, started.complaint())

        self.title: str = started.title
        # The name that the network was given before it was built.
        self.network_name: str = engine.name
        self.input_types: dict[str, np.dtype] = {}
        self.output_types: dict[str, np.dtype] = {}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            if engine.get_tensor_format(name) != trt.TensorFormat.LINEAR:
                raise EngineError(f"its tensor {name!r} is not in the linear format, and only that is run")
            is_input = engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
            types = self.input_types if is_input else self.output_types
            types[name] = numpy_type(engine.get_tensor_dtype(name).name)
        # Its `shapes` has every input, static ones too.
        self.profile = self._read_profile()
        # The outputs that TensorRT writes over an input, as it does a KV cache.
        aliased = getattr(engine, "get_aliased_input_tensor", lambda _: None)
        self._aliases = {name: source for name in self.output_types if (source := aliased(name))}
        self._allocator = _output_allocator(trt)
        # The shape tensors of the last run, to which the context still points.
        self._on_host: dict[str, np.ndarray] = {}
        with self._running():
            self._staging, self._device_index = StagingMemory(), _current_device()

    def run(self, inputs: Mapping[str, Array], device: Device = None) -> dict[str, Array]:
        """Run the engine and wait for it. Raises `EngineError` or `UnavailableError`.

        With a CUDA `device` it runs on torch's current stream, and the outputs are tensors there, but for
        those that TensorRT computes on the host. Otherwise they are NumPy arrays.
        """
        if device is not None and device.index != self._device_index:
            raise UsageError(f"the inputs are on {device}, and the engine is on cuda:{self._device_index}")
        with self._running(), nullcontext() if device is None else loaded_torch().cuda.device(device):
            memory: DeviceMemory = self._staging if device is None else TorchMemory(device)
            self._allocator.memory, self._allocator.shapes = memory, {}
            try:
                addresses = self._bind_inputs(inputs, memory, is_on_host=device is None)
                shapes = self._bind_outputs(memory, addresses)
                self._execute(memory)
            finally:
                self._allocator.memory = None
            shapes |= self._allocator.shapes
            return {
                name: self._on_host[name]
                if name in self._on_host
                else memory.result(self._aliases.get(name, name), dtype, shapes[name])
                for name, dtype in self.output_types.items()
            }

    def repeat(self) -> None:
        """Run the engine again on the buffers of the last run with NumPy arrays, without any copy."""
        with self._running():
            self._allocator.memory = self._staging
            self._execute(self._staging)

    def _bind_inputs(
        self, inputs: Mapping[str, Array], memory: DeviceMemory, *, is_on_host: bool
    ) -> dict[str, int]:
        addresses, self._on_host = {}, {}
        for name, dtype in self.input_types.items():
            array = converted(to_numpy(inputs[name]) if is_on_host else inputs[name], dtype)
            if name in self.profile.shape_values:
                self._on_host[name] = np.array(to_numpy(array), order="C")
                addresses[name] = self._on_host[name].ctypes.data
            else:
                addresses[name] = memory.upload(name, array, is_overwritten=name in self._aliases.values())
            if tuple(self._context.get_tensor_shape(name)) != tuple(array.shape):
                self._require(self._context.set_input_shape(name, tuple(array.shape)))
            self._require(self._context.set_tensor_address(name, addresses[name]))
        return addresses

    def _bind_outputs(self, memory: DeviceMemory, inputs: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
        """Give each output its room, and return the shapes that are known before the run."""
        shapes = {name: tuple(self._context.get_tensor_shape(name)) for name in self.output_types}
        for name, dtype in self.output_types.items():
            if name in self._aliases:
                address = inputs[self._aliases[name]]
            elif self._engine.get_tensor_location(name) == self._started.trt.TensorLocation.HOST:
                self._on_host[name] = np.empty(shapes[name], dtype)
                address = self._on_host[name].ctypes.data
            elif -1 in (self._engine.get_tensor_shape(name) if self.profile.shape_values else shapes[name]):
                # Values decide its size, so TensorRT asks for the room as it runs.
                self._require(self._context.set_output_allocator(name, self._allocator))
                continue
            else:
                address = memory.reserve(name, math.prod(shapes[name]) * dtype.itemsize)
            self._require(self._context.set_tensor_address(name, address))
        return shapes

    def _execute(self, memory: DeviceMemory) -> None:
        is_enqueued = self._context.execute_async_v3(memory.stream)
        # Waiting also frees the context's scratch memory for a next run on another stream.
        memory.synchronize()
        self._require(is_enqueued)

    def _require(self, has_succeeded: bool) -> None:
        if not has_succeeded:
            raise run_failure(self._started.complaint() or "TensorRT refused the run and gave no reason")

    @contextmanager
    def _running(self) -> Iterator[None]:
        from polygraphy.exception import PolygraphyException

        self._started.complaint()
        try:
            yield
        except (PolygraphyException, RuntimeError, ValueError) as error:  # the last for an invalid shape
            raise run_failure(f"{self._started.complaint()} {error}".strip()) from None

    def _read_profile(self) -> Profile:
        engine, shapes, values = self._engine, {}, {}
        for name in self.input_types:
            shape = tuple(engine.get_tensor_shape(name))
            corners = engine.get_tensor_profile_shape(name, 0) if -1 in shape else [shape] * 3
            shapes[name] = ShapeRange(*map(tuple, corners))
            if engine.is_shape_inference_io(name):
                # `get_profile_shape_input` is the name before 10. Both take the profile first, whatever their
                # help says.
                read = getattr(engine, "get_tensor_profile_values", None) or engine.get_profile_shape_input
                values[name] = ShapeRange(*map(tuple, read(0, name)))
        return Profile(shapes, values)


def _output_allocator(trt: Any) -> Any:
    class Allocator(trt.IOutputAllocator):
        def __init__(self) -> None:
            trt.IOutputAllocator.__init__(self)
            self.memory: Any = None
            self.shapes: dict[str, tuple[int, ...]] = {}

        def reallocate_output(self, name: str, _address: int, size: int, *_: int) -> int:
            return self.memory.reserve(name, size)

        # From 10 on TensorRT calls this one, with the stream as a further argument.
        reallocate_output_async = reallocate_output

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shapes[name] = tuple(shape)

    return Allocator()


def _current_device() -> int:
    from polygraphy import cuda

    index, runtime = ctypes.c_int(), cuda.wrapper()
    runtime.check(runtime.handle.cudaGetDevice(ctypes.byref(index)))
    return index.value


def numpy_type(name: str) -> np.dtype:
    """Return the NumPy type for the name of a TensorRT type."""
    return named_type(_TYPE_NAMES.get(name, name.lower()))
