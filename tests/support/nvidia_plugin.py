"""A NumPy model of NVIDIA's ScatterElements plugin, faults included, and an evaluator that uses it."""

import numpy as np
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from tests.support import judges

# The parser makes float32 of float64.
_TYPES = {"float32", "float64", "float16", "bfloat16", "int32", "int64"}
_COMBINE = {
    "add": lambda old, new: old + new,
    "mean": lambda old, new: old + new,
    "mul": lambda old, new: old * new,
    "max": lambda old, new: old if new < old else new,
    "min": lambda old, new: old if new > old else new,
}


def nvidia_scatter(data, index, updates, axis, reduction):
    """The output's strides come from the updates, no index is wrapped, and each step rounds."""
    if index.dtype != np.int64 or data.dtype.name not in _TYPES:
        raise TypeError(f"the plugin refuses {data.dtype} data with an {index.dtype} index")
    assert index.shape == updates.shape
    axis %= data.ndim
    result = data.ravel().copy()
    writes, inner = updates.shape[axis], int(np.prod(updates.shape[axis + 1 :]))
    for thread, (at, value) in enumerate(zip(index.flat, updates.flat, strict=True)):
        offset = (thread // (writes * inner) * data.shape[axis] + int(at)) * inner + thread % inner
        if not 0 <= offset < result.size:
            raise IndexError("the plugin wrote outside its buffer")
        result[offset] = _COMBINE[reduction](result[offset], value)
    return result.reshape(data.shape)


class ScatterElements(OpRun):
    def _run(self, data, indices, updates, axis=0, reduction=None):
        if reduction in (None, "none"):
            return judges.ScatterElements._run(self, data, indices, updates, axis)
        return (nvidia_scatter(data, indices, updates, axis, reduction),)


def run_with_nvidia_plugin(model, inputs):
    """`run_strictly`, for standard TensorRT 10."""
    operators = [ScatterElements, judges.ScatterND, judges.GatherElements, judges.GatherND]
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model, new_ops=operators).run(None, dict(inputs))
