"""The `expected` stage: the file that ships against the outputs that the user saved."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from trtscatter import progress
from trtscatter.ir.nodes import label
from trtscatter.rules.comparisons.outputs import DOES_NOT_RUN, EXPECTED_DIFFERS
from trtscatter.rules.rule import RUN_FIX, Problem
from trtscatter.runtime.cpu import RunError
from trtscatter.verify.compare.comparison import Verdict
from trtscatter.verify.compare.rounding import FOREIGN
from trtscatter.verify.cutting import upstream
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.judge import Judge
from trtscatter.verify.probing import on_cpu, probe
from trtscatter.verify.stages.diagnosis import birth_of_non_finite, blamed_node, keep_repro, mismatch_problem
from trtscatter.verify.stages.loop import Comparison, StageOutcome, record_comparison
from trtscatter.verify.stages.verifier import Mismatch, Verifier
from trtscatter.verify.trials import Trial


def check_expected(verifier: Verifier) -> None:
    settings = verifier.request.settings
    if settings.outputs:
        progress.step("Comparing with the saved outputs")
        record_comparison(verifier, "expected", _SavedComparison(verifier).outcome())
    elif verifier.thorough:
        verifier.record("expected", ("skipped", "no saved outputs were given (--load-outputs)"), False)


class _SavedComparison(Comparison):
    arithmetic = FOREIGN

    def trials(self) -> Iterator[Trial]:
        return ((sample, sample.expected or {}) for sample in self.verifier.request.samples)

    def report_failed_run(self, sample: Sample, error: RunError) -> StageOutcome:
        if error.is_unsupported:
            return "skipped", f"onnxruntime cannot run {self._title}: {error}"
        message = f"{self._title} does not run on {sample.name}"
        node, remedy = blamed_node(self.verifier.shipped, error), self._remedy(sample)
        problem = Problem("error", message, (str(error),), help=remedy or EXPECTED_DIFFERS.help, node=node)
        self.verifier.tell(DOES_NOT_RUN, problem)
        return "failed", message

    def report_mismatch(self, mismatch: Mismatch) -> str:
        """Saved outputs hold no inner tensors, so the finding names only a likely cause."""
        verifier, first, sample = self.verifier, mismatch.differences[0], mismatch.sample
        details = birth_of_non_finite(verifier.shipped, on_cpu, first, sample)
        node, why = _suspect(verifier.reference, first.output, sample)
        if node is not None:
            details.append(f"the likely cause is {label(node)}, which {why}")
        problem = mismatch_problem(verifier, mismatch, node, details)
        verifier.tell(EXPECTED_DIFFERS, replace(problem, help=self._remedy(sample)))
        keep_repro(verifier, first.output if node is None else node.outputs[0].name or "", sample)
        return f"{self._title} differs from the saved outputs with {sample.name}"

    def describe_pass(self) -> str:
        request, count = self.verifier.request, len(self.compared)
        saved = {name for sample in request.samples for name in sample.expected or ()}
        unsaved = [repr(v.name) for v in request.source.model.graph.outputs if v.name not in saved]
        gap = f"; nothing was saved for {', '.join(unsaved)}" if unsaved else ""
        gap += "".join(f"; {each}" for each in self.evidence.gaps()[:1])
        sets = f"{count} saved set{'s' * (count > 1)}"
        return f"{self._title} equals {sets} of outputs in {self.verifier.shipped.run.name}{gap}"

    @property
    def _title(self) -> str:
        return "the fixed model" if self.verifier.is_rewritten else "the model"

    def _remedy(self, sample: Sample) -> str:
        """Recommend `fix` if the reference, which has the repairs of `fix`, equals the saved outputs."""
        verifier = self.verifier
        with suppress(RunError):
            if not verifier.is_rewritten:
                repaired = verifier.reference.outputs(sample.arrays)
                if verifier.compare(sample, repaired, sample.expected or {}, FOREIGN) == Verdict([], []):
                    return f"{RUN_FIX}, and the repaired model equals the saved outputs"
        return ""


def _suspect(judge: Judge, output: str, sample: Sample) -> tuple[ir.Node | None, str]:
    behind = upstream([judge.values[output]]) if output in judge.values else set()
    sites = [s for s in judge.analysis.sites if s.is_sound and s.is_scatter and s.node.outputs[0] in behind]
    for site in sites:
        if site.reduction != site.written_reduction:
            return site.node, f"overwrites where PyTorch's reduction was {site.reduction}"
    overwrites = [s for s in sites if s.reduction == "none" and s.form != "cache" and not s.is_distinct]
    with suppress(RunError):
        seen = probe(judge, [site.index.name or "" for site in overwrites if site.index], sample)
        for site in overwrites:
            index = seen.get(site.index.name or "") if site.index else None
            count = 1 if index is None else fullest_bin(index, None if site.form == "nd" else site.axis)
            if count > 1:
                return site.node, f"keeps only the last of up to {count} writes to an element"
    return None, ""


def fullest_bin(index: np.ndarray, axis: int | None) -> int:
    """Return the most times that one index value occurs along `axis`.

    With `axis` None, count equal tuples of the last axis instead.
    """
    if not index.size:
        return 1
    if axis is None:
        return int(np.unique(index.reshape(-1, index.shape[-1]), axis=0, return_counts=True)[1].max())
    rows = np.sort(np.moveaxis(index, axis, -1).reshape(-1, index.shape[axis]))
    starts = np.ones(rows.shape, bool)
    starts[:, 1:] = rows[:, 1:] != rows[:, :-1]
    return int(np.diff(np.flatnonzero(starts), append=rows.size).max())
