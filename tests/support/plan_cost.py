"""Counts of the engine that TensorRT-RTX compiles, from its builder's log. None of them is a time."""

import math
import re
from typing import NamedTuple

import onnx
import pytest

from trtscatter.runtime.builder_log import kernels_in, scratch_bytes_in

_BYTES = {"Float": 4, "Half": 2, "BFloat16": 2, "Int32": 4, "Int64": 8, "Bool": 1, "Int8": 1, "UInt8": 1}
_TENSOR = re.compile(r"\{ Name: (.*?), (?:Location: \w+, )?Dimensions: \[([\d,]*)\].*?Datatype: (\w+)")


class PlanCost(NamedTuple):
    kernels: int
    # Each tensor that a kernel names counts once and whole.
    moved_mb: float
    scratch_mb: float
    longest_scan: int


def plan_cost(model, shapes):
    """With the inputs fixed to `shapes`, because the log gives a dynamic size as -1."""
    log = _build_log(_with_shapes(model, shapes))
    kernels, moved, scans = kernels_in(log), 0, [0]
    for kernel in kernels:
        for _, sizes, dtype in set(_TENSOR.findall(kernel.description)):
            shape = [int(size) for size in sizes.split(",") if size]
            moved += math.prod(shape) * _BYTES[dtype]
            scans += shape if kernel.name.startswith("__myl_Cums_") else []
    return PlanCost(len(kernels), moved / 1e6, (scratch_bytes_in(log) or 0) / 1e6, max(scans))


def _with_shapes(model, shapes):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for value in model.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, shapes.get(value.name, ()), strict=False):
            dim.dim_value = size
    del model.graph.value_info[:]
    return model


def _build_log(model):
    trt = pytest.importorskip("tensorrt_rtx", reason="tensorrt-rtx has no wheel for this platform")
    from trtscatter.runtime.build import recording_logger

    log = recording_logger(trt)
    builder = trt.Builder(log)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, log)
    assert parser.parse(model.SerializeToString()), parser.get_error(0)
    config = builder.create_builder_config()
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    assert builder.build_serialized_network(network, config) is not None, log.errors
    return "\n".join(log.infos)
