"""Running an engine with Polygraphy's runner, in a child process that holds it between runs."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from trtscatter.errors import UnavailableError
from trtscatter.profiles.profile import Profile, ShapeRange
from trtscatter.runtime.build import recording_logger
from trtscatter.runtime.child import Child, ChildCrash, start_child
from trtscatter.runtime.cpu import Arrays, RunError
from trtscatter.runtime.cuda_packages import RUNTIME_PACKAGES
from trtscatter.runtime.engine_file import EngineError, EngineFile, cuda_obstacle, load_failure, run_failure
from trtscatter.runtime.machine import CHECK_CUDA, Machine, import_tensorrt, this_machine
from trtscatter.runtime.plugin_library import load_plugins
from trtscatter.target import Target

T = TypeVar("T")

# (most runs, most seconds) of each timing phase. The warm-up compiles kernels and raises the clocks.
_WARM_UP, _TIMED = (200, 0.5), (100, 2.0)


@dataclass(frozen=True)
class EngineRunner:
    name: str
    # The engine's first optimisation profile. Its `shapes` has every input, static ones too.
    profile: Profile
    infer: Callable[[Arrays], Arrays]
    # The median seconds of a run with these inputs. Raises `EngineError`.
    time: Callable[[Arrays], float] | None = None

    def __call__(self, inputs: Arrays) -> Arrays:
        """Run the engine. Raises `RunError`, or `UnavailableError` if the machine is at fault."""
        try:
            return self.infer(inputs)
        except EngineError as error:
            raise RunError(str(error)) from None


@contextmanager
def open_engine(engine: EngineFile, target: Target, plugin_library: Path | None) -> Iterator[EngineRunner]:
    """Load an engine in a child process and yield its runner.

    Raises `EngineError` if the engine does not load, or `UnavailableError` if the machine is at fault.
    """
    machine = this_machine()
    with start_child() as child:
        # Start CUDA and TensorRT before loading, so that their failures are not blamed on the engine.
        try:
            child.call(start_cuda, target, machine)
            child.call(_start_runtime, target)
        except ChildCrash as crash:
            raise UnavailableError(f"the process that started CUDA {crash}; {CHECK_CUDA}") from None
        name, profile = _ask(child, _load, engine, target, machine, plugin_library)
        yield EngineRunner(
            name,
            profile,
            lambda inputs: _ask(child, _infer, dict(inputs)),
            lambda inputs: _ask(child, _median_seconds, dict(inputs)),
        )


def _ask(child: Child, function: Callable[..., T], *arguments: Any) -> T:
    try:
        return child.call(function, *arguments)
    except ChildCrash as crash:
        raise EngineError(f"TensorRT {crash}") from None


# The rest runs in the child, which keeps here the runner and what must outlive it.
_held: dict[str, Any] = {}


def start_cuda(target: Target, machine: Machine) -> None:
    """Have Polygraphy load the CUDA runtime, and make a stream with it."""
    os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = str(int(target.is_rtx))  # Read when Polygraphy is imported.
    if (library := machine.cuda_runtime) is not None:
        # Where Polygraphy looks first. The system's loader read its own copy when the process began.
        variable = "CUDA_PATH" if sys.platform == "win32" else "LD_LIBRARY_PATH"
        kept = "" if sys.platform == "win32" else os.environ.get(variable, "")
        os.environ[variable] = os.pathsep.join(filter(None, [str(library.parent), kept]))
    from polygraphy import cuda
    from polygraphy.exception import PolygraphyException

    try:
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
        cause = cuda_obstacle(complaint) or f"CUDA does not work here: {CHECK_CUDA}"
        raise UnavailableError(f"{cause} ({complaint})") from None


def _start_runtime(target: Target) -> None:
    trt = import_tensorrt(target)
    log = recording_logger(trt)
    try:
        _held.update(trt=trt, log=log, runtime=trt.Runtime(log))
    except (TypeError, RuntimeError) as error:
        complaint = " ".join(log.errors) or str(error)
        cause = cuda_obstacle(complaint) or f"{target.title}'s runtime does not start here: {CHECK_CUDA}"
        raise UnavailableError(f"{cause}. TensorRT says: {complaint}") from None


def _load(
    file: EngineFile, target: Target, machine: Machine, plugin_library: Path | None
) -> tuple[str, Profile]:
    from polygraphy.backend.trt import EngineFromBytes, TrtRunner
    from polygraphy.exception import PolygraphyException

    trt, log, runtime = _held["trt"], _held["log"], _held["runtime"]
    name = f"{'TensorRT-RTX' if target.is_rtx else 'TensorRT'} {trt.__version__}"
    if plugin_library is not None:
        load_plugins(plugin_library)
    try:
        # EngineFromBytes registers NVIDIA's plugins.
        runner = TrtRunner(EngineFromBytes(file.path.read_bytes(), runtime))
        runner.activate()
    except (PolygraphyException, TypeError, RuntimeError) as error:
        raise load_failure(file, target, machine, name, " ".join(log.errors) or str(error)) from None
    _held.update(runner=runner)
    return name, _profile(trt, runner.engine)


def _profile(trt: Any, engine: Any) -> Profile:
    shapes, values = {}, {}
    for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
        if engine.get_tensor_format(name) != trt.TensorFormat.LINEAR:
            raise EngineError(f"its tensor {name!r} is not in the linear format, and only that is compared")
        if engine.get_tensor_mode(name) != trt.TensorIOMode.INPUT:
            continue
        shape = tuple(engine.get_tensor_shape(name))
        is_dynamic = -1 in shape
        shapes[name] = ShapeRange(
            *map(tuple, engine.get_tensor_profile_shape(name, 0) if is_dynamic else [shape] * 3)
        )
        if engine.is_shape_inference_io(name):
            # `get_profile_shape_input` is the name before 10. Both take the profile first, whatever their
            # help says.
            read = getattr(engine, "get_tensor_profile_values", None) or engine.get_profile_shape_input
            values[name] = ShapeRange(*map(tuple, read(0, name)))
    return Profile(shapes, values)


def _infer(inputs: Arrays) -> Arrays:
    """Run the loaded engine. Tensors travel as bytes, since Polygraphy has no NumPy type for bfloat16."""
    from polygraphy.common import FormattedArray
    from polygraphy.exception import PolygraphyException

    trt, log, runner = _held["trt"], _held["log"], _held["runner"]
    engine, feeds = runner.engine, {}
    names = list(map(engine.get_tensor_name, range(engine.num_io_tensors)))
    for name in names:
        if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT:
            typed = np.array(inputs[name], numpy_type(engine.get_tensor_dtype(name).name), order="C")
            feeds[name] = FormattedArray(typed.reshape(-1).view(np.uint8), typed.shape)
    _held["feeds"] = feeds  # TensorRT keeps a pointer to each shape tensor.
    log.errors.clear()
    try:
        raw = runner.infer(feeds, check_inputs=False, return_raw_buffers=True)
    except PolygraphyException as error:
        raise run_failure(" ".join([*log.errors, str(error)])) from None
    types = {name: numpy_type(engine.get_tensor_dtype(name).name) for name in names if name not in feeds}
    return {name: raw[name].array.view(to).reshape(tuple(raw[name].shape)) for name, to in types.items()}


def _median_seconds(inputs: Arrays) -> float:
    """Time the engine without copies: a first run leaves the inputs on the device and every buffer bound."""
    from polygraphy.exception import PolygraphyException

    _infer(inputs)
    runner = _held["runner"]

    def run() -> None:
        if not runner.context.execute_async_v3(runner.stream.ptr):
            raise run_failure(" ".join(_held["log"].errors))
        runner.stream.synchronize()

    try:
        _times(run, *_WARM_UP)
        return statistics.median(_times(run, *_TIMED))
    except PolygraphyException as error:
        raise run_failure(str(error)) from None


def _times(run: Callable[[], None], most_runs: int, most_seconds: float) -> list[float]:
    times: list[float] = []
    while len(times) < most_runs and sum(times) < most_seconds:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return times


def numpy_type(name: str) -> np.dtype:
    """Return the NumPy type for the name of a TensorRT type."""
    return ir.DataType[{"HALF": "FLOAT16", "BF16": "BFLOAT16", "FP8": "FLOAT8E4M3FN"}.get(name, name)].numpy()
