"""Running an engine with Polygraphy's runner, in a child process that holds it between runs."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from trtscatter.profiles import Profile, ShapeRange
from trtscatter.runtime.build import import_tensorrt, recording_logger
from trtscatter.runtime.child import Child, ChildCrash, start_child
from trtscatter.runtime.cpu import Arrays, RunError
from trtscatter.runtime.engine_file import EngineError, EngineFile, load_failure
from trtscatter.runtime.plugin_library import load_plugins
from trtscatter.target import Target

T = TypeVar("T")


@dataclass(frozen=True)
class EngineRunner:
    name: str
    # Of its first optimisation profile, with every input in `shapes`.
    profile: Profile
    infer: Callable[[Arrays], Arrays]

    def __call__(self, inputs: Arrays) -> Arrays:
        """Raises `RunError`."""
        try:
            return self.infer(inputs)
        except EngineError as error:
            raise RunError(str(error)) from None


@contextmanager
def open_engine(engine: EngineFile, target: Target, plugin_library: Path | None) -> Iterator[EngineRunner]:
    """Raises `EngineError` if it does not load."""
    with start_child() as child:
        name, profile = _ask(child, _load, engine, target, plugin_library)
        yield EngineRunner(name, profile, lambda inputs: _ask(child, _infer, dict(inputs)))


def _ask(child: Child, function: Callable[..., T], *arguments: Any) -> T:
    try:
        return child.call(function, *arguments)
    except ChildCrash as crash:
        raise EngineError(f"TensorRT {crash}") from None


# The rest runs in the child, which keeps here the runner and what must outlive it.
_held: dict[str, Any] = {}


def _load(file: EngineFile, target: Target, plugin_library: Path | None) -> tuple[str, Profile]:
    os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = str(int(target.is_rtx))  # Read when Polygraphy is imported.
    from polygraphy.backend.trt import EngineFromBytes, TrtRunner
    from polygraphy.exception import PolygraphyException

    trt = import_tensorrt(target)
    name = f"{'TensorRT-RTX' if target.is_rtx else 'TensorRT'} {trt.__version__}"
    if plugin_library is not None:
        load_plugins(plugin_library)
    log = recording_logger(trt)
    try:
        runtime = trt.Runtime(log)
        # EngineFromBytes registers NVIDIA's plugins.
        runner = TrtRunner(EngineFromBytes(file.path.read_bytes(), runtime))
        runner.activate()
    except (PolygraphyException, TypeError, RuntimeError) as error:
        raise load_failure(file, target, name, " ".join(log.errors) or str(error)) from None
    _held.update(trt=trt, log=log, runtime=runtime, runner=runner)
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
            # The second is TensorRT 8's name. Both take the profile first, whatever their help says.
            read = getattr(engine, "get_tensor_profile_values", None) or engine.get_profile_shape_input
            values[name] = ShapeRange(*map(tuple, read(0, name)))
    return Profile(shapes, values)


def _infer(inputs: Arrays) -> Arrays:
    """Tensors travel as bytes, since Polygraphy has no NumPy type for bfloat16."""
    from polygraphy.common import FormattedArray
    from polygraphy.exception import PolygraphyException

    trt, log, runner = _held["trt"], _held["log"], _held["runner"]
    engine, feeds = runner.engine, {}
    names = list(map(engine.get_tensor_name, range(engine.num_io_tensors)))
    for name in names:
        if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT:
            typed = np.array(inputs[name], numpy_type(engine.get_tensor_dtype(name).name), order="C")
            feeds[name] = FormattedArray(typed.reshape(-1).view(np.uint8), typed.shape)
    log.errors.clear()
    try:
        raw = runner.infer(feeds, check_inputs=False, return_raw_buffers=True)
    except PolygraphyException as error:
        raise EngineError(" ".join([*log.errors, str(error)])) from None
    return {
        name: raw[name]
        .array.view(numpy_type(engine.get_tensor_dtype(name).name))
        .reshape(tuple(raw[name].shape))
        for name in names
        if name not in feeds
    }


def numpy_type(name: str) -> np.dtype:
    """For the name of a TensorRT type."""
    return ir.DataType[{"HALF": "FLOAT16", "BF16": "BFLOAT16", "FP8": "FLOAT8E4M3FN"}.get(name, name)].numpy()
