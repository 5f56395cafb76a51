import pytest

import trtscatter
from tests.support.faults import FAULTS


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught_with_default_settings(name):
    report = trtscatter.validate(FAULTS[name].right, fixed=FAULTS[name].wrong, build=False)
    (finding,) = [finding for finding in report.findings if finding.code == "TS501"]
    assert "differs in" in finding.message
    assert (report.exit_code, report.stage("fixed").status) == (1, "failed")


@pytest.mark.parametrize("fault", {(f.signature, f.right_body): f for f in FAULTS.values()}.values())
@pytest.mark.one_in(3)
def test_the_real_fix_raises_no_alarm(fault):
    fixed = trtscatter.fix(fault.right, target="rtx", verify=False, **fault.options).fixed_model
    report = trtscatter.validate(fault.right, fixed=fixed, target="rtx", build=False, **fault.options)
    assert (report.exit_code, report.stage("fixed").status) == (0, "passed"), report.findings
    assert not [finding for finding in report.findings if finding.code.startswith("TS5")]
