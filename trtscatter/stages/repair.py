"""Turning the problems that the rules found into a fixed model."""

from dataclasses import replace

import onnx_ir as ir

from trtscatter import progress
from trtscatter.analysis.analysis import Analysis, inline_functions
from trtscatter.analysis.facts import Facts
from trtscatter.analysis.sites import Site
from trtscatter.emit.plugin_function import LOWEST_OPSET, declare_plugin
from trtscatter.findings import Finding, Report, Rewrite
from trtscatter.ir import plugin
from trtscatter.ir.nodes import OWN_MARK, label, opset
from trtscatter.ir.upgrade import OLDEST_OPSET, upgraded
from trtscatter.options import Settings
from trtscatter.passes.operators.casts import CASTS
from trtscatter.passes.operators.flat_choices import flatten_choices
from trtscatter.passes.operators.remainders import REMAINDERS
from trtscatter.passes.scatter.builtin import BUILTIN
from trtscatter.passes.scatter.plugin import fits_plugin
from trtscatter.passes.scatter.rewrite import obstacle
from trtscatter.passes.scatter.shape_arithmetic import ONE_HOTS
from trtscatter.profiles import size_limits, sorted_inputs, value_limits
from trtscatter.rules.indices import failed_run
from trtscatter.rules.refusals import refused_cast
from trtscatter.rules.rule import Context, Problem, Repair, Rule
from trtscatter.rules.wrong_values import nvidia_plugin_use
from trtscatter.rules.wrong_values.ignored_overload import confused_calls
from trtscatter.stages.guarding import rewrite_and_count, sites_to_count
from trtscatter.stages.inspection import Inspection, inspect
from trtscatter.stages.request import Request
from trtscatter.stages.selection import record_rules
from trtscatter.stages.unmasking import has_removable_masks, merged, unmask
from trtscatter.target import Target


def repair(request: Request, report: Report) -> ir.Model:
    """The fixed model; the original itself if nothing needed a rewrite."""
    original, settings, target = request.source.model, request.settings, request.settings.target
    inspection = _inspect_upgraded(request, original)
    findings, indices = _findings(inspection, target), inspection.indices
    report.rewrites += _done_by_analysis(inspection.analysis)
    overwrites: frozenset[str] = frozenset()
    if has_removable_masks(inspection):
        removed, overwrites = unmask(request, inspection)
        report.rewrites += removed
        inspection = _inspect_upgraded(request, inspection.analysis.model)
        findings = merged(findings, _findings(inspection, target), overwrites)
    for replacement in (ONE_HOTS, REMAINDERS):
        if replaced := replacement.apply(inspection.analysis, settings):
            report.rewrites += replaced
            inspection = _inspect_upgraded(request, inspection.analysis.model)
            findings = merged(findings, _findings(inspection, target), overwrites)
    wanted = _sites_to_replace(inspection, settings)
    wanted |= {
        s: True for s in inspection.analysis.sites if s.label in overwrites and not obstacle(s, target)
    }
    builtin_notes = {site.label: nvidia_plugin_use.note_on_rewrite(site) for site in wanted}

    analysis = inspection.analysis
    progress.step("Rewriting")
    rewrites, legend = rewrite_and_count(analysis, wanted, settings)
    report.rewrites += rewrites
    findings += legend
    if inlined := _inline_unreadable_functions(analysis, settings):
        report.rewrites += inlined
        analysis = replace(analysis, facts=Facts(analysis.model, request.profile))
    if report.rewrites:
        flatten_choices(analysis, settings)
    # Last, since each step before may add casts. Ours are part of the rewrite that made them.
    report.rewrites += [done for done in CASTS.apply(analysis, settings) if _is_news(done, report)]
    findings += [found for found in _refused_casts(analysis, settings) if found not in findings]
    # What was said of NVIDIA's plugin no longer holds for a replaced site, unless it is chosen again.
    findings = [f for f in findings if not (nvidia_plugin_use.is_note(f) and f.node in builtin_notes)]
    findings += [builtin_notes[done.node] for done in report.rewrites if done.lowering == BUILTIN.name]
    record_rules(report, findings, settings)
    report.stages.append(indices)
    declare_plugin(analysis.model, settings.target)
    report.rewrites += [
        Rewrite(node=layer.name, lowering="plugin", summary="local function removed")
        for name, layer in plugin.LAYERS.items()
        if name in original.functions and name not in analysis.model.functions
    ]
    sorted_inputs.record(analysis.model, request.profile.sorted_inputs)
    size_limits.record(analysis.model, request.profile.shapes)
    value_limits.record(analysis.model, request.profile.value_ranges)
    if not report.rewrites:
        return original
    report.rewrites += _settle_defaults(analysis.model)
    return analysis.model


def _settle_defaults(model: ir.Model) -> list[Rewrite]:
    """TensorRT takes an input's default for a constant, and so did the rewrites. No caller may replace it."""
    defaults = [value for value in model.graph.inputs if value.const_value is not None]
    if not defaults:
        return []
    for value in defaults:
        model.graph.inputs.remove(value)
    model.ir_version = max(model.ir_version, 4)  # before it, each constant had to be an input too
    others = f" and {len(defaults) - 1} more" if len(defaults) > 1 else ""
    summary = f"this input{others} had a default, which is now a constant"
    return [Rewrite(node=defaults[0].name or "", lowering="default", summary=summary)]


def _inspect_upgraded(request: Request, model: ir.Model) -> Inspection:
    inspection = inspect(request, model)
    if opset(model) < (needed := _needed_opset(inspection, request.settings)):
        return inspect(request, upgraded(model, needed))
    return inspection


def _done_by_analysis(analysis: Analysis) -> list[Rewrite]:
    done = [(node, "unwrap", "removed") for node in analysis.wrappers]
    done += [(node, "accumulate", "the overwrite made a sum") for node in analysis.accumulations]
    done += [(node, "reindex", "only the mask's own axis listed") for node in analysis.restored_masks]
    return [Rewrite(node=label(node), lowering=name, summary=summary) for node, name, summary in done]


def _inline_unreadable_functions(analysis: Analysis, settings: Settings) -> list[Rewrite]:
    original, target = analysis.original, settings.target
    if target.takes_local_functions and not confused_calls(original, target):
        return []
    inline_functions(analysis.model)
    gone = sorted(original.functions.keys() - analysis.model.functions.keys())
    return [Rewrite(node=name, lowering="inline", summary="a local function inlined") for _, name, _ in gone]


def _is_news(done: Rewrite, report: Report) -> bool:
    stem, mark, _ = done.node.partition(OWN_MARK)
    return not mark or all(earlier.node != stem for earlier in report.rewrites)


def _refused_casts(analysis: Analysis, settings: Settings) -> list[Finding]:
    """Those that a rewrite needed, and that no other cast can replace."""
    rule = refused_cast.RULE
    return [rule.finding(problem) for problem in rule.check(Context(analysis, settings, {}))]


def _findings(inspection: Inspection, target: Target) -> list[Finding]:
    return [_finding(rule, problem, target) for rule, problem in inspection.problems]


def _needed_opset(inspection: Inspection, settings: Settings) -> int:
    sites = _sites_to_replace(inspection, settings)
    if settings.strategy == "plugin" and any(map(fits_plugin, sites)):
        return LOWEST_OPSET
    edits_nodes = any(problem.repair in (Repair.MASK, Repair.NODE) for _, problem in inspection.problems)
    return OLDEST_OPSET if sites or edits_nodes else 0


def _sites_to_replace(inspection: Inspection, settings: Settings) -> dict[Site, bool]:
    wanted, target = dict[Site, bool](), settings.target
    if settings.strategy == "plugin":  # no reduction is left to NVIDIA's plugin, even where that is right
        wanted = {
            s: False for s in inspection.analysis.sites if s.reduction != "none" and not obstacle(s, target)
        }
    wanted |= dict.fromkeys(sites_to_count(inspection.analysis, settings), False)
    for _, problem in inspection.problems:
        if problem.repair is not None and problem.site is not None and obstacle(problem.site, target) is None:
            wanted[problem.site] = wanted.get(problem.site, False) or problem.repair is Repair.DUPLICATES
    return wanted


def _finding(rule: Rule, problem: Problem, target: Target) -> Finding:
    finding = rule.finding(problem)
    if rule is failed_run.RULE:  # it skips the comparison, which `require_verify` makes a failure
        return replace(finding, severity="warning")
    if problem.repair is None:
        return finding
    if problem.site is not None and (reason := obstacle(problem.site, target)) is not None:
        return replace(finding, help=f"it cannot be rewritten: {reason}")
    return replace(finding, repaired=True)
