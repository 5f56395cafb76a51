"""onnxruntime behind the engine's runner interface, for machines that cannot run an engine."""

from contextlib import contextmanager, nullcontext
from unittest import mock

import onnx_ir as ir

from trtscatter.analysis.analysis import analyse
from trtscatter.profiles.profile import Profile, shape_ranges
from trtscatter.runtime.engine import EngineRunner
from trtscatter.runtime.machine import Gpu, Machine
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.judge import Judge
from trtscatter.verify.probing import probe

# The first bytes of an engine of TensorRT-RTX 1.7.1.116, and of one of TensorRT 10.7.0.23.
RTX_HEADER = b"vtrt".ljust(24, b"\0") + bytes([1, 7, 1, 116]).ljust(40, b"\0")
STANDARD_HEADER = b"ftrt".ljust(24, b"\0") + bytes([10, 7, 0, 23]).ljust(40, b"\0")


def runner_of(model, min_shapes=None, opt_shapes=None, max_shapes=None):
    """It returns the inner tensors too, as the engine does that is built to find a node."""
    judge = Judge(lambda: analyse(ir.from_proto(model), Profile()), as_written=True)
    profile = Profile(shape_ranges(min_shapes or {}, opt_shapes or {}, max_shapes or {}))
    return EngineRunner("a stand-in", profile, lambda inputs: probe(judge, judge.values, Sample("", inputs)))


@contextmanager
def as_if_with_gpu(runner=None):
    """Any engine then behaves as `runner`. Without one, the real runtime is asked to load it."""
    opening = mock.patch("trtscatter.engines.comparison.open_engine", lambda *_: nullcontext(runner))
    with (
        mock.patch("trtscatter.runtime.machine._probed", lambda _: Machine(driver=(13, 0), gpu=Gpu("A", 86))),
        opening if runner else nullcontext(),
    ):
        yield
