"""TensorRT's parser and builder. `build_engine` runs in a child process."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from trtscatter import progress
from trtscatter.errors import UnavailableError, UsageError
from trtscatter.findings import Engine
from trtscatter.profiles.profile import ShapeRange
from trtscatter.runtime.builder_log import Kernel, kernels_in, scratch_bytes_in
from trtscatter.runtime.machine import import_tensorrt, rtx_capabilities
from trtscatter.runtime.plugin_library import load_plugins
from trtscatter.runtime.precision import allow_float16, network_flags
from trtscatter.runtime.timing_cache import TimingCache
from trtscatter.target import Target


@dataclass(frozen=True, kw_only=True)
class BuildRequest:
    target: Target
    model: Path
    # Where to write the engine. With None it is built and discarded.
    engine: Path | None = None
    # The shapes of the dynamic inputs. Each is tried in turn until one builds.
    profiles: Sequence[Mapping[str, ShapeRange]] = ({},)
    # The range of values of each input that may turn out to be a shape tensor.
    shape_values: Mapping[str, ShapeRange] = field(default_factory=dict)
    compute_capabilities: tuple[int, ...] = ()
    tf32: bool = True
    # The limit of the workspace memory pool, in bytes.
    workspace: int | None = None
    timing_cache: Path | None = None
    # The network's name, which the engine keeps.
    name: str | None = None
    # For a model that holds this project's plugin nodes.
    plugin_library: Path | None = None


@dataclass(frozen=True)
class Complaint:
    """One of TensorRT's error messages, with the node's name or position where it gives them."""

    message: str
    node_name: str = ""
    node_position: int = -1
    operator: str = ""


@dataclass(frozen=True, kw_only=True)
class BuildResult:
    engine: Engine | None = None
    parser_errors: Sequence[Complaint] = ()
    builder_errors: Sequence[Complaint] = ()
    kernels: Sequence[Kernel] = ()
    # The shapes and shape values of the last attempt to build.
    profile: Mapping[str, ShapeRange] = field(default_factory=dict)
    shape_values: Mapping[str, ShapeRange] = field(default_factory=dict)


def recording_logger(trt: ModuleType) -> Any:
    """Return a TensorRT logger that collects `errors` and `infos`; the latter list the kernels."""

    class RecordingLogger(trt.ILogger):  # type: ignore[name-defined]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []
            self.infos: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.ERROR):
                self.errors.append(message)
            elif int(severity) <= int(trt.ILogger.INFO) or "LayerType: " in message:
                self.infos.append(message)

    return RecordingLogger()


def build_engine(request: BuildRequest) -> BuildResult:
    trt = import_tensorrt(request.target)
    log = recording_logger(trt)
    if request.plugin_library is not None:
        load_plugins(request.plugin_library)
    builder = _builder(trt, log, request.target)
    network = builder.create_network(network_flags(trt.NetworkDefinitionCreationFlag))
    parser = trt.OnnxParser(network, log)
    progress.step(f"Parsing with {request.target.title}")
    if not parser.parse_from_file(str(request.model)):
        errors = [_complaint(parser.get_error(i)) for i in range(parser.num_errors)]
        return BuildResult(parser_errors=errors or [Complaint(message) for message in log.errors[-1:]])

    if request.name is not None:
        network.name = request.name
    inputs = [network.get_input(i) for i in range(network.num_inputs)]
    values = {
        t.name: request.shape_values[t.name]
        for t in inputs
        if t.is_shape_tensor and t.name in request.shape_values
    }
    progress.step(f"Building with {request.target.title}")
    cache = None if request.timing_cache is None else TimingCache(request.timing_cache, builder)
    for shapes in request.profiles:
        log.errors.clear()
        log.infos.clear()
        config = _config(trt, builder, request, shapes, values)
        if not hasattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED"):
            allow_float16(trt, network, config)
        if cache is not None:
            cache.attach(config)
        started = time.perf_counter()
        if (plan := builder.build_serialized_network(network, config)) is not None:
            break
    else:
        errors = [Complaint(message) for message in log.errors or ["the builder gave no reason"]]
        return BuildResult(builder_errors=errors, profile=shapes, shape_values=values)

    text = "\n".join(log.infos)
    kernels = kernels_in(text) if request.target.is_rtx else []
    engine = Engine(
        runtime="TensorRT-RTX" if request.target.is_rtx else "TensorRT",
        version=trt.__version__,
        compute_capabilities=request.compute_capabilities,
        tf32=config.get_flag(trt.BuilderFlag.TF32),
        size_bytes=plan.nbytes,
        scratch_bytes=scratch_bytes_in(text),
        kernels=len(kernels) or None,
        build_seconds=time.perf_counter() - started,
    )
    if cache is not None:
        cache.save()
    if request.engine is not None:
        try:
            request.engine.write_bytes(plan)
        except OSError as error:
            raise UsageError(f"cannot write {request.engine.name}: {error.strerror}") from None
    return BuildResult(engine=engine, kernels=kernels, profile=shapes, shape_values=values)


def _builder(trt: ModuleType, log: Any, target: Target) -> Any:
    try:
        builder = trt.Builder(log)
    except (TypeError, RuntimeError):
        raise UnavailableError(
            f"{target.title}'s builder does not start: {' '.join(log.errors[-1:])}"
        ) from None
    if not target.is_rtx:
        trt.init_libnvinfer_plugins(log, "")
    return builder


def _complaint(error: Any) -> Complaint:
    if not hasattr(error, "node_name"):  # before 9.1
        return Complaint(error.desc(), node_position=error.node())
    return Complaint(error.desc(), error.node_name(), error.node(), error.node_operator())


def _config(
    trt: ModuleType,
    builder: Any,
    request: BuildRequest,
    shapes: Mapping[str, ShapeRange],
    values: Mapping[str, ShapeRange],
) -> Any:
    config = builder.create_builder_config()
    if request.target.is_rtx:  # its log then lists the kernels
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    if not request.tf32:
        config.clear_flag(trt.BuilderFlag.TF32)
    if request.workspace is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, request.workspace)
    if shapes or values:
        profile = builder.create_optimization_profile()
        for name, given in shapes.items():
            profile.set_shape(name, given.min, given.opt, given.max)
        for name, given in values.items():
            profile.set_shape_input(name, given.min, given.opt, given.max)
        config.add_optimization_profile(profile)
    if request.compute_capabilities:
        known = rtx_capabilities(trt)
        config.num_compute_capabilities = len(request.compute_capabilities)
        for position, capability in enumerate(request.compute_capabilities):
            if capability not in known or not config.set_compute_capability(known[capability], position):
                choices = ", ".join(map(str, sorted(known)))
                raise UsageError(
                    f"{request.target.title} builds for SM {choices}, not for SM {capability}: on that GPU, "
                    "use standard TensorRT, with `pip install 'trtscatter[tensorrt]'`"
                )
    return config
