"""Three ways to try a model: onnxruntime, a strict evaluator, and TensorRT-RTX's real builder."""

import functools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

# The operators that may lose a NaN, with the number of operands that hold data.
_LOSE_NANS = {
    **dict.fromkeys(("Celu", "Clip", "HardSigmoid", "Relu", "Sign", "MaxPool", "GlobalMaxPool", "TopK"), 1),
    **dict.fromkeys(("ArgMax", "ArgMin", "ReduceMax", "ReduceMin"), 1),
    **dict.fromkeys(("Max", "Min"), 2),
}


def run_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(None, dict(inputs))


def run_strictly(model, inputs):
    """Does the worst with what TensorRT leaves undefined.

    The first of several writes wins, a negative scatter index is lost, and a scatter index past the end
    raises. No scatter may have a reduction. A maximum, a ranking or an activation takes a NaN for zero.
    """
    model = onnx.ModelProto.FromString(model.SerializeToString())
    _hide_nans(model.graph)
    evaluator = ReferenceEvaluator(
        model, new_ops=[ScatterElements, ScatterND, GatherElements, GatherND, ZeroForNan]
    )
    with np.errstate(all="ignore"):
        return evaluator.run(None, dict(inputs))


def _hide_nans(graph):
    nodes = []
    for node in graph.node:
        for body in (each.g for each in node.attribute if each.HasField("g")):
            _hide_nans(body)
        for at, name in enumerate(node.input[: _LOSE_NANS.get(node.op_type, 0)]):
            node.input[at] = f"{node.output[0]}/number{at}"
            nodes.append(onnx.helper.make_node("ZeroForNan", [name], [node.input[at]]))
        nodes.append(node)
    nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
    del graph.node[:]
    graph.node.extend(nodes)


class ZeroForNan(OpRun):
    def _run(self, x):
        return (np.where(x != x, np.zeros_like(x), x),)


def _points(index, axis):
    points = list(np.indices(index.shape))
    points[axis] = index
    return points


def _write_first(data, points, updates, reduction):
    assert reduction in (None, "none"), "TensorRT takes no reduction"
    points = [np.ravel(coordinate) for coordinate in points]
    rows = updates.reshape(len(points[0]), *data.shape[len(points) :])
    kept = np.flatnonzero(np.all([coordinate >= 0 for coordinate in points], axis=0))
    flat = np.ravel_multi_index([c[kept] for c in points], data.shape[: len(points)]) if kept.size else kept
    first = kept[np.unique(flat, return_index=True)[1]]
    result = data.copy()
    result[tuple(coordinate[first] for coordinate in points)] = rows[first]
    return (result,)


class ScatterElements(OpRun):
    def _run(self, data, indices, updates, axis=0, reduction=None):
        assert indices.shape == updates.shape
        return _write_first(data, _points(indices, axis), updates, reduction)


class ScatterND(OpRun):
    def _run(self, data, indices, updates, reduction=None):
        return _write_first(data, np.moveaxis(indices, -1, 0), updates, reduction)


# ONNX's own versions of these two fail on a narrow or an empty index.
class GatherElements(OpRun):
    def _run(self, data, indices, axis=0):
        return (data[tuple(_points(indices, axis))],)


class GatherND(OpRun):
    def _run(self, data, indices, batch_dims=0):
        batches = np.indices(indices.shape[:-1])[:batch_dims]
        return (np.asarray(data[(*batches, *np.moveaxis(indices, -1, 0))]),)


@functools.cache
def _rtx():
    trt = pytest.importorskip("tensorrt_rtx", reason="tensorrt-rtx has no wheel for this platform")

    class Log(trt.ILogger):
        def __init__(self):
            trt.ILogger.__init__(self)
            self.errors = []

        def log(self, severity, message):
            if int(severity) <= int(trt.ILogger.ERROR):
                self.errors.append(message)

    log = Log()
    return trt, log, trt.Builder(log)


def rtx_refusal(model, profile=None, inputs=None):
    """TensorRT-RTX's error, or None if it builds an engine. `profile` maps names to min, opt and max."""
    trt, log, builder = _rtx()
    log.errors.clear()
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, log)
    if not parser.parse(model.SerializeToString()):
        return parser.get_error(0).desc()
    config, shapes = builder.create_builder_config(), builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.is_shape_tensor:
            shapes.set_shape_input(tensor.name, *[inputs[tensor.name].ravel().tolist()] * 3)
        elif -1 in tuple(tensor.shape):
            shapes.set_shape(
                tensor.name, *(profile[tensor.name] if profile else [inputs[tensor.name].shape] * 3)
            )
    config.add_optimization_profile(shapes)
    config.num_compute_capabilities = 1
    config.set_compute_capability(trt.ComputeCapability.SM89, 0)
    return (
        None
        if builder.build_serialized_network(network, config) is not None
        else " ".join(log.errors) or "failed"
    )
