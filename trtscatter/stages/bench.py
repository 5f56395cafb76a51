"""What the stages that compare have in common: the models, the inputs and the tolerance."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import onnx_ir as ir

from trtscatter.findings import Report, Stage, Status
from trtscatter.graph.analysis import Analysis
from trtscatter.profiles import Profile
from trtscatter.runtime.cpu import Arrays
from trtscatter.stages.subject import Subject
from trtscatter.validation.comparison import Difference, Tolerance, difference, differences
from trtscatter.validation.generation import Generator
from trtscatter.validation.judge import Judge
from trtscatter.validation.rounding import fitted
from trtscatter.validation.samples import Sample
from trtscatter.validation.trials import Trials


@dataclass(frozen=True)
class Mismatch:
    sample: Sample
    # One for each output that differs.
    differences: Sequence[Difference]
    # As fitted to the first of them.
    tolerance: Tolerance


@dataclass
class Bench:
    subject: Subject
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

    @property
    def is_rewritten(self) -> bool:
        return self.model is not self.subject.source.model

    @cached_property
    def reference(self) -> Judge:
        return Judge(lambda: self.subject.analyse(self.subject.source.model), as_written=False)

    @cached_property
    def shipped(self) -> Judge:
        return Judge(lambda: self.analyse_as_written(self.model), as_written=True)

    def analyse_as_written(self, model: ir.Model) -> Analysis:
        return replace(self.subject, settings=replace(self.subject.settings, unsafe_fixes=False)).analyse(
            model
        )

    def generator(self, profile: Profile | None = None) -> Generator | None:
        """A quick run trusts the user's inputs, if there are any."""
        settings = self.subject.settings
        if not settings.generate or (self.subject.samples and not self.thorough):
            return None
        largest = 2 ** (63 if settings.target.has_int64 else 31) - 1
        return Generator(self.reference.analysis, profile or self.subject.profile, settings.seed, largest)

    def trials(self, profile: Profile | None = None, also_run: Analysis | None = None) -> Trials:
        return Trials(self.reference, self.subject.samples, self.generator(profile), self.thorough, also_run)

    def compare(
        self,
        sample: Sample,
        actual: Arrays,
        expected: Arrays,
        products: float,
        *,
        is_foreign: bool = False,
        floor: float = 0,
    ) -> Mismatch | None:
        """`products` is the error of a matrix product. Another framework's sums may round at each step."""
        settings = self.subject.settings
        strict = Tolerance(settings.rtol, settings.atol, floor, sums_in_own_type=is_foreign)
        found: list[tuple[Difference, Tolerance]] = []
        # Fitting the tolerance takes a run of its own, so it is done only where the strict one fails.
        for each in differences(actual, expected, strict):
            name = each.output
            tolerance = fitted(strict, self.reference, name, sample, products)
            if (left := difference(name, actual.get(name), expected[name], tolerance)) is not None:
                found.append((left, tolerance))
        return Mismatch(sample, [each for each, _ in found], found[0][1]) if found else None

    def record(self, name: str, outcome: tuple[Status, str], required: bool) -> None:
        self.report.stages.append(Stage(name=name, status=outcome[0], reason=outcome[1], required=required))


def coverage(samples: Sequence[bool], trials: Trials) -> str:
    """`samples` says for each set that was compared whether it was generated."""
    counts = {"given": samples.count(False), "generated": samples.count(True)}
    sets = " and ".join(f"{count} {kind}" for kind, count in counts.items() if count)
    corners = [point.corner for point in trials.covered if point.corner and trials.thorough]
    where = f", with the profile's {', '.join(corners)} shapes," if corners else ""
    return f"{sets} set{'s' * (len(samples) > 1)} of inputs{where}"
