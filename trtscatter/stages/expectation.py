"""The `expected` stage: the file that ships against the outputs that the user saved."""

from contextlib import suppress
from dataclasses import replace

import onnx_ir as ir

from trtscatter import progress
from trtscatter.findings import Status
from trtscatter.graph.nodes import label
from trtscatter.rules.comparison_findings import DOES_NOT_RUN, EXPECTED_DIFFERS
from trtscatter.rules.rule import RUN_FIX, Problem
from trtscatter.runtime.cpu import RunError
from trtscatter.stages.bench import Bench, Mismatch
from trtscatter.stages.diagnosis import birth_of_non_finite, blamed_node, keep_repro, mismatch_problem
from trtscatter.validation.judge import Judge
from trtscatter.validation.probing import on_cpu, probe, upstream
from trtscatter.validation.rounding import FLOAT32_PRODUCTS, fullest_bin
from trtscatter.validation.samples import Sample


def check_expected(bench: Bench) -> None:
    settings = bench.subject.settings
    if settings.outputs:
        bench.record("expected", _compare(bench), settings.require_verify)
    elif bench.thorough:
        bench.record("expected", ("skipped", "no saved outputs were given (--load-outputs)"), False)


def _compare(bench: Bench) -> tuple[Status, str]:
    progress.step("Comparing with the saved outputs")
    title, samples = "the fixed model" if bench.is_rewritten else "the model", bench.subject.samples
    for sample in samples:
        try:
            mismatch = _mismatch(bench, bench.shipped, sample)
        except RunError as error:
            if error.is_unsupported:
                return "skipped", f"onnxruntime cannot run {title}: {error}"
            message = f"{title} does not run on {sample.name}"
            node, remedy = blamed_node(bench.shipped, error), _remedy(bench, sample)
            problem = Problem(
                "error", message, (str(error),), help=remedy or EXPECTED_DIFFERS.help, node=node
            )
            bench.report.findings.append(DOES_NOT_RUN.finding(problem))
            return "failed", message
        if mismatch is not None:
            _report(bench, mismatch)
            return "failed", f"{title} differs from the saved outputs with {sample.name}"
    saved = {name for sample in samples for name in sample.expected or ()}
    unsaved = [repr(v.name) for v in bench.subject.source.model.graph.outputs if v.name not in saved]
    sets = f"{len(samples)} saved set{'s' * (len(samples) > 1)}"
    gap = f"; nothing was saved for {', '.join(unsaved)}" if unsaved else ""
    return "passed", f"{title} equals {sets} of outputs in {bench.shipped.run.name}{gap}"


def _mismatch(bench: Bench, judge: Judge, sample: Sample) -> Mismatch | None:
    assert sample.expected is not None
    return bench.compare(sample, judge.run(sample.arrays), sample.expected, FLOAT32_PRODUCTS, is_foreign=True)


def _report(bench: Bench, mismatch: Mismatch) -> None:
    """Only the outputs were saved, so a node can be suspected but not convicted."""
    first, sample = mismatch.differences[0], mismatch.sample
    details = birth_of_non_finite(bench.shipped, on_cpu, first, sample)
    node, why = _suspect(bench.reference, first.output, sample)
    if node is not None:
        details.append(f"the likely cause is {label(node)}, which {why}")
    problem = mismatch_problem(bench, mismatch, node, details)
    bench.report.findings.append(EXPECTED_DIFFERS.finding(replace(problem, help=_remedy(bench, sample))))
    keep_repro(bench, first.output if node is None else node.outputs[0].name or "", sample)


def _remedy(bench: Bench, sample: Sample) -> str:
    with suppress(RunError):
        if not bench.is_rewritten and _mismatch(bench, bench.reference, sample) is None:
            return f"{RUN_FIX}, and the repaired model equals the saved outputs"
    return ""


def _suspect(judge: Judge, output: str, sample: Sample) -> tuple[ir.Node | None, str]:
    behind = upstream(judge.values[output]) if output in judge.values else set()
    sites = [s for s in judge.analysis.sites if s.is_sound and s.is_scatter and s.node.outputs[0] in behind]
    for site in sites:
        if site.reduction != site.written_reduction:
            return site.node, f"overwrites where PyTorch's reduction was {site.reduction}"
    overwrites = [s for s in sites if s.reduction == "none" and s.form != "cache" and not s.is_distinct]
    with suppress(RunError):
        seen = probe(judge, [site.index.name or "" for site in overwrites if site.index], sample)
        for site in overwrites:
            index = seen.get(site.index.name or "") if site.index else None
            if (
                index is not None
                and (count := fullest_bin(index, None if site.form == "nd" else site.axis)) > 1
            ):
                return site.node, f"keeps only the last of up to {count} writes to an element"
    return None, ""
