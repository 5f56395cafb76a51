"""The `fixed` stage: the fixed model against the original, on the CPU."""

from collections.abc import Callable, Iterable

from trtscatter import progress
from trtscatter.findings import Status
from trtscatter.rules.rule import Problem
from trtscatter.rules.stage_findings import FIXED_DIFFERS
from trtscatter.runtime.cpu import Arrays, ReferenceEvaluator, RunError, Runner
from trtscatter.stages.bench import Bench, coverage
from trtscatter.stages.diagnosis import blamed_node, circumstances, report_mismatch
from trtscatter.stages.expectation import check_expected
from trtscatter.validation.probing import on_cpu
from trtscatter.validation.rounding import FLOAT32_PRODUCTS
from trtscatter.validation.samples import Sample
from trtscatter.validation.trials import Trial, Trials, require_room


def verify(bench: Bench) -> None:
    """The quick checks of `fix` and `convert`."""
    settings = bench.subject.settings
    check_expected(bench)
    outcome: tuple[Status, str]
    if not settings.verify:
        outcome = "skipped", "turned off (--no-verify)"
    elif not bench.is_rewritten:
        outcome = "passed", "nothing was rewritten, so the model is the original"
    else:
        if (generator := bench.generator()) is not None:
            require_room(generator, thorough=False)
        outcome = compare_fixed(bench, bench.trials(also_run=bench.shipped.analysis))
    bench.record("fixed", outcome, settings.require_verify)


def compare_fixed(
    bench: Bench, trials: Trials, watched: Callable[[Trials], Iterable[Trial]] = iter
) -> tuple[Status, str]:
    progress.step("Comparing with the original on the CPU")
    try:
        judge = bench.reference.run.name
    except RunError as error:
        return "skipped", f"the original does not load: {error}"
    compared = []
    for sample, expected in watched(trials):
        if (failure := _failure(bench, sample, expected)) is not None:
            return failure
        compared.append(sample.is_generated)
    return shortfall(trials, compared) or ("passed", f"equal on {coverage(compared, trials)} in {judge}")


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


def _fixed_runner(bench: Bench) -> Runner:
    """ONNX's evaluator forgives an invalid graph. If onnxruntime took the original, it must take this."""
    run = bench.shipped.run
    if isinstance(bench.reference.run, ReferenceEvaluator):
        return run
    if isinstance(run, ReferenceEvaluator) and not run.refusal.is_unsupported:
        raise run.refusal
    return run


def _failure(bench: Bench, sample: Sample, expected: Arrays) -> tuple[Status, str] | None:
    try:
        actual = _fixed_runner(bench)(sample.arrays)
    except RunError as error:
        if error.is_unsupported and bench.subject.settings.fixed is not None:
            return "skipped", f"onnxruntime cannot run the fixed model: {error}"
        message = f"with {sample.name}, the fixed model does not run: {error}"
        node = blamed_node(bench.shipped, error)
        problem = Problem("error", message, tuple(circumstances(bench, sample)), node=node)
        bench.report.findings.append(FIXED_DIFFERS.finding(problem))
        return "failed", f"it does not run with {sample.name}"
    if (mismatch := bench.compare(sample, actual, expected, FLOAT32_PRODUCTS)) is None:
        return None
    report_mismatch(bench, FIXED_DIFFERS, mismatch, on_cpu)
    return "failed", f"it differs from the original with {sample.name}"
