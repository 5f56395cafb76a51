"""What the stages that compare have in common: the models, the inputs and the tolerance."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.findings import Report, Stage, Status
from trtscatter.passes.checks import records
from trtscatter.passes.checks.narrowing import FITS, IS_SMALL
from trtscatter.passes.exporter.floor_division import ROUNDS_ALIKE, checked_quotients
from trtscatter.passes.padding.lengths import FITS_CAPACITY
from trtscatter.profiles.profile import Profile
from trtscatter.rules.rule import Problem, Rule
from trtscatter.runtime.cpu import Arrays
from trtscatter.verify.compare.comparison import Difference, Tolerance, Verdict
from trtscatter.verify.compare.padded_outputs import OutputPadding
from trtscatter.verify.compare.rounding import Arithmetic
from trtscatter.verify.compare.sensitivity import Perturbed, Twin
from trtscatter.verify.inputs.generation import Generator
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.judge import Judge
from trtscatter.verify.request import Request
from trtscatter.verify.trials import Trials


@dataclass(frozen=True)
class Mismatch:
    sample: Sample
    # One for each output that differs.
    differences: Sequence[Difference]
    arithmetic: Arithmetic = field(default_factory=Arithmetic)


@dataclass
class Verifier:
    request: Request
    # The model that goes to TensorRT: the fixed one, or the original.
    model: ir.Model
    report: Report
    # Whether to cover the whole profile, as `validate` does, or to be quick.
    thorough: bool = False
    # The command that runs this again, if it can be typed.
    command: str | None = None
    # Why the engine had to be built without this machine's GPU.
    obstacle: str | None = field(default=None, init=False)
    has_saved_repro: bool = field(default=False, init=False)
    _twins: dict[tuple[ir.Model, Arithmetic], Twin] = field(default_factory=dict, init=False)

    @property
    def is_rewritten(self) -> bool:
        return self.model is not self.request.source.model

    @cached_property
    def reference(self) -> Judge:
        narrowed = frozenset(
            each
            for each in records.messages(self.model)
            if each.endswith((FITS, IS_SMALL, FITS_CAPACITY, ROUNDS_ALIKE))
        )
        return Judge(lambda: self.request.analyse(self.request.source.model), False, narrowed=narrowed)

    @cached_property
    def shipped(self) -> Judge:
        return Judge(lambda: self.request.analyse(self.model, as_written=True), True, self.padding)

    @cached_property
    def padding(self) -> OutputPadding:
        return OutputPadding.of(self.reference.analysis, self.request.settings)

    def generator(self, profile: Profile | None = None, *, in_reserve: bool = False) -> Generator | None:
        """Return the input generator, or None if no inputs are to be generated.

        A quick run relies on the user's inputs if there are any. `in_reserve` asks for a generator even then,
        for when those could show no fault.
        """
        settings = self.request.settings
        if not settings.generate or (self.request.samples and not self.thorough and not in_reserve):
            return None
        largest = 2 ** (63 if settings.target.has_int64 else 31) - 1
        analysis = self.reference.analysis
        quotients = [node.outputs[0] for node in checked_quotients(analysis, self.reference.narrowed)]
        return Generator(analysis, profile or self.request.profile, settings.seed, largest, quotients)

    def trials(self, profile: Profile | None = None, also_run: Analysis | None = None) -> Trials:
        return Trials(self.reference, self.request.samples, self.generator(profile), self.thorough, also_run)

    def compare(
        self,
        sample: Sample,
        actual: Arrays,
        expected: Arrays,
        arithmetic: Arithmetic,
        *,
        shares_noise: bool = False,
    ) -> Verdict:
        """Compare the outputs of two runs, allowing for the rounding of `arithmetic`.

        A differing output that depends on random numbers is left unjudged, unless `shares_noise`: only two
        runs on the CPU can be given the same random numbers.
        """
        settings, inputs = self.request.settings, sample.arrays
        # Fall back on the fixed model to measure rounding, for an original that runs only once repaired.
        forms = [
            (self._twin(judge.model_for(inputs), arithmetic), partial(judge.outputs, inputs))
            for judge in (self.reference, self.shipped)[: 1 + self.is_rewritten]
        ]
        tolerance = Tolerance(settings.rtol, settings.atol, arithmetic.floor)
        verdict = self.padding.compare(actual, expected, tolerance, Perturbed(forms, inputs))
        noisy = set() if shares_noise or not verdict.differences else self.reference.noisy
        by_chance = [
            Difference(each.output, "depends on random numbers that the two sides do not share")
            for each in verdict.differences
            if each.output in noisy
        ]
        return Verdict(
            [each for each in verdict.differences if each.output not in noisy], verdict.unjudged + by_chance
        )

    def _twin(self, model: ir.Model, arithmetic: Arithmetic) -> Twin:
        return self._twins.setdefault((model, arithmetic), Twin(model, arithmetic))

    def record(self, name: str, outcome: tuple[Status, str], required: bool) -> None:
        self.report.stages.append(Stage(name=name, status=outcome[0], reason=outcome[1], required=required))

    def tell(self, rule: Rule, problem: Problem) -> None:
        self.report.findings.append(rule.finding(problem))
