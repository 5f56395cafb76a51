"""The `expected` stage of `export`: the fixed model against eager PyTorch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from trtscatter import progress
from trtscatter.profiles.conditions import SizeCondition
from trtscatter.profiles.profile import InputSizes, sizes_title
from trtscatter.rules.export.modules import DIFFERS_FROM_EAGER, LOST_BRANCH_HELP, NARROW_TRACE
from trtscatter.rules.rule import Problem
from trtscatter.runtime.cpu import RunError
from trtscatter.verify.compare.comparison import Tolerance
from trtscatter.verify.compare.evidence import nothing_shown
from trtscatter.verify.compare.rounding import FOREIGN
from trtscatter.verify.inputs.generation import Generator, ungenerable
from trtscatter.verify.inputs.resizing import Resizer
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.stages.diagnosis import blamed_node, mismatch_problem
from trtscatter.verify.stages.loop import Comparison, StageEnd, StageOutcome
from trtscatter.verify.stages.verifier import Mismatch, Verifier
from trtscatter.verify.trials import Trial

# The difference ignored at other sizes, as a share of the median magnitude of the example's output.
_NOISE = 1e-4
_WAY_PAST = "--no-verify writes it unchecked"

# "refused": the module raises. "large": the inputs would not fit in memory. "unsure": values differ at the
# example's sizes too, or none can be made.
_Outcome: TypeAlias = Problem | Literal["equal", "refused", "large", "unsure"]

_BY_WEIGHT: tuple[_Outcome, ...] = ("unsure", "equal", "refused", "large")


@dataclass(frozen=True)
class Eager:
    """The module's side of the comparison."""

    # Returns the sample with the module's outputs added, or None if the module refuses it.
    run: Callable[[Sample], Sample | None]
    # The conditions on sizes that the trace assumed, and that the model under comparison does not check.
    conditions: Sequence[SizeCondition]
    # Generated samples, with the module's outputs, that show code which the user's samples do not.
    further: Sequence[Sample] = ()


def check_against_eager(verifier: Verifier, eager: Eager) -> bool:
    """Record the stage, and return whether it passed or is turned off."""
    if not verifier.request.settings.verify:
        verifier.record("expected", ("skipped", "turned off (--no-verify)"), False)
        return True
    progress.step("Comparing with eager PyTorch")
    status, reason = _EagerComparison(verifier, eager).outcome()
    verifier.record("expected", (status, f"{reason} ({_WAY_PAST})" if status == "skipped" else reason), True)
    return status == "passed"


class _EagerComparison(Comparison):
    arithmetic = FOREIGN

    def __init__(self, verifier: Verifier, eager: Eager) -> None:
        super().__init__(verifier)
        self.eager = eager

    def trials(self) -> Iterator[Trial]:
        """Yield the user's samples, then generated ones in those shapes if no output varied, as on zeros."""
        given = [*self.verifier.request.samples, *self.eager.further]
        yield from ((sample, sample.expected or {}) for sample in given)
        if self.evidence.is_empty and self.resizer.can_make({}):
            for sample in self.resizer.revealing():
                named = replace(sample, name="generated values in the example's shapes")
                if self.evidence.is_empty and (ran := self.eager.run(named)) is not None:
                    yield ran, ran.expected or {}

    def report_failed_run(self, sample: Sample, error: RunError) -> StageOutcome:
        return "failed", self._report(sample, self._run_problem(sample, error))

    def report_mismatch(self, mismatch: Mismatch) -> str:
        return self._report(mismatch.sample, self._mismatch_problem(mismatch))

    def describe_pass(self) -> str:
        count = len(self.compared) + self._other_sizes.count
        sets = f"{count} set{'s' * (count > 1)} of inputs"
        return f"equal to eager PyTorch on {sets} in {self.verifier.shipped.run.name}"

    def obstacles(self) -> Iterator[str]:
        """Also compare at the sizes that break a condition of the trace, where no given set has them."""
        doubts = list(self.evidence.doubts)
        for condition in self.eager.conditions:
            given = [each for each in self.verifier.request.samples if condition.is_broken_by(each.shapes)]
            if given and condition.standing == "harmless":
                continue
            outcome = _unproved(condition, given[0]) if given else self._other_sizes.outcome(condition)
            if isinstance(outcome, Problem):
                self.verifier.tell(NARROW_TRACE, outcome)
                raise StageEnd("failed", "it differs from eager PyTorch at other sizes than the example's")
            if outcome == "unsure" and condition.standing == "harmless":
                where = sizes_title(condition.breaking[0])
                doubts.append(
                    f"cannot judge {where}: give such a set with --load-inputs, or a profile without it"
                )
        yield from doubts
        if self.evidence.is_empty:
            yield nothing_shown(self.evidence.gaps())

    def difference(self, sample: Sample, noise: Tolerance) -> Problem | None:
        """Return how the model differs from the module on this sample, without reporting it, or None.

        Outputs that are all within `noise` count as equal.
        """
        try:
            verdict, actual, expected = self.compare_outputs(sample, sample.expected or {})
        except RunError as error:
            return self._run_problem(sample, error)
        if verdict.differences and self.verifier.padding.compare(actual, expected, noise).differences:
            return self._mismatch_problem(Mismatch(sample, verdict.differences, self.arithmetic))
        self.evidence.add(sample, expected, verdict)
        return None

    @cached_property
    def resizer(self) -> Resizer:
        request = self.verifier.request
        generator = Generator(self.verifier.reference.analysis, request.profile, request.settings.seed)
        return Resizer(generator, request.samples[0])

    @cached_property
    def _other_sizes(self) -> "_OtherSizes":
        return _OtherSizes(self)

    def _report(self, sample: Sample, problem: Problem) -> str:
        self.verifier.tell(DIFFERS_FROM_EAGER, problem)
        return f"it differs from eager PyTorch with {sample.name}"

    def _run_problem(self, sample: Sample, error: RunError) -> Problem:
        """Describe a failed run. Raises `StageEnd` if the CPU only lacks an operator."""
        if error.is_unsupported:
            raise StageEnd("skipped", f"the CPU cannot run the model: {error}")
        message = f"with {sample.name}, the model does not run: {error}"
        return Problem("error", message, node=blamed_node(self.verifier.shipped, error))

    def _mismatch_problem(self, mismatch: Mismatch) -> Problem:
        """Describe a mismatch, pointing to the node that makes the output."""
        makers = {value.name: value.producer() for value in self.verifier.request.source.model.graph.outputs}
        return mismatch_problem(self.verifier, mismatch, makers[mismatch.differences[0].output], [])


def _unproved(condition: SizeCondition, sample: Sample) -> Problem:
    """Describe given inputs that the engine's check would mark."""
    detail = f"with {sample.name} PyTorch takes other steps, which are not proved to compute the same"
    return Problem("error", f"the export holds only where {condition.text}", (detail,), help=LOST_BRANCH_HELP)


class _OtherSizes:
    def __init__(self, comparison: _EagerComparison) -> None:
        self._comparison, self._verifier, self._eager = comparison, comparison.verifier, comparison.eager
        self._example, self._resizer = comparison.resizer.example, comparison.resizer
        self._outcomes: dict[str, _Outcome] = {}

    @property
    def count(self) -> int:
        return list(self._outcomes.values()).count("equal")

    def outcome(self, condition: SizeCondition) -> _Outcome:
        """Compare at all the sizes that break the condition, and return the gravest outcome."""
        outcomes = [self._outcome(sizes) for sizes in condition.breaking]
        if problem := next((each for each in outcomes if isinstance(each, Problem)), None):
            claim = f"the export holds only where {condition.text}"
            claim = (
                "the export does not hold for all its sizes" if condition.standing == "harmless" else claim
            )
            details = (problem.message, *problem.details)
            return replace(problem, message=claim, details=details, help=LOST_BRANCH_HELP)
        return next(each for each in _BY_WEIGHT if each in outcomes)

    def _outcome(self, sizes: InputSizes) -> _Outcome:
        name = sizes_title(sizes)
        if name not in self._outcomes:
            progress.detail(f"Trying {name}")
            obstacle: _Outcome = "unsure" if ungenerable(self._verifier.reference.analysis.model) else "large"
            self._outcomes[name] = self._try(sizes) if self._resizer.can_make(sizes) else obstacle
        return self._outcomes[name]

    def _try(self, sizes: InputSizes) -> _Outcome:
        """Compare the model with the module on generated inputs of these sizes.

        Generated values can cause a difference by themselves, as ties in a sort or a row that is all padding
        do. So the size is blamed only if every set differs, and such a set at the example's sizes does not.
        """
        problems = self._problems(self._resizer.samples(sizes))
        first = next(problems, "refused")
        is_equal = first is None
        if is_equal:  # The example's own values may hide a difference, as zeros do.
            problems = self._problems(self._resizer.generated(sizes))
            first = next(problems, None)
        if not isinstance(first, Problem):
            return "equal" if is_equal else "refused"
        ints = {n: self._example.arrays[n].item() for n, size in sizes.items() if isinstance(size, int)}
        usual = self._problems(self._resizer.generated(ints))
        if all(problems) and next(usual, None) is None:
            return first
        return "equal" if is_equal else "unsure"

    def _problems(self, samples: Iterable[Sample]) -> Iterator[Problem | None]:
        """Yield the problem, or None if they agree, for each sample that the module accepts."""
        for sample in filter(None, map(self._eager.run, samples)):
            yield self._comparison.difference(sample, self._noise)

    @cached_property
    def _noise(self) -> Tolerance:
        """An absolute tolerance for each output, scaled by the example's output.

        An output that cancels to zero at another size, as a norm of one value does, has no scale of its own.
        """
        assert self._example.expected is not None
        with np.errstate(over="ignore"):  # The median of an even count adds two values.
            usual = {
                name: np.median(np.abs(output.astype(np.float64))) if output.size else 0
                for name, output in self._example.expected.items()
            }
        return Tolerance({"": 0}, {n: _NOISE * float(np.nan_to_num(x, posinf=0)) for n, x in usual.items()})
