"""ONNX's own tests of the operators that detectors use, each through `fix --pad-outputs` to an engine."""

import importlib

import numpy as np
import onnx
import pytest

import trtscatter
from tests.support.grid import IS_FULL_GRID
from tests.support.judges import rtx_refusal, run_strictly

# The operands that exporters write as constants: thresholds, K, depth, axes and shapes.
CONSTANT = {
    "Col2Im": (1, 2),
    "Compress": (),
    "CumSum": (1,),
    "DeformConv": (),
    "MaxUnpool": (2,),
    "NonMaxSuppression": (2, 3, 4),
    "NonZero": (),
    "OneHot": (1,),
    "ReverseSequence": (),
    "RoiAlign": (),
    "TopK": (1,),
    "Unique": (),
}
# Their results can hardly vary, or onnxruntime does not run them.
HARD_TO_VERIFY = {"test_maxunpool_export_4d", "test_nonmaxsuppression_single_box", "test_unique_length_1"}
USUAL_TYPES = {"bool", "float16", "float32", "float64", "int32", "int64"}
FILES = (
    "col2im compress cumsum deformconv maxunpool nonmaxsuppression nonzero onehot reversesequence roialign"
)


def node_tests():
    for name in [*FILES.split(), "topk", "unique"]:
        importlib.import_module(f"onnx.backend.test.case.node.{name}")
    return [
        case
        for case in importlib.import_module("onnx.backend.test.case.node")._NodeTestCases
        if len(case.model.graph.node) == 1 and case.model.graph.node[0].op_type in CONSTANT
        if {np.asarray(x).dtype.name for x in case.data_sets[0][0]} <= USUAL_TYPES
    ]


NODE_TESTS = node_tests()


def with_constants(case):
    """The case's model with those operands as initializers, and the arrays of its other inputs."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    graph, (node,) = model.graph, model.graph.node
    arrays = {each.name: np.asarray(x) for each, x in zip(graph.input, case.data_sets[0][0], strict=True)}
    for name in [name for at, name in enumerate(node.input) if name and at in CONSTANT[node.op_type]]:
        graph.initializer.append(onnx.numpy_helper.from_array(arrays.pop(name), name))
        graph.input.remove(next(each for each in graph.input if each.name == name))
    return model, arrays


def test_all_are_found():
    assert len(NODE_TESTS) >= 63
    assert {case.model.graph.node[0].op_type for case in NODE_TESTS} == set(CONSTANT)


@pytest.mark.parametrize("case", NODE_TESTS, ids=lambda case: case.name)
@pytest.mark.one_in(3)
def test_builds_and_keeps_its_values(case):
    """The usual run holds all to their values, and verifies and builds every fourth."""
    model, arrays = with_constants(case)
    is_thorough = IS_FULL_GRID or case.name in HARD_TO_VERIFY or NODE_TESTS.index(case) % 4 == 0
    report = trtscatter.fix(model, target="rtx", pad_outputs=True, verify=is_thorough)
    assert report.ok, report.findings
    fixed = report.fixed_model
    assert not is_thorough or rtx_refusal(fixed, inputs=arrays) is None
    found = dict(zip((each.name for each in fixed.graph.output), run_strictly(fixed, arrays), strict=True))
    for output, expected in zip(model.graph.output, case.data_sets[0][1], strict=True):
        actual = found[output.name]
        if (count := found.get(f"{output.name}_count")) is not None:
            longer = [axis for axis, size in enumerate(expected.shape) if size != actual.shape[axis]]
            actual = np.take(actual, range(count), longer[0]) if longer else actual
            assert count in expected.shape
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(actual, expected, case.rtol, case.atol)
