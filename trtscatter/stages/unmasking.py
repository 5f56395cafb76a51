"""The step of `fix` that removes NonZero, and after which the graph is inspected again."""

from collections.abc import Sequence

from trtscatter import progress
from trtscatter.findings import Finding, Rewrite
from trtscatter.ir.nodes import label
from trtscatter.passes.padding.removal import remove_masks
from trtscatter.rules.indices import assumed_distinct
from trtscatter.rules.rule import Repair
from trtscatter.stages.inspection import Inspection
from trtscatter.stages.request import Request


def has_removable_masks(inspection: Inspection) -> bool:
    return any(problem.repair is Repair.MASK for _, problem in inspection.problems)


def unmask(request: Request, inspection: Inspection) -> tuple[list[Rewrite], frozenset[str]]:
    """Edits the inspection's model. Also names the scatters whose duplicates must now be resolved."""
    progress.step("Removing NonZero")
    removal = remove_masks(inspection.analysis, request.settings)
    rewrites = [
        Rewrite(node=label(node), lowering="mask", summary="rows kept at full length, with their count")
        for node, obstacle in removal.selectors.items()
        if obstacle is None
    ]
    return rewrites, removal.overwrites


def merged(before: Sequence[Finding], after: Sequence[Finding], resolved: frozenset[str]) -> list[Finding]:
    """Findings speak of the user's graph. The padded one adds its errors, and tells which notes hold."""
    old, new = ({(finding.code, finding.node) for finding in found} for found in (before, after))
    new -= {(assumed_distinct.RULE.code, name) for name in resolved}
    kept = [f for f in before if f.severity != "note" or f.repaired or (f.code, f.node) in new]
    return kept + [
        f for f in after if f.severity == "error" and not f.repaired and (f.code, f.node) not in old
    ]
