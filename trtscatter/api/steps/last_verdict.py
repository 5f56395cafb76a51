"""The last step of every repair: holding the fixed graph against its target."""

from collections.abc import Sequence
from dataclasses import replace

from trtscatter.findings import Finding
from trtscatter.ir.nodes import OWN_MARK, opset
from trtscatter.passes.base import WorkingCopy
from trtscatter.passes.restating import restate
from trtscatter.rules import violations
from trtscatter.rules.refusals import high_opset
from trtscatter.rules.rule import RUN_FIX


def with_last_verdict(
    findings: Sequence[Finding], foreseen: Sequence[Finding], copy: WorkingCopy
) -> list[Finding]:
    """Return the rules' findings, and the judge's on the user's graph (`foreseen`) and on the fixed one.

    A violation counts as repaired if it is gone, whichever pass removed it. One that is left, or that a
    rewrite has brought in, is an error unless a rule has one for that node.
    """
    left = [
        rule.finding(problem) for rule, problem in violations.remaining(copy, copy.result(restate).refused)
    ]
    refused = {_origin(f) for f in findings if f.severity == "error" and not f.repaired and f.code < "TS2"}
    # Where no repair was foreseen, the earlier finding may know why: a `Replacement` had an obstacle.
    stuck = {(f.node, f.message): f for f in foreseen if f.help != RUN_FIX}
    left = [stuck.get((f.node, f.message), f) for f in left if _origin(f) not in refused]
    still = refused | {_origin(finding) for finding in left if finding.severity == "error"}
    kept = {(finding.code, _origin(finding)) for finding in left}
    gone = [
        f
        for f in foreseen
        if f.severity != "note" and _origin(f) not in still and (f.code, f.node) not in kept
    ]
    if opset(copy.model) <= copy.settings.target.highest_opset:
        findings = [replace(f, repaired=True) if f.code == high_opset.RULE.code else f for f in findings]
    return [*findings, *(replace(finding, repaired=True) for finding in gone), *left]


def _origin(finding: Finding) -> str:
    """Return the user's node that a finding is about, or for which a rewrite made its node."""
    return (finding.node or "").partition(OWN_MARK)[0]
