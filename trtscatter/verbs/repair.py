"""Turning the problems that the rules found into a fixed model."""

from dataclasses import replace

import onnx_ir as ir

from trtscatter import progress
from trtscatter.findings import Finding, Report, Rewrite
from trtscatter.graph.nodes import label, opset
from trtscatter.graph.sites import Site
from trtscatter.graph.upgrade import OLDEST_OPSET, upgraded
from trtscatter.lowerings.rewrite import obstacle, rewrite
from trtscatter.rules.rule import Problem, Repair, Rule
from trtscatter.verbs.inspection import Inspection, inspect, rules_stage
from trtscatter.verbs.subject import Subject


def repair(subject: Subject, report: Report) -> ir.Model:
    """The fixed model; the original itself if nothing needed a rewrite."""
    original = subject.source.model
    inspection = inspect(subject, original)
    if _sites_to_replace(inspection) and opset(original) < OLDEST_OPSET:
        inspection = inspect(subject, upgraded(original))
    findings = [_finding(rule, problem) for rule, problem in inspection.problems]
    report.findings += findings
    report.stages += [rules_stage(findings), inspection.indices]

    analysis = inspection.analysis
    progress.step("Rewriting")
    report.rewrites += [
        Rewrite(node=label(node), lowering="unwrap", summary="removed") for node in analysis.wrappers
    ]
    report.rewrites += rewrite(analysis, _sites_to_replace(inspection), subject.settings)
    return analysis.model if report.rewrites else original


def _sites_to_replace(inspection: Inspection) -> dict[Site, bool]:
    wanted: dict[Site, bool] = {}
    for _, problem in inspection.problems:
        if problem.repair is not None and problem.site is not None and obstacle(problem.site) is None:
            wanted[problem.site] = wanted.get(problem.site, False) or problem.repair is Repair.DUPLICATES
    return wanted


def _finding(rule: Rule, problem: Problem) -> Finding:
    finding = rule.finding(problem)
    if problem.repair is None:
        return finding
    if problem.site is not None and (reason := obstacle(problem.site)) is not None:
        return replace(finding, help=f"it cannot be rewritten: {reason}")
    return replace(finding, repaired=True)
