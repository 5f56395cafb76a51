"""The loop of every stage that compares: run both sides, compare, collect evidence, decide."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from trtscatter.findings import Status
from trtscatter.runtime.cpu import Arrays, RunError
from trtscatter.verify.compare.comparison import Verdict
from trtscatter.verify.compare.evidence import Evidence, nothing_shown
from trtscatter.verify.compare.rounding import Arithmetic
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.stages.verifier import Mismatch, Verifier
from trtscatter.verify.trials import Trial, Trials

StageOutcome: TypeAlias = tuple[Status, str]


class StageEnd(Exception):
    """Raised when the stage's outcome is decided before all its inputs have been tried."""

    def __init__(self, status: Status, reason: str) -> None:
        self.outcome = status, reason


class Compared(NamedTuple):
    """The results of both sides on one set of inputs, and how they differ."""

    verdict: Verdict
    actual: Arrays
    expected: Arrays


class Comparison(ABC):
    """A stage that holds a candidate against a reference.

    A subclass gives the two runners, `trials` and `run`, and the wording of each outcome. It may add
    `obstacles` to a pass.
    """

    # How much rounding may set the two sides apart.
    arithmetic = Arithmetic()
    # Whether both sides draw the same random numbers.
    shares_noise = False

    def __init__(self, verifier: Verifier) -> None:
        self.verifier, self.evidence = verifier, Evidence(verifier.reference.analysis)
        # For each set that was compared, whether it was generated.
        self.compared: list[bool] = []

    def outcome(self) -> StageOutcome:
        """Compare on each set until one differs. If none does, pass unless something stands in the way."""
        try:
            for sample, expected in self.trials():
                if (found := self.require_equal(sample, expected)) is not None:
                    self.collect(sample, found)
            obstacle = next(self.obstacles(), None)
        except StageEnd as end:
            return end.outcome
        return ("passed", self.describe_pass()) if obstacle is None else ("skipped", obstacle)

    @abstractmethod
    def trials(self) -> Iterable[Trial]:
        """Yield each set of inputs with the reference's outputs. It may consult the evidence so far."""

    def run(self, inputs: Arrays) -> Arrays:
        """Return the candidate's outputs: by default, those of the shipped model on the CPU."""
        return self.verifier.shipped.outputs(inputs)

    @abstractmethod
    def report_failed_run(self, sample: Sample, error: RunError) -> StageOutcome:
        """Report that the candidate does not run on this set, and return the stage's outcome."""

    @abstractmethod
    def report_mismatch(self, mismatch: Mismatch) -> str:
        """Report that the two sides differ, and return the failed stage's reason."""

    @abstractmethod
    def describe_pass(self) -> str:
        """Return the passed stage's reason."""

    def compare(self, sample: Sample, expected: Arrays) -> Compared | None:
        """Run the candidate and compare its results. None sets these inputs aside. Raises `RunError`."""
        return self.compare_outputs(sample, expected)

    def compare_outputs(self, sample: Sample, expected: Arrays) -> Compared:
        actual = self.run(sample.arrays)
        verdict = self.verifier.compare(
            sample, actual, expected, self.arithmetic, shares_noise=self.shares_noise
        )
        return Compared(verdict, actual, expected)

    def require_equal(self, sample: Sample, expected: Arrays) -> Compared | None:
        """Compare on one set. If the candidate differs or does not run, report it and raise `StageEnd`."""
        try:
            found = self.compare(sample, expected)
        except RunError as error:
            raise StageEnd(*self.report_failed_run(sample, error)) from None
        if found is not None and (differences := found.verdict.differences):
            raise StageEnd("failed", self.report_mismatch(Mismatch(sample, differences, self.arithmetic)))
        return found

    def collect(self, sample: Sample, found: Compared) -> None:
        """Record a set on which the two sides did not differ."""
        self.compared.append(sample.is_generated)
        self.evidence.add(sample, found.expected, found.verdict)

    def obstacles(self) -> Iterator[str]:
        """Yield the reasons why equal results so far are no pass. Only the first is asked for."""
        yield from self.evidence.doubts
        if self.evidence.is_empty:
            yield nothing_shown(self.evidence.gaps())

    def shortfall(self, trials: Trials) -> Iterator[str]:
        """Yield an obstacle unless one set, each given set and each corner of the profile was compared."""
        corners = [refusal for refusal in trials.refused_shapes if refusal.is_corner]
        if self.compared and not trials.refused_given and not corners:
            return
        refusal = next(iter([*trials.refused_given, *trials.refused_shapes]), None)
        if refusal is None:
            yield "there are no inputs to compare on; give some with --load-inputs"
            return
        verb = "does not run" if refusal.error else "cannot be tried"
        advice = "" if trials.refused_given else "; give valid inputs with --load-inputs"
        reason = f"the original {verb} on {refusal.what}: {refusal.reason}{advice}"
        if refusal.is_corner:
            reason = f"equal on {self.coverage(trials)} but {reason} and --no-generate, or another profile"
        yield reason

    def coverage(self, trials: Trials) -> str:
        """Describe the compared sets for the stage's reason."""
        counts = {"given": self.compared.count(False), "generated": self.compared.count(True)}
        sets = " and ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        corners = [point.corner for point in trials.covered if point.corner and trials.thorough]
        where = f", with the profile's {', '.join(corners)} shapes," if corners else ""
        return f"{sets} set{'s' * (len(self.compared) > 1)} of inputs{where}"


def record_comparison(verifier: Verifier, stage: str, outcome: StageOutcome) -> None:
    """Record a comparison on the CPU. Unless --no-verify was given, a skipped one fails the command."""
    (status, reason), is_required = outcome, verifier.request.settings.verify
    if status == "skipped" and is_required and not verifier.thorough:  # `validate` has no such flag.
        reason += "; --no-verify goes on without this comparison"
    verifier.record(stage, (status, reason), is_required)
