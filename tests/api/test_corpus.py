import pytest

import trtscatter
from tests.support.cases import cases
from tests.support.grid import IS_FULL_GRID
from tests.support.judges import rtx_refusal, run_onnxruntime, run_strictly
from tests.support.oracle import assert_close

pytestmark = pytest.mark.slow


def assert_builds_and_equals_pytorch(case, **options):
    kind = case.facts["kind"]
    report = trtscatter.fix(
        case.model, target="rtx", inputs=case.input_files if kind == "duplicates" else None, **options
    )
    assert report.ok, report.findings
    assert report.stage("fixed").status == "passed", report.stages
    fixed = report.fixed_model
    for inputs, expected in case.runs():
        for run in [run_onnxruntime] if kind == "builds" else [run_onnxruntime, run_strictly]:
            for actual, wanted in zip(run(fixed, inputs), expected.values(), strict=True):
                assert_close(actual, wanted, run.__name__)
    assert rtx_refusal(fixed, case.profile, inputs) is None
    assert trtscatter.fix(fixed, target="rtx", **options).fixed_model == fixed


@pytest.mark.parametrize("case", cases("repairable", "duplicates", "builds", share=2))
@pytest.mark.one_in(7)
def test_builds_and_equals_pytorch_after_fix(case):
    assert_builds_and_equals_pytorch(case, **case.shape_options)


# With no largest size each sort takes all its passes, and the builder seconds.
@pytest.mark.parametrize("case", cases("repairable", "duplicates", "builds", corpus=IS_FULL_GRID))
def test_builds_and_equals_pytorch_without_a_profile(case):
    assert_builds_and_equals_pytorch(case)
