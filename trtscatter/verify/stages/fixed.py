"""The `fixed` stage: the fixed model against the original, on the CPU."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import onnx_ir as ir

from trtscatter import progress
from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains.interval_math import is_made_of_input_sizes
from trtscatter.analysis.lengths import Lengths
from trtscatter.analysis.sites import Site
from trtscatter.ir.nodes import fed_inputs, nodes_of
from trtscatter.ir.randomness import random_nodes
from trtscatter.passes.checks.records import recorded
from trtscatter.passes.replacement import SIZED_BY_DATA
from trtscatter.profiles.signature import describe, fits
from trtscatter.rules.comparisons.outputs import FIXED_DIFFERS
from trtscatter.rules.rule import Problem
from trtscatter.runtime.cpu import Arrays, ReferenceEvaluator, RunError, cpu_runner
from trtscatter.verify.changes.bench import Agreement
from trtscatter.verify.compare.comparison import Tolerance, rounding_of
from trtscatter.verify.compare.evidence import nothing_shown
from trtscatter.verify.compare.forms import comparable_forms
from trtscatter.verify.compare.interface import interface_changes
from trtscatter.verify.compare.output_shapes import changed_output_shapes
from trtscatter.verify.compare.regions import Regions
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.inputs.sizes import Point, work_at
from trtscatter.verify.probing import on_cpu
from trtscatter.verify.stages.changed_parts import judge_changes
from trtscatter.verify.stages.diagnosis import blamed_node, circumstances, report_mismatch, report_region
from trtscatter.verify.stages.expected import check_expected
from trtscatter.verify.stages.loop import Compared, Comparison, StageEnd, StageOutcome, record_comparison
from trtscatter.verify.stages.verifier import Mismatch, Verifier
from trtscatter.verify.trials import Trial, Trials, require_room

# Up to this many tensor elements, the fixed model is also run as a whole once.
_CHEAP_RUN = 50_000_000
# Keep up to _SETS_KEPT generated sets of each shape, if they take at most _SMALL_SET bytes.
_SMALL_SET, _SETS_KEPT = 1 << 20, 3
_MAX_CHECKS_LISTED = 5


def verify(verifier: Verifier) -> None:
    """Run and record the quick `expected` and `fixed` stages of `fix` and `convert`."""
    check_expected(verifier)
    outcome: StageOutcome
    if not verifier.request.settings.verify:
        outcome = "skipped", "turned off (--no-verify)"
    elif not verifier.is_rewritten:
        outcome = "passed", "nothing was rewritten, so the model is the original"
    else:
        if (generator := verifier.generator()) is not None:
            require_room(generator, thorough=False)
        outcome = compare_fixed(verifier, verifier.trials(also_run=verifier.shipped.analysis))
    record_comparison(verifier, "fixed", outcome)


def compare_fixed(
    verifier: Verifier, trials: Trials, watched: Callable[[Trials], Iterable[Trial]] = iter
) -> StageOutcome:
    progress.step("Comparing with the original on the CPU")
    request = verifier.request
    changes = interface_changes(request.source.model, verifier.model, request.profile)
    if not changes and request.settings.fixed is not None:
        changes = changed_output_shapes(
            request.source.model, verifier.reference, verifier.model, verifier.shipped
        )
    if changes:
        message = f"the fixed model is not called as the original is: {changes[0]}"
        remedy = "keep the names, order and shapes of the original's inputs and outputs"
        verifier.tell(FIXED_DIFFERS, Problem("error", message, tuple(changes[1:]), help=remedy))
        return "failed", "its inputs or outputs differ from the original's"
    try:
        verifier.reference.run  # noqa: B018  loads it
    except RunError as error:
        return "skipped", f"the original does not load: {error}"
    return _FixedComparison(verifier, trials, watched).outcome()


class _FixedComparison(Comparison):
    """Compares the fixed model with the original, region by region.

    It compares the outputs instead where that cannot be done, or where the user gave a tolerance.
    """

    def __init__(
        self, verifier: Verifier, trials: Trials, watched: Callable[[Trials], Iterable[Trial]]
    ) -> None:
        super().__init__(verifier)
        settings = verifier.request.settings
        self._trials, self._watched = trials, watched
        self.shares_noise = not _pads_noise(verifier)
        regions = Regions.between(*comparable_forms(verifier.request, verifier.reference, verifier.shipped))
        self._regions, self._asks_for_outputs = regions, bool(settings.rtol or settings.atol)
        # The regions that made the latest comparison, or None if it was made at the outputs.
        self._judged_by: Regions | None = None
        self._is_foreign = settings.fixed is not None
        self._uncovered = list(regions.sites) if regions else []
        self._written: set[Site] = set()
        # The given sets and some small generated ones, from which `judge_changes` starts.
        self._samples: list[Sample] = []

    def trials(self) -> Iterator[Trial]:
        yield from self._watched(self._trials)
        if not any(self.shortfall(self._trials)):
            yield from self._trials.further(self.verifier.generator(in_reserve=True), self._gaps)

    def compare(self, sample: Sample, expected: Arrays) -> Compared:
        self._require_valid(sample)
        found = self._in_regions(sample)
        self._judged_by = self._regions if found else None
        return found or self.compare_outputs(sample, expected)

    def collect(self, sample: Sample, found: Compared) -> None:
        super().collect(sample, found)
        is_small = sum(array.nbytes for array in sample.arrays.values()) <= _SMALL_SET
        has_room = sum(other.shapes == sample.shapes for other in self._samples) < _SETS_KEPT
        if self._is_foreign and (not sample.is_generated or not self._samples or (is_small and has_room)):
            self._samples.append(sample)

    def obstacles(self) -> Iterator[str]:
        yield from self.shortfall(self._trials)
        # Tracing writes `x[i] += y` as two overwrites, of which the second never changes anything. With no
        # further set left, writing the same values to the right places is all there is to check.
        self._uncovered = [site for site in self._uncovered if site not in self._written]
        # `fix` changes none of the model's weights or decisions, so its own result does not need this.
        if self._is_foreign:
            yield from judge_changes(
                self.verifier, self._regions, self._trials, self.evidence, self._samples, self._agreement
            )
        yield from self.evidence.doubts
        if gaps := self._gaps():
            yield nothing_shown(gaps)

    def report_failed_run(self, sample: Sample, error: RunError) -> StageOutcome:
        verifier = self.verifier
        if error.is_unsupported and self._is_foreign:
            return "skipped", f"onnxruntime cannot run the fixed model: {error}"
        message = f"with {sample.name}, the fixed model does not run: {error}"
        node = blamed_node(verifier.shipped, error)
        details, remedy, reference = tuple(circumstances(verifier, sample)), "", verifier.reference.run
        if isinstance(reference, ReferenceEvaluator) and not reference.refusal.is_unsupported:
            details += (f"the original is invalid too: {reference.refusal}",)
            remedy = "correct the original; from PyTorch, `trtscatter export` writes a valid file"
        verifier.tell(FIXED_DIFFERS, Problem("error", message, details, help=remedy, node=node))
        return "failed", f"it does not run with {sample.name}"

    def report_mismatch(self, mismatch: Mismatch) -> str:
        if self._judged_by is None:
            report_mismatch(self.verifier, FIXED_DIFFERS, mismatch, on_cpu)
        else:
            own_name = self._judged_by.exits[mismatch.differences[0].output]
            report_region(self.verifier, FIXED_DIFFERS, mismatch, own_name)
        return f"it differs from the original with {mismatch.sample.name}"

    def describe_pass(self) -> str:
        return f"equal on {self.coverage(self._trials)} in {self.verifier.reference.run.name}"

    def _gaps(self) -> list[str]:
        """Return the reasons why a fault could have gone unseen so far."""
        return [f"no set of inputs reached {site.label}" for site in self._uncovered] + self.evidence.gaps()

    def _agreement(self, sample: Sample, handle: str | None) -> Agreement:
        """Compare the models on a set that a search chose. A set that cannot be judged is not reported."""
        try:
            if handle is None or self._regions is None:
                found = self.require_equal(sample, self.verifier.reference.outputs(sample.arrays))
                assert found is not None
                if not any(sample is other for other in self._samples):
                    self.compared.append(sample.is_generated)
            else:
                outcome = self._regions.judge(sample, handle)
                found = Compared(outcome.verdict, outcome.actual, outcome.expected)
        except RunError:
            return "unjudged"
        if found.verdict.differences or found.verdict.unjudged:
            return "different" if found.verdict.differences else "unjudged"
        self.evidence.add(sample, found.expected, found.verdict)
        near = self.verifier.padding.compare(found.actual, found.expected, self._without_ties(found.expected))
        return "tied" if near.differences else "equal"

    def _without_ties(self, expected: Arrays) -> Tolerance:
        """Return a tolerance that allows for ordinary rounding, but not for a decision that flipped."""
        settings = self.verifier.request.settings
        arrays = {name: x for name, x in expected.items() if isinstance(x, np.ndarray)}
        floats = {name: x.astype(np.float64) for name, x in arrays.items() if rounding_of(x.dtype.name)}
        atol = {
            name: rounding_of(arrays[name].dtype.name) * np.abs(x[np.isfinite(x)]).max(initial=0)
            for name, x in floats.items()
        }
        return Tolerance(settings.rtol, settings.atol or atol)

    def _require_valid(self, sample: Sample) -> None:
        """Raise `RunError` if the fixed model is invalid or does not accept the sample's shapes.

        ONNX's evaluator forgives an invalid graph, so if onnxruntime loaded the original it must load this
        too.
        """
        shipped = self.verifier.shipped
        # A given set may lie outside the profile that a size was frozen for, and no region may read it.
        for name, value in fed_inputs(shipped.model).items():
            if not fits(value, shape := sample.shapes[name]):
                raise RunError(f"its input {name!r} takes {describe(value)}, not {list(shape)}")
        if self.compared:
            return
        run = cpu_runner(shipped.model)  # Not `shipped.run`, which would hold all weights from now on.
        is_forgiven = isinstance(self.verifier.reference.run, ReferenceEvaluator)
        if isinstance(run, ReferenceEvaluator) and not run.refusal.is_unsupported and not is_forgiven:
            raise run.refusal
        if work_at(shipped.analysis, Point("", sample.shapes)) < _CHEAP_RUN:
            run(sample.arrays)

    def _in_regions(self, sample: Sample) -> Compared | None:
        if (regions := self._regions) is None or not regions.fits(sample):
            self._uncovered = []
            return None
        try:
            outcome = regions.judge(sample)
        except RunError:  # The whole model shows whether that is the fixed model's fault.
            self._uncovered = []
            return None
        self._uncovered = [site for site in self._uncovered if site not in outcome.covered]
        self._written.update(outcome.written)
        # A fault in a scatter that changed its data would show even in a constant result.
        self.evidence.vouch_for(site.node.outputs[0].name for site in outcome.covered if site.is_scatter)
        found = outcome.verdict.differences
        if outcome.is_flagged:
            _report_flag(self.verifier, sample)
            raise StageEnd("failed", f"one of its checks fails with {sample.name}")
        if self._asks_for_outputs or (found and not self.shares_noise):
            return None
        if found and self._is_foreign and (merged := regions.without_coincidences(outcome)) is not None:
            self._regions = merged
            return self._in_regions(sample)
        return Compared(outcome.verdict, outcome.actual, outcome.expected)


def _pads_noise(verifier: Verifier) -> bool:
    """Return whether a random tensor has been padded, so that one seed puts its numbers in other places."""
    before, after = verifier.reference.analysis, verifier.shipped.analysis

    def sources(analysis: Analysis) -> list[ir.Node]:
        return [*nodes_of(analysis.model, *SIZED_BY_DATA), *(each.node for each in Lengths(analysis).all)]

    shapes = [before.facts[node.outputs[0]].shape for node in random_nodes(before.model)]
    may_vary = any(shape is None or not is_made_of_input_sizes(*shape) for shape in shapes)
    return may_vary and len(sources(after)) < len(sources(before))


def _report_flag(verifier: Verifier, sample: Sample) -> None:
    message = f"with {sample.name}, a check of the fixed model fails, and the original takes these inputs"
    checks = [f"it checks that {each.message}" for each in recorded(verifier.model)[:_MAX_CHECKS_LISTED]]
    verifier.tell(FIXED_DIFFERS, Problem("error", message, (*checks, *circumstances(verifier, sample))))
