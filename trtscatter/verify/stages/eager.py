"""The `expected` stage of `export`: the fixed model against eager PyTorch."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from trtscatter import progress
from trtscatter.findings import Severity, Status
from trtscatter.profiles.profile import InputSizes
from trtscatter.rules.export.modules import DIFFERS_FROM_EAGER, NARROW_TRACE
from trtscatter.rules.rule import Problem
from trtscatter.runtime.cpu import RunError
from trtscatter.verify.compare.comparison import Tolerance
from trtscatter.verify.compare.evidence import Evidence, nothing_shown
from trtscatter.verify.compare.rounding import FOREIGN
from trtscatter.verify.inputs.generation import Generator
from trtscatter.verify.inputs.resizing import Resizer, title
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.stages.diagnosis import blamed_node, mismatch_problem
from trtscatter.verify.stages.verifier import Mismatch, Verifier

# As a share of the example's usual output.
_NOISE = 1e-4
_HELP = (
    "leave those sizes out with --trt-min-shapes and --trt-max-shapes, or write forward without the test "
    "of a size: int(n * 0.7) makes a constant, math.floor(n * 0.7) does not"
)

_Outcome: TypeAlias = Problem | Literal["equal", "refused", "unsure"]


@dataclass(frozen=True)
class Eager:
    """The module's side of the comparison."""

    # A sample with the module's outputs; None if the module refuses it.
    run: Callable[[Sample], Sample | None]
    # By condition that tracing assumed, shapes that break it. Under None, others worth a try.
    doubts: Mapping[str | None, list[InputSizes]]


def check_against_eager(verifier: Verifier, eager: Eager) -> None:
    """A comparison that ran and could not decide holds the file back only on request."""
    settings, comparison = verifier.request.settings, _EagerComparison(verifier, eager)
    try:
        verifier.record("expected", comparison.outcome(), settings.require_verify)
    except RunError as error:
        reason = f"the CPU cannot run the model (--no-verify writes it unchecked): {error}"
        verifier.record("expected", ("skipped", reason), True)


class _EagerComparison:
    def __init__(self, verifier: Verifier, eager: Eager) -> None:
        self.verifier, self.eager = verifier, eager
        self._evidence = Evidence(verifier.reference.analysis)

    def outcome(self) -> tuple[Status, str]:
        verifier, eager = self.verifier, self.eager
        if not verifier.request.settings.verify:
            for condition in filter(None, eager.doubts):
                _report_doubt(verifier, condition, "warning", "no other sizes were compared")
            return "skipped", "turned off (--no-verify)"
        progress.step("Comparing with eager PyTorch")
        count = 0
        for sample in self._samples():
            if (problem := self.difference(sample)) is not None:
                verifier.tell(DIFFERS_FROM_EAGER, problem)
                return "failed", f"it differs from eager PyTorch with {sample.name}"
            count += 1
        doubts, others = list(self._evidence.doubts), _OtherSizes(self)
        if not all(others.settles(condition, shapes) for condition, shapes in eager.doubts.items()):
            return "failed", "it differs from eager PyTorch at other sizes than the example's"
        if doubts or self._evidence.is_empty:
            return "skipped", doubts[0] if doubts else nothing_shown(self._evidence.gaps())
        sets = f"{count + others.count} set{'s' * (count + others.count > 1)} of inputs"
        return "passed", f"equal to eager PyTorch on {sets} in {verifier.shipped.run.name}"

    def difference(self, sample: Sample, noise: Tolerance | None = None) -> Problem | None:
        """It points to the line that makes the output. Outputs that are all within `noise` do not differ."""
        assert sample.expected is not None
        verifier = self.verifier
        try:
            actual = verifier.shipped.outputs(sample.arrays)
        except RunError as error:
            if error.is_unsupported:
                raise
            message = f"with {sample.name}, the model does not run: {error}"
            return Problem("error", message, node=blamed_node(verifier.shipped, error))
        verdict = verifier.compare(sample, actual, sample.expected, FOREIGN)
        is_noise = noise and not verifier.padding.compare(actual, sample.expected, noise).differences
        if not verdict.differences or is_noise:
            self._evidence.add(sample, sample.expected, verdict)
            return None
        makers = {value.name: value.producer() for value in verifier.request.source.model.graph.outputs}
        mismatch = Mismatch(sample, verdict.differences, FOREIGN)
        return mismatch_problem(verifier, mismatch, makers[verdict.differences[0].output], [])

    @cached_property
    def resizer(self) -> Resizer:
        request = self.verifier.request
        generator = Generator(self.verifier.reference.analysis, request.profile, request.settings.seed)
        return Resizer(generator, request.samples[0])

    def _samples(self) -> Iterator[Sample]:
        """The user's; and if they show nothing, as zeros often do, made-up values in the example's shapes."""
        yield from self.verifier.request.samples
        if self._evidence.is_empty and self.resizer.can_make({}):
            for sample in self.resizer.generated({}):
                named = replace(sample, name="generated values in the example's shapes")
                if self._evidence.is_empty and (ran := self.eager.run(named)) is not None:
                    yield ran


def _report_doubt(verifier: Verifier, condition: str, severity: Severity, why: str) -> None:
    problem = Problem(severity, f"the export may hold only where {condition}: {why}", help=_HELP)
    verifier.tell(NARROW_TRACE, problem)


class _OtherSizes:
    def __init__(self, comparison: _EagerComparison) -> None:
        self._comparison, self._verifier, self._eager = comparison, comparison.verifier, comparison.eager
        self._example, self._resizer = comparison.resizer.example, comparison.resizer
        self._outcomes: dict[str, _Outcome] = {}

    @property
    def count(self) -> int:
        return list(self._outcomes.values()).count("equal")

    def settles(self, condition: str | None, places: list[InputSizes]) -> bool:
        """False if the model is wrong at one of them."""
        outcomes = [self._outcome(sizes) for sizes in places]
        if problem := next((each for each in outcomes if isinstance(each, Problem)), None):
            claim = "the export does not hold for all its sizes"
            claim = claim if condition is None else f"the export holds only where {condition}"
            problem = replace(problem, message=claim, details=(problem.message, *problem.details), help=_HELP)
            self._verifier.tell(NARROW_TRACE, problem)
            return False
        if "unsure" in outcomes:
            where = condition or "no size is at its least"
            _report_doubt(self._verifier, where, "warning", "a comparison elsewhere could not settle it")
        elif condition is not None and "equal" not in outcomes:
            _report_doubt(self._verifier, condition, "note", "the module refused the inputs tried elsewhere")
        return True

    def _outcome(self, sizes: InputSizes) -> _Outcome:
        name = title(sizes)
        if name not in self._outcomes:
            progress.detail(f"Trying {name}")
            self._outcomes[name] = self._try(sizes) if self._resizer.can_make(sizes) else "unsure"
        return self._outcomes[name]

    def _try(self, sizes: InputSizes) -> _Outcome:
        """Made-up values can differ by themselves, as ties in a sort or a row that is all padding do.

        So the size is blamed only if every set differs, and such a set at the example's sizes does not.
        """
        problems = self._problems(self._resizer.samples(sizes))
        first = next(problems, "refused")
        if not isinstance(first, Problem):
            return "equal" if first is None else "refused"
        ints = {n: self._example.arrays[n].item() for n, size in sizes.items() if isinstance(size, int)}
        usual = self._problems(self._resizer.generated(ints))
        return first if all(problems) and next(usual, None) is None else "unsure"

    def _problems(self, samples: Iterable[Sample]) -> Iterator[Problem | None]:
        """For each sample that the module takes."""
        for sample in filter(None, map(self._eager.run, samples)):
            yield self._comparison.difference(sample, self._noise)

    @cached_property
    def _noise(self) -> Tolerance:
        """An output that cancels to nothing at another size, as a norm of one value does, has no scale."""
        assert self._example.expected is not None
        usual = {
            name: np.median(np.abs(output.astype(np.float64))) if output.size else 0
            for name, output in self._example.expected.items()
        }
        return Tolerance({"": 0}, {n: _NOISE * float(np.nan_to_num(x, posinf=0)) for n, x in usual.items()})
