"""The `fixed` stage: the fixed model against the original, on the CPU."""

import onnx_ir as ir

from trtscatter import progress
from trtscatter.findings import Report, Stage, Status
from trtscatter.rules.rule import Problem
from trtscatter.rules.stage_findings import FIXED_DIFFERS
from trtscatter.runtime.cpu import RunError, cpu_runner
from trtscatter.validation.comparison import differences
from trtscatter.validation.generation import generate
from trtscatter.validation.reference import make_reference
from trtscatter.verbs.subject import Subject

_GENERATED_SETS = 3


def verify(subject: Subject, fixed: ir.Model, report: Report) -> None:
    status, reason = _verify(subject, fixed, report)
    report.stages.append(
        Stage(name="fixed", status=status, reason=reason, required=subject.settings.require_verify)
    )


def _verify(subject: Subject, fixed: ir.Model, report: Report) -> tuple[Status, str]:
    original = subject.source.model
    if not subject.settings.verify:
        return "skipped", "turned off (--no-verify)"
    if fixed is original:
        return "passed", "nothing was rewritten, so the model is the original"
    progress.step("Comparing with the original on the CPU")
    samples = subject.samples or generate(subject.analyse(original))
    try:
        reference = cpu_runner(make_reference(subject.analyse(original)))
    except RunError as error:
        return "skipped", f"the original does not load: {error}"
    refusal, compared, candidate = "no inputs could be made for it", 0, None
    for sample in samples:
        if compared == _GENERATED_SETS and not subject.samples:
            break
        try:
            expected = reference(sample.arrays)
        except RunError as error:
            refusal = f"the original does not run on {sample.name}: {error}"
            continue
        try:
            candidate = candidate or cpu_runner(fixed)
            faults = [
                f"output {d.output!r} {d.description}"
                for d in differences(candidate(sample.arrays), expected)
            ]
        except RunError as error:
            faults = [f"the fixed model does not run: {error}"]
        if faults:
            report.findings += [
                FIXED_DIFFERS.finding(Problem("error", f"with {sample.name}, {f}")) for f in faults
            ]
            return "failed", f"it differs from the original with {sample.name}"
        compared += 1
    if not compared or compared < len(subject.samples):
        return "skipped", refusal + ("" if subject.samples else "; give valid inputs with --load-inputs")
    kind = "given" if subject.samples else "generated"
    return "passed", f"equal on {compared} {kind} set{'s' * (compared > 1)} of inputs in {reference.name}"
