"""The node's local function: right in onnxruntime, and refused by a TensorRT that lacks the plugin."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

from tests.plugin.models import plugin_model
from tests.plugin.oracle import REDUCTIONS, VALUE_TYPES, assert_same, draw, expected

LEVELS = onnxruntime.GraphOptimizationLevel
EVERY_LAYER = [
    {"reduction": reduction, "include_self": include_self}
    for reduction in REDUCTIONS
    for include_self in (0, 1)
]


def session(model, level=LEVELS.ORT_DISABLE_ALL):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def check(runs, axis, make_runner=session, **options):
    layers = [{"axis": axis, **layer} for layer in EVERY_LAYER]
    model = plugin_model(runs[0], *[{"count_bad_indices": 1, **layer} for layer in layers], **options)
    onnx.checker.check_model(model, full_check=True)
    runner = make_runner(model)
    for inputs in runs:
        outputs = runner.run(None, dict(zip(["data", "indices", "updates"], inputs, strict=True)))
        wanted = [array for layer in layers for array in expected(*inputs, **layer)]
        for actual, array in zip(outputs, wanted, strict=True):
            assert_same(actual, array)


@pytest.mark.parametrize("value_type", [np.float32, np.float16, np.int32, np.int64])
@pytest.mark.parametrize(("rank", "axis", "opset"), [(1, 0, 18), (3, -2, 20), (4, 3, 23)])
@pytest.mark.parametrize("level", [LEVELS.ORT_DISABLE_ALL, LEVELS.ORT_ENABLE_ALL])
@pytest.mark.in_turn("level")
@pytest.mark.one_in(3)
def test_nodes_that_share_the_function_each_equal_pytorch(value_type, rank, axis, opset, level):
    rng = np.random.default_rng([rank, VALUE_TYPES.index(value_type)])
    runs = []
    for _ in range(25):
        data = rng.integers(0, 5, rank)
        updates = rng.integers(0, data + 1) if rng.random() < 0.3 else np.maximum(data - rng.integers(2), 0)
        updates[axis] = rng.integers(0, 10)
        indices = np.where(rng.random(rank) < 0.3, 1, updates)
        runs.append(
            draw(rng, (data, indices, updates), axis, value_type, np.int32 if rank == 3 else np.int64, 1)
        )
    check(runs, axis, lambda model: session(model, level), opset=opset)


@pytest.mark.parametrize("dynamic", [(), (0,)])
@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize(
    "shapes",
    [((5,), (9,), (9,)), ((1,), (1,), (1,)), ((12, 4), (7, 1), (7, 4)), ((3, 4, 5), (2, 3, 4), (2, 3, 4))],
)
@pytest.mark.in_turn("dynamic")
@pytest.mark.one_in(3)
def test_the_optimiser_folds_known_shapes_rightly(shapes, axis, dynamic):
    inputs = draw(np.random.default_rng(0), shapes, axis, np.int64 if axis else np.float32, bad=1)
    check([inputs], axis, lambda model: session(model, LEVELS.ORT_ENABLE_ALL), dynamic=dynamic)


def test_bfloat16_in_the_reference_evaluator():
    inputs = draw(np.random.default_rng(0), ((4, 3), (9, 1), (9, 2)), 0, VALUE_TYPES[2], bad=1)
    check([inputs], 0, ReferenceEvaluator)


def test_nan_and_infinity_behave_as_in_pytorch():
    data = np.array([np.nan, 1, 1, np.inf, np.nan, 1], np.float32)
    updates = np.array([1, np.nan, 2, 2, np.nan, 3, -np.inf], np.float32)
    check([(data, np.array([0, 1, 1, 2, 2, 3, 5]), updates)], 0)


def test_integers_beyond_a_double_and_indices_beyond_int32():
    indices = np.array([0, 0, 2**32, -(2**63), 2**63 - 1])
    check([(np.array([1, 2**60 + 1]), indices, np.array([2**60 + 1, 1, 5, 5, 5]))], 0)


def test_an_unknown_reduction_is_an_error():
    inputs = draw(np.random.default_rng(0), [(3,)] * 3, 0)
    runner = session(plugin_model(inputs, {"axis": 0, "reduction": "sum"}))
    with pytest.raises(Exception, match="out of data bounds"):
        runner.run(None, dict(zip(["data", "indices", "updates"], inputs, strict=True)))


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_a_tensorrt_without_the_plugin_refuses_the_model_and_names_the_remedy(reduction):
    trt = pytest.importorskip("tensorrt_rtx")
    model = plugin_model(draw(np.random.default_rng(0), [(3,)] * 3, 0), {"axis": 0, "reduction": reduction})
    logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network()
    parser = trt.OnnxParser(network, logger)
    assert not parser.parse(model.SerializeToString())
    errors = [str(parser.get_error(i)) for i in range(parser.num_errors)]
    assert "load_the_trtscatter_plugin_library" in errors[0], errors
