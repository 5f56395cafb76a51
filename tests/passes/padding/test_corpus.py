"""The corpus's masked, miscompiled and unrunnable exports."""

import pytest

import trtscatter
from tests.support.cases import cases
from tests.support.judges import rtx_refusal, run_onnxruntime, run_strictly
from tests.support.oracle import assert_close

pytestmark = pytest.mark.slow

# By the start of the name: the error that stays.
REFUSED = {"hf_mixtral": "TS120", "hf_switch": "TS120"}
# Nothing in the file tells what PyTorch computed.
LOST = {
    "index_put_accumulate_mask__ts": "TorchScript wrote the Where of a plain assignment",
    "pyg_global_mean_pool__ts": "tracing froze the number of graphs",
    "hf_longformer": "the export differs from PyTorch before any rewrite",
}


def lookup(table, case):
    return next((found for start, found in table.items() if case.folder.name.startswith(start)), None)


@pytest.mark.parametrize("case", cases("nonzero", "miscompiled", "unrunnable", share=1))
@pytest.mark.one_in(7)
def test_builds_and_equals_pytorch_or_names_what_stops_it(case):
    if reason := lookup(LOST, case):
        pytest.skip(reason)
    options = {"target": "rtx", "unsafe_fixes": case.facts["kind"] == "miscompiled", **case.shape_options}
    if code := lookup(REFUSED, case):
        findings = trtscatter.check(case.model, build=False, **options).findings
        assert any(finding.code == code and finding.node for finding in findings)
        return
    report = trtscatter.fix(case.model, **options)
    assert report.ok, report.findings
    assert report.stage("fixed").status == "passed", report.stages
    for inputs, expected in case.runs():
        for run in (run_onnxruntime, run_strictly):
            for actual, wanted in zip(run(report.fixed_model, inputs), expected.values(), strict=True):
                assert_close(actual, wanted, run.__name__)
    assert rtx_refusal(report.fixed_model, case.profile, inputs) is None
    assert trtscatter.fix(report.fixed_model, **options).fixed_model == report.fixed_model
