"""Taking a model through the passes, as the rules direct."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import onnx_ir as ir

from trtscatter import bad_indices, progress
from trtscatter.api.steps.inspection import Inspection, apply_rules
from trtscatter.api.steps.last_verdict import with_last_verdict
from trtscatter.api.steps.selection import is_ignored, record_rules
from trtscatter.findings import Finding, Report
from trtscatter.ir.checks import check_nodes
from trtscatter.ir.fingerprint import record_fingerprint
from trtscatter.operations import casts
from trtscatter.operations.extremes import EXTREMES
from trtscatter.passes.base import WorkingCopy
from trtscatter.passes.checks.adding import has_unchecked_statements, is_being_repaired
from trtscatter.passes.checks.indices import is_counting
from trtscatter.passes.interface import record_limits
from trtscatter.passes.pipeline import Phase, run_phase
from trtscatter.passes.scatter.builtin import BUILTIN
from trtscatter.passes.scatter.lowering import obstacle
from trtscatter.passes.scatter.rewrite import sites_to_lower
from trtscatter.rules.engines import slow_build
from trtscatter.rules.indices import assumed_distinct, engine_checks, failed_run, uncounted_site
from trtscatter.rules.refusals import selected_rows
from trtscatter.rules.rule import Repair
from trtscatter.rules.wrong_values import nvidia_plugin_use, size_arithmetic
from trtscatter.runtime.cpu import RunError
from trtscatter.target import Target
from trtscatter.verify.judge import Judge
from trtscatter.verify.request import Request


def repair(request: Request, report: Report) -> ir.Model:
    """Return the fixed model, or the original if nothing needed a rewrite; both record the user's limits."""
    target = request.settings.target
    progress.step("Analysing the graph")
    copy = request.normalised(request.source.model).fork()
    first = _inspect(request, copy)
    copy.relies_on_statements = _relies_on_statements(request, copy, first)
    run_phase(Phase.UPGRADE, copy)
    first = _inspect(request, copy, first)
    findings = list(_findings(first, target))
    foreseen = [rule.finding(problem) for rule, problem in first.violations]
    if is_being_repaired(copy) and not is_ignored(size_arithmetic.RULE, request.settings):
        copy.open_quotients = size_arithmetic.open_quotients(first.context)

    run_phase(Phase.LEGALISE, copy)
    if (last := _inspect(request, copy, first)) is not first:
        findings = _merged(findings, list(_findings(last, target)), copy.overwrites)

    notes = {site.label: nvidia_plugin_use.note_on_rewrite(site) for site in sites_to_lower(copy)}
    run_phase(Phase.LOWER, copy)
    findings += [found for found in _late_findings(copy) if found not in findings]
    # A note about NVIDIA's plugin no longer holds for a replaced site, unless its lowering uses that plugin.
    findings = [f for f in findings if not (nvidia_plugin_use.is_note(f) and f.node in notes)]
    findings += [notes[done.node] for done in copy.rewrites if done.lowering == BUILTIN.name]

    findings = with_last_verdict(findings, foreseen, copy)
    is_changed = copy.rewrites or copy.result(EXTREMES).changed or check_nodes(copy.original)
    fixed = copy.model if is_changed else copy.original
    record_limits(fixed, request.profile)
    if fixed is not copy.original:
        record_fingerprint(fixed, copy.original)
        request.remember(copy.analysis)
        findings = [replace(f, severity="warning") if _is_cured(f, fixed, request) else f for f in findings]
    record_rules(report, findings, request.settings)
    report.stages.append(first.indices)
    report.rewrites += copy.rewrites
    return fixed


def _is_cured(finding: Finding, fixed: ir.Model, request: Request) -> bool:
    """Return whether the finding says that the original stops on the given inputs, and `fixed` takes them."""
    if finding.code != failed_run.RULE.code or finding.severity != "error":
        return False
    # The reference of a fixed model also raises where one of its checks fails.
    judge = Judge(lambda: request.analyse(fixed, as_written=True), as_written=False)
    try:
        for sample in request.samples:
            judge.outputs(sample.arrays)
    except RunError as error:
        return error.is_unsupported
    return True


def _inspect(request: Request, copy: WorkingCopy, earlier: Inspection | None = None) -> Inspection:
    """Run the rules, unless `earlier` saw this same graph, and note on `copy` what they want replaced."""
    if earlier is not None and earlier.analysis is copy.analysis:
        return earlier
    inspection = apply_rules(request, copy)
    asked = [problem for _, problem in (*inspection.problems, *inspection.violations)]
    site_at = copy.analysis.site_at
    sites = {site_at[p.node]: False for p in asked if p.repair is Repair.SITE}
    copy.asked_sites = sites | {site_at[p.node]: True for p in asked if p.repair is Repair.DUPLICATES}
    copy.has_asked_nodes = any(problem.repair is Repair.NODE for problem in asked)
    return inspection


def _relies_on_statements(request: Request, copy: WorkingCopy, inspection: Inspection) -> bool:
    """Return whether only what the user stated spares the model a repair or an error."""
    if not has_unchecked_statements(copy) or is_being_repaired(copy):
        return False
    bare = replace(request, profile=replace(request.profile, value_ranges={}, sorted_inputs=()), samples=[])
    unstated = bare.normalised(request.source.model)
    with_them, without = (
        {(found.code, found.node) for found in each.findings() if found.severity == "error"}
        for each in (inspection, _inspect(bare, unstated))
    )
    rules_out_nans = len(copy.matched(EXTREMES.match)) < len(unstated.matched(EXTREMES.match))
    return is_being_repaired(unstated) or rules_out_nans or not without <= with_them


def _findings(inspection: Inspection, target: Target) -> Iterator[Finding]:
    for rule, problem in inspection.problems:
        finding, is_site = rule.finding(problem), problem.repair in (Repair.SITE, Repair.DUPLICATES)
        if is_site and (reason := obstacle(inspection.analysis.site_at[problem.node], target)):
            yield replace(finding, help=f"it cannot be rewritten: {reason}")
        else:
            yield replace(finding, repaired=problem.repair is not None)


def _merged(before: Sequence[Finding], after: Sequence[Finding], resolved: frozenset[str]) -> list[Finding]:
    """Merge the findings on the user's graph (`before`) with those on the legalised graph (`after`).

    `after` only adds its unrepaired errors, decides which of the earlier notes still hold, and takes back a
    repair that was foreseen and has not come about.
    """
    old, new = ({(finding.code, finding.node) for finding in found} for found in (before, after))
    new -= {(assumed_distinct.RULE.code, name) for name in resolved}
    kept = [f for f in before if f.severity != "note" or f.repaired or (f.code, f.node) in new]
    failed = {(f.code, f.node): f for f in after if f.code == selected_rows.RULE.code and not f.repaired}
    kept = [failed.get((f.code, f.node), f) if f.repaired else f for f in kept]
    # Whether the fixed model runs is seen only once it is complete.
    added = [f for f in after if f.severity == "error" and not f.repaired and f.code != failed_run.RULE.code]
    return kept + [f for f in added if (f.code, f.node) not in old]


def _late_findings(copy: WorkingCopy) -> Iterator[Finding]:
    """Yield the findings known only after lowering: on counts, checks, size and refused casts."""
    if is_counting(copy.original, copy.settings):
        yield uncounted_site.legend(bad_indices.decoded(copy.model.metadata_props))
    if copy.assumptions:
        yield engine_checks.finding(copy.original, copy.model, copy.assumptions)
    yield from slow_build.findings(copy.original, copy.model)
    for node, reason in copy.result(casts.CASTS).refused.items():
        yield casts.RULE.finding(casts.problem(node, reason, copy))
