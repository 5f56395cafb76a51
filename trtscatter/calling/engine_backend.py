"""Calling an engine on the GPU, in the TensorRT that built it."""

import math
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from trtscatter.bad_indices import raise_if_counted
from trtscatter.calling.coded_marks import raise_if_marked
from trtscatter.calling.label import read_label
from trtscatter.calling.manifest import InputSpec, Manifest
from trtscatter.errors import UnavailableError, UsageError
from trtscatter.passes.padding.outputs import count_name
from trtscatter.runtime.arrays import Array, Device, converted, to_numpy
from trtscatter.runtime.engine_file import EngineError, EngineFile
from trtscatter.runtime.machine import missing_tensorrt, this_machine
from trtscatter.runtime.plugin_library import built_library, is_plugin_loaded
from trtscatter.runtime.session import EngineSession, start_cuda, start_runtime
from trtscatter.target import RTX, Target, installed_standard


def open_session(file: EngineFile) -> EngineSession:
    """Load an engine. Raises `UnavailableError` if this machine cannot run it."""
    machine = this_machine()
    if machine.gpu is None:
        raise UnavailableError(
            f"a GPU is needed to run the engine {file.path}, and there is {machine.missing_gpu}. "
            "On the CPU, load the fixed ONNX file, which --save-onnx keeps"
        )
    target = _maker(file)
    if (obstacle := missing_tensorrt(target) or machine.obstacle(target)) is not None:
        raise UnavailableError(f"{file.path} cannot run here: {obstacle}")
    start_cuda(target, machine)
    started = start_runtime(target)
    needs_library = file.holds_our_plugin and target.takes_our_plugin and not is_plugin_loaded(started.trt)
    try:
        return EngineSession(started, file, machine, built_library() if needs_library else None)
    except EngineError as error:
        raise UsageError(f"{file.path} does not load: {error}") from None


def _maker(file: EngineFile) -> Target:
    standard = None if file.is_rtx else installed_standard()
    if standard is None and file.version is not None and not file.is_rtx:
        raise UnavailableError(f"{file.path} was built by {file.maker}, which is not installed")
    return standard or RTX


class EngineBackend:
    def __init__(self, session: EngineSession, path: Path, manifest: Manifest | None) -> None:
        """`manifest`, if given, replaces the one in the engine."""
        self._session, self.runtime = session, session.title
        self.manifest = manifest or read_label(session.network_name, path) or _bare_manifest(session, path)
        # TensorRT's parser renames an input that is also an output.
        self._own_names = {
            name if name in self.manifest.inputs else name.removeprefix("__"): name
            for name in session.input_types
        }
        if self._own_names.keys() - self.manifest.inputs.keys() or (
            session.output_types.keys() != self.manifest.outputs.keys()
        ):
            raise UsageError(
                f"{path} is of another model: it takes {list(session.input_types)} and gives "
                f"{list(session.output_types)}, not {list(self.manifest.inputs)} "
                f"and {list(self.manifest.outputs)}"
            )
        self.limits = {name: session.profile.shapes[own].axes for name, own in self._own_names.items()}

    def run(self, inputs: Mapping[str, Array], device: Device) -> dict[str, Array]:
        for name in self._own_names:
            self._require_fitting_values(name, inputs[name])
        feeds = {own: inputs[name] for name, own in self._own_names.items()}
        results = self._session.run(feeds, device if device is not None and device.type == "cuda" else None)
        raise_if_marked(self.manifest, results)
        raise_if_counted(results, self.manifest.counted_sites)
        return {name: converted(results[name], dtype) for name, dtype in self.manifest.outputs.items()}

    def _require_fitting_values(self, name: str, array: Array) -> None:
        """Refuse what the engine's checks cannot see: a size outside the profile, or lost high bits."""
        own, count = self._own_names[name], math.prod(array.shape)
        dtype, sizes = self._session.input_types[own], self._session.profile.shape_values.get(own)
        if count and dtype.kind == "i" and dtype != self.manifest.inputs[name].dtype:
            ends = np.iinfo(dtype)
            if int(array.min()) < ends.min or int(array.max()) > ends.max:
                raise UsageError(
                    f"input {name!r} holds a number beyond {dtype}, in which {self.runtime} computes"
                )
        # TensorRT before 10 reports one value per axis, not per element.
        if sizes is not None and len(sizes.min) == count:
            for at, (value, allowed) in enumerate(zip(to_numpy(array).ravel(), sizes.axes, strict=True)):
                if not allowed.min <= value <= allowed.max:
                    raise UsageError(
                        f"input {name!r} decides a size, and its element {at} is {value}: "
                        f"the engine's profile takes {allowed.min} to {allowed.max}"
                    )


def _bare_manifest(session: EngineSession, path: Path) -> Manifest:
    """Describe an engine by its tensors alone. Which axes a count stands for is not guessed."""
    outputs = session.output_types
    if counts := [count_name(name) for name in outputs if outputs.get(count_name(name)) == np.int32]:
        warnings.warn(
            f"{path} does not say which outputs are padded, so they come whole, with {', '.join(counts)}: "
            "give its fixed model as onnx=, or convert that again",
            stacklevel=4,
        )
    inputs = {
        name: InputSpec(
            dtype, tuple(a.min if a.min == a.max else None for a in session.profile.shapes[name].axes)
        )
        for name, dtype in session.input_types.items()
    }
    return Manifest(inputs=inputs, outputs=outputs)
