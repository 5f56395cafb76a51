"""The `fixed` stage: the fixed model against the original, on the CPU."""

from collections.abc import Callable, Iterable

from trtscatter import progress
from trtscatter.findings import Status
from trtscatter.ir.nodes import fed_inputs
from trtscatter.profiles.signature import describe, fits
from trtscatter.rules.comparisons.outputs import FIXED_DIFFERS
from trtscatter.rules.rule import Problem
from trtscatter.runtime.cpu import Arrays, ReferenceEvaluator, RunError
from trtscatter.verify.compare.comparison import Verdict
from trtscatter.verify.compare.evidence import Evidence, nothing_shown
from trtscatter.verify.compare.regions import Regions
from trtscatter.verify.compare.rounding import Arithmetic
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.inputs.sizes import Point, work_at
from trtscatter.verify.probing import on_cpu
from trtscatter.verify.stages.diagnosis import blamed_node, circumstances, report_mismatch, report_region
from trtscatter.verify.stages.expected import check_expected
from trtscatter.verify.stages.verifier import Mismatch, Verifier, coverage
from trtscatter.verify.trials import Trial, Trials, require_room

# Up to this many tensor elements, the fixed model is also run as a whole once.
_CHEAP_RUN = 50_000_000


def verify(verifier: Verifier) -> None:
    """The quick checks of `fix` and `convert`."""
    settings = verifier.request.settings
    check_expected(verifier)
    outcome: tuple[Status, str]
    if not settings.verify:
        outcome = "skipped", "turned off (--no-verify)"
    elif not verifier.is_rewritten:
        outcome = "passed", "nothing was rewritten, so the model is the original"
    else:
        if (generator := verifier.generator()) is not None:
            require_room(generator, thorough=False)
        outcome = compare_fixed(verifier, verifier.trials(also_run=verifier.shipped.analysis))
    verifier.record("fixed", outcome, settings.require_verify)


def compare_fixed(
    verifier: Verifier, trials: Trials, watched: Callable[[Trials], Iterable[Trial]] = iter
) -> tuple[Status, str]:
    progress.step("Comparing with the original on the CPU")
    try:
        judge = verifier.reference.run.name
    except RunError as error:
        return "skipped", f"the original does not load: {error}"
    comparison = _FixedComparison(verifier)
    for sample, expected in watched(trials):
        if (failure := comparison.failure(sample, expected)) is not None:
            return failure
    if (unfinished := shortfall(trials, comparison.compared)) is not None:
        return unfinished
    for trial in trials.further(verifier.generator(in_reserve=True), comparison.gaps):
        if (failure := comparison.failure(*trial)) is not None:
            return failure
    if comparison.evidence.doubts or comparison.gaps():
        return "skipped", next(iter(comparison.evidence.doubts), None) or nothing_shown(comparison.gaps())
    return "passed", f"equal on {coverage(comparison.compared, trials)} in {judge}"


def shortfall(trials: Trials, compared: list[bool]) -> tuple[Status, str] | None:
    """A stage has not passed unless it compared something, and all that the user gave."""
    if compared and not trials.refused_given:
        return None
    refusal = next(iter([*trials.refused_given, *trials.refused_shapes]), None)
    if refusal is None:
        return "skipped", "there are no inputs to compare on; give some with --load-inputs"
    verb = "does not run" if refusal.error else "cannot be tried"
    advice = "" if trials.refused_given else "; give valid inputs with --load-inputs"
    return "skipped", f"the original {verb} on {refusal.what}: {refusal.reason}{advice}"


class _FixedComparison:
    """Region by region. At the outputs where that cannot be done, or the user gave them a tolerance."""

    def __init__(self, verifier: Verifier) -> None:
        self._verifier, self.evidence = verifier, Evidence(verifier.reference.analysis)
        settings, regions = verifier.request.settings, Regions.between(verifier.reference, verifier.shipped)
        self._regions, self._asks_for_outputs = regions, bool(settings.rtol or settings.atol)
        self._uncovered = list(regions.sites) if regions else []
        # For each set that was compared, whether it was generated.
        self.compared: list[bool] = []

    def gaps(self) -> list[str]:
        """Why no fault could have shown so far."""
        return [f"no set of inputs reached {site.label}" for site in self._uncovered] + self.evidence.gaps()

    def failure(self, sample: Sample, expected: Arrays) -> tuple[Status, str] | None:
        verifier = self._verifier
        try:
            self._require_valid(sample)
            verdict = self._in_regions(sample) or self._at_outputs(sample, expected)
        except RunError as error:
            return _does_not_run(verifier, sample, error)
        if verdict.differences:
            return "failed", f"it differs from the original with {sample.name}"
        self.compared.append(sample.is_generated)
        return None

    def _require_valid(self, sample: Sample) -> None:
        """ONNX's evaluator forgives an invalid graph. If onnxruntime took the original, it must take this."""
        shipped, run = self._verifier.shipped, self._verifier.shipped.run
        is_forgiven = isinstance(self._verifier.reference.run, ReferenceEvaluator)
        if isinstance(run, ReferenceEvaluator) and not run.refusal.is_unsupported and not is_forgiven:
            raise run.refusal
        # No region may read the input whose size was frozen.
        for name, value in fed_inputs(shipped.model).items():
            if not fits(value, shape := sample.shapes[name]):
                raise RunError(f"its input {name!r} takes {describe(value)}, not {list(shape)}")
        if not self.compared and work_at(shipped.analysis, Point("", sample.shapes)) < _CHEAP_RUN:
            shipped.outputs(sample.arrays)

    def _in_regions(self, sample: Sample) -> Verdict | None:
        if (regions := self._regions) is None or not regions.fits(sample):
            self._uncovered = []
            return None
        try:
            outcome = regions.judge(sample)
        except RunError:  # The whole model shows whether that is the fixed model's fault.
            self._uncovered = []
            return None
        self._uncovered = [site for site in self._uncovered if site not in outcome.covered]
        if self._asks_for_outputs:
            return None
        if found := outcome.verdict.differences:
            is_foreign = self._verifier.request.settings.fixed is not None
            if is_foreign and (merged := regions.without_coincidences(outcome)) is not None:
                self._regions = merged
                return self._in_regions(sample)
            own_name = regions.exits[found[0].output]
            report_region(self._verifier, FIXED_DIFFERS, Mismatch(sample, found), own_name)
        self.evidence.add(sample, outcome.expected, outcome.verdict)
        return outcome.verdict

    def _at_outputs(self, sample: Sample, expected: Arrays) -> Verdict:
        verifier = self._verifier
        actual = verifier.shipped.outputs(sample.arrays)
        verdict = verifier.compare(sample, actual, expected, Arithmetic(), shares_noise=True)
        if verdict.differences:
            report_mismatch(verifier, FIXED_DIFFERS, Mismatch(sample, verdict.differences), on_cpu)
        self.evidence.add(sample, expected, verdict)
        return verdict


def _does_not_run(verifier: Verifier, sample: Sample, error: RunError) -> tuple[Status, str]:
    if error.is_unsupported and verifier.request.settings.fixed is not None:
        return "skipped", f"onnxruntime cannot run the fixed model: {error}"
    message = f"with {sample.name}, the fixed model does not run: {error}"
    node = blamed_node(verifier.shipped, error)
    details, remedy, reference = tuple(circumstances(verifier, sample)), "", verifier.reference.run
    if isinstance(reference, ReferenceEvaluator) and not reference.refusal.is_unsupported:
        details += (f"the original is invalid too: {reference.refusal}",)
        remedy = "correct the original; from PyTorch, `trtscatter export` writes a valid file"
    problem = Problem("error", message, details, help=remedy, node=node)
    verifier.tell(FIXED_DIFFERS, problem)
    return "failed", f"it does not run with {sample.name}"
