import re
from pathlib import Path

import pytest

from tests.rules.examples import EXAMPLES
from tests.support.generated import assert_current
from trtscatter.findings import Report
from trtscatter.report.text import render_text
from trtscatter.rules.catalogue import all_rules

SNAPSHOTS = Path(__file__).parent / "snapshots"


def test_each_rule_has_its_own_code_and_an_example():
    assert sorted(rule.code for rule in all_rules()) == sorted(EXAMPLES)
    assert {path.stem for path in SNAPSHOTS.iterdir()} <= set(EXAMPLES)


@pytest.mark.parametrize("code", EXAMPLES)
def test_failing_example_matches_its_snapshot(code):
    findings = [finding for finding in EXAMPLES[code].failing().findings if finding.code == code]
    assert findings
    # Without the heading and the verdict.
    lines = render_text(Report(model="", target="", findings=findings)).plain.splitlines()[2:-2]
    text = "\n".join(lines).replace(f"{SNAPSHOTS.parent}/", "")
    # Its wording changes with its version.
    text = re.sub(r"(?m)^  .*Status Message.*", "  (onnxruntime's message)", text)
    assert_current(SNAPSHOTS / f"{code}.txt", text + "\n")


@pytest.mark.parametrize("code", EXAMPLES)
def test_passing_example_has_no_such_finding(code):
    assert code not in [finding.code for finding in EXAMPLES[code].passing().findings]
