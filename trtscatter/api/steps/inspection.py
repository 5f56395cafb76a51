"""The `rules` and `indices` stages."""

from dataclasses import dataclass

import onnx_ir as ir

from trtscatter import progress
from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.observation import Observation, observe_constant
from trtscatter.analysis.sites import Site
from trtscatter.findings import Finding, Stage
from trtscatter.ir.nodes import is_own, nodes_in
from trtscatter.passes.base import WorkingCopy
from trtscatter.passes.padding.removal import pad_selections
from trtscatter.rules import violations
from trtscatter.rules.catalogue import all_rules
from trtscatter.rules.rule import Context, Problem, Rule
from trtscatter.verify.experiments import CpuExperiments
from trtscatter.verify.observing import Watched, watch
from trtscatter.verify.request import Request


@dataclass(frozen=True)
class Inspection:
    analysis: Analysis
    context: Context
    problems: list[tuple[Rule, Problem]]
    # What the judge adds to the rules. Whether `fix` has repaired these is decided on the fixed graph.
    violations: list[tuple[Rule, Problem]]
    indices: Stage

    def findings(self) -> list[Finding]:
        return [rule.finding(problem) for rule, problem in (*self.problems, *self.violations)]


def inspect(request: Request, model: ir.Model) -> Inspection:
    progress.step("Analysing the graph")
    return apply_rules(request, request.normalised(model))


def apply_rules(request: Request, copy: WorkingCopy) -> Inspection:
    analysis, watched = copy.analysis, Watched()
    observations: dict[Site, list[Observation]] = {
        site: [seen]
        for site in analysis.sites
        if site.is_sound and not site.never_runs and (seen := observe_constant(site))
    }
    if request.samples:
        progress.step("Watching the indices on the given inputs")
        watched = watch(analysis.copy(), request.samples)
    for position, found in watched.observations.items():
        observations.setdefault(analysis.sites[position], []).extend(found)
    may_be_padded = pad_selections in copy.results or any(map(is_own, nodes_in(copy.original.graph)))
    experiments = None if may_be_padded else CpuExperiments(request, analysis)
    inputs = {sample.name: sample.arrays for sample in request.samples}
    context = Context(copy, observations, watched.failures, inputs, request.double_loss, experiments)
    problems = [(rule, problem) for rule in all_rules() for problem in rule.check(context)]
    judged = list(violations.foreseen(copy, problems))
    return Inspection(
        analysis, context, problems, judged, _indices_stage(request, context, watched, problems)
    )


def _indices_stage(
    request: Request, context: Context, watched: Watched, problems: list[tuple[Rule, Problem]]
) -> Stage:
    if not request.samples:
        return Stage(name="indices", status="skipped", reason="no inputs were given (--load-inputs)")
    is_bad = any(seen.bad for found in context.observations.values() for seen in found)
    if is_bad or any(problem.is_bad_input for _, problem in problems):
        return Stage(name="indices", status="failed", reason="an index is out of range")
    reasons = [f"the model does not run on {failure.sample}" for failure in watched.failures[:1]]
    if missed := [context.analysis.sites[position].label for position in sorted(watched.missed)]:
        more = f" and {len(missed) - 3} more" if len(missed) > 3 else ""
        reasons.append(f"could not watch {', '.join(missed[:3])}{more}")
    return Stage(name="indices", status="skipped" if reasons else "passed", reason="; ".join(reasons))
