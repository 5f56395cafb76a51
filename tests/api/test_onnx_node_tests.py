import pytest

import trtscatter
from tests.support.cases import onnx_node_tests
from tests.support.judges import rtx_refusal, run_strictly
from tests.support.oracle import assert_close

NODE_TESTS = onnx_node_tests()


def test_all_are_found():
    assert len(NODE_TESTS) >= 35


@pytest.mark.parametrize("case", NODE_TESTS, ids=lambda case: case.name)
def test_builds_and_keeps_its_values(case):
    ((arrays, (expected,)),) = case.data_sets
    inputs = {value.name: array for value, array in zip(case.model.graph.input, arrays, strict=True)}
    report = trtscatter.fix(case.model, target="rtx", inputs=inputs)
    assert report.ok, report.findings
    assert report.stage("fixed").status == "passed", report.stages
    assert_close(run_strictly(report.fixed_model, inputs)[0], expected)
    assert rtx_refusal(report.fixed_model) is None
    assert report.fixed_model.graph.input == case.model.graph.input
    assert report.fixed_model.graph.output == case.model.graph.output
