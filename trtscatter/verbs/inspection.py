"""The `rules` and `indices` stages."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from trtscatter import progress
from trtscatter.findings import Finding, Stage
from trtscatter.graph.analysis import Analysis
from trtscatter.graph.observation import Observation, observe_constant
from trtscatter.graph.sites import Site
from trtscatter.rules import RULES
from trtscatter.rules.rule import Context, Problem, Rule
from trtscatter.runtime.cpu import RunError
from trtscatter.validation.observing import is_observable, observe_sites
from trtscatter.verbs.subject import Subject


@dataclass(frozen=True)
class Inspection:
    analysis: Analysis
    problems: list[tuple[Rule, Problem]]
    indices: Stage

    def findings(self) -> list[Finding]:
        return [rule.finding(problem) for rule, problem in self.problems]


def inspect(subject: Subject, model: ir.Model) -> Inspection:
    progress.step("Analysing the graph")
    analysis = subject.analyse(model)
    observations: dict[Site, list[Observation]] = {
        site: [seen] for site in analysis.sites if site.is_sound and (seen := observe_constant(site))
    }
    indices = _observe(subject, model, analysis, observations)
    context = Context(analysis, subject.settings, observations)
    problems = [(rule, problem) for rule in RULES for problem in rule.check(context)]
    return Inspection(analysis, problems, indices)


def rules_stage(findings: Sequence[Finding]) -> Stage:
    errors = sum(finding.severity == "error" and not finding.repaired for finding in findings)
    if errors:
        return Stage(name="rules", status="failed", reason=f"{errors} error{'s' * (errors > 1)}")
    repaired = sum(finding.repaired for finding in findings)
    return Stage(name="rules", status="passed", reason=f"{repaired} repaired" if repaired else "")


def _observe(
    subject: Subject, model: ir.Model, analysis: Analysis, into: dict[Site, list[Observation]]
) -> Stage:
    if not subject.samples:
        return Stage(name="indices", status="skipped", reason="no inputs were given (--load-inputs)")
    progress.step("Watching the indices on the given inputs")
    try:
        observed = observe_sites(subject.analyse(model), subject.samples)
    except RunError as error:
        return Stage(
            name="indices", status="skipped", reason=f"the model does not run on the given inputs: {error}"
        )
    into.update({analysis.sites[position]: found for position, found in observed.items()})
    if any(seen.bad for found in into.values() for seen in found):
        return Stage(name="indices", status="failed", reason="an index is out of range")
    if hidden := [site.label for site in analysis.sites if not is_observable(site, analysis.model)]:
        return Stage(name="indices", status="skipped", reason=f"could not watch {', '.join(hidden[:3])}")
    return Stage(name="indices", status="passed")
