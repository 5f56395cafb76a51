"""The ways in which a test can call a fixed model."""

import itertools

import onnx_ir as ir
import pytest

import trtscatter
from trtscatter.calling.coded_marks import with_coded_marks
from trtscatter.calling.engine_backend import EngineBackend
from trtscatter.calling.label import label_for, side_file
from trtscatter.calling.manifest import Manifest
from trtscatter.calling.onnx_backend import OnnxBackend
from trtscatter.ir.loading import load
from trtscatter.profiles.profile import Profile, ShapeRange
from trtscatter.runtime.arrays import to_numpy
from trtscatter.runtime.cpu import cpu_runner
from trtscatter.runtime.machine import this_machine


class BuiltGraphOnCpu:
    """onnxruntime in a session's place, on the graph and the name that TensorRT's builder is given."""

    title = "a stand-in"

    def __init__(self, model: ir.Model, engine):
        manifest = Manifest.of(model)
        self.network_name, overflow = label_for(manifest)
        if overflow is not None:
            side_file(engine).write_bytes(overflow)
        self.input_types = {name: spec.dtype for name, spec in manifest.inputs.items()}
        self.output_types = manifest.outputs
        limits = OnnxBackend(model.clone()).limits
        self.profile = Profile({name: ShapeRange.of(axes) for name, axes in limits.items()})
        self._runner = cpu_runner(with_coded_marks(model))

    def run(self, inputs, device):
        return self._runner({name: to_numpy(array) for name, array in inputs.items()})


@pytest.fixture(params=["onnx", "an engine's graph on the CPU", "engine"])
def loaded(request, tmp_path):
    """A function that loads a fixed model in one of the three ways."""
    if request.param == "engine" and (reason := this_machine().missing_gpu):
        pytest.skip(reason)
    serial = itertools.count()

    def from_fixed(fixed):
        engine = tmp_path / f"{next(serial)}.engine"
        if request.param == "onnx":
            return trtscatter.load(fixed)
        if request.param == "engine":
            assert trtscatter.convert(fixed, engine, verify=False).ok
            return trtscatter.load(engine)
        session = BuiltGraphOnCpu(load(fixed).model, engine)
        return trtscatter.LoadedModel(EngineBackend(session, engine, None))

    return from_fixed
