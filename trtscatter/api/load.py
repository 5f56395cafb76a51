"""`trtscatter.load`."""

import os

from trtscatter.calling.engine_backend import EngineBackend, open_session
from trtscatter.calling.manifest import Manifest
from trtscatter.calling.model import LoadedModel
from trtscatter.calling.onnx_backend import OnnxBackend
from trtscatter.errors import UsageError
from trtscatter.files import user_path
from trtscatter.ir import loading
from trtscatter.ir.loading import ModelLike
from trtscatter.runtime.engine_file import is_engine_file, read_engine_file


def load(model: ModelLike, *, onnx: "ModelLike | None" = None) -> LoadedModel:
    """Load an engine or a fixed ONNX model, to call it like the module that it came from.

    An engine runs on the GPU, and raises `UnavailableError` where it cannot. An ONNX model runs in
    onnxruntime, on the CPU. For an engine that `convert` did not describe, such as one from trtexec, `onnx`
    is the fixed model that it was built from: that tells of its padding, state and checks.
    """
    if isinstance(model, str | os.PathLike) and is_engine_file(path := user_path(model)):
        manifest = None if onnx is None else Manifest.of(loading.load(onnx).model)
        return LoadedModel(EngineBackend(open_session(read_engine_file(path)), path, manifest))
    if onnx is not None:
        raise UsageError("onnx= describes an engine, and the model to load is not one")
    return LoadedModel(OnnxBackend(loading.load(model).model))
