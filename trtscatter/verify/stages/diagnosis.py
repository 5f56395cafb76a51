"""Turn a mismatch, a NaN or a refused set of inputs into a finding that names the node."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import onnx_ir as ir

from trtscatter import files, progress
from trtscatter.findings import Severity
from trtscatter.ir.nodes import OWN_MARK, label, nodes_in
from trtscatter.profiles import value_limits
from trtscatter.profiles.profile import Profile
from trtscatter.rules.comparisons.outputs import DOES_NOT_RUN, NON_FINITE, NOT_COMPARED
from trtscatter.rules.indices import failed_run
from trtscatter.rules.rule import Problem, Rule
from trtscatter.runtime.cpu import Arrays, RunError
from trtscatter.verify.compare.comparison import Difference, non_finite_kind
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.judge import Judge
from trtscatter.verify.probing import Backend, first_difference, first_non_finite, on_cpu
from trtscatter.verify.repro import save_repro
from trtscatter.verify.stages.verifier import Mismatch, Verifier
from trtscatter.verify.trials import Trials, UnjudgedInputs

_MAX_OUTPUTS_LISTED = 5
_NOT_AGAIN = (
    "a second run, built anew from the model, does not differ: the engine may be of another model or other "
    "flags, or the fault may lie in a fusion"
)


def report_mismatch(verifier: Verifier, rule: Rule, mismatch: Mismatch, backend: Backend) -> None:
    """Report a mismatch at the outputs, naming the first node that differs if it can be found.

    `backend` runs the shipped model the way that gave the mismatch.
    """
    progress.step("Looking for the first node that differs")
    first, sample, details = mismatch.differences[0], mismatch.sample, []
    reference, shipped, culprit = verifier.reference, verifier.shipped, None
    if first.output in reference.values and first.output in shipped.values:
        try:
            culprit = first_difference(reference, shipped, backend, first.output, sample, mismatch.arithmetic)
            details += [] if culprit else [_NOT_AGAIN]
        except RunError as error:
            details.append(f"the inner tensors could not be compared: {error}")
    _blame(verifier, rule, mismatch, culprit, details + birth_of_non_finite(shipped, backend, first, sample))


def report_region(verifier: Verifier, rule: Rule, mismatch: Mismatch, own_name: str) -> None:
    """Report a mismatch in the results of rewritten regions.

    `own_name` is the fixed model's name for the first tensor that differs.
    """
    first = mismatch.differences[0]
    birth = birth_of_non_finite(verifier.shipped, on_cpu, replace(first, output=own_name), mismatch.sample)
    _blame(verifier, rule, mismatch, first, birth)


def _blame(
    verifier: Verifier, rule: Rule, mismatch: Mismatch, culprit: Difference | None, details: list[str]
) -> None:
    node = verifier.reference.node_of(culprit.output) if culprit else None
    if culprit and node is not None:
        details.insert(0, f"the first node that differs is {label(node)}: its result {culprit.description}")
    verifier.tell(rule, mismatch_problem(verifier, mismatch, node, details))
    keep_repro(verifier, (culprit or mismatch.differences[0]).output, mismatch.sample)


def mismatch_problem(
    verifier: Verifier, mismatch: Mismatch, node: ir.Node | None, details: list[str]
) -> Problem:
    outputs = {value.name for value in verifier.request.source.model.graph.outputs}
    first, *others = (
        f"{'output' if each.output in outputs else 'tensor'} {each.output!r} {each.description}"
        for each in mismatch.differences
    )
    if len(others) > _MAX_OUTPUTS_LISTED:
        others[_MAX_OUTPUTS_LISTED:] = [f"{len(others) - _MAX_OUTPUTS_LISTED} more differ"]
    lines = (*details, *others, *circumstances(verifier, mismatch.sample))
    return Problem("error", f"with {mismatch.sample.name}, {first}", lines, node=node)


def circumstances(verifier: Verifier, sample: Sample) -> list[str]:
    """Return a finding's closing lines: the input shapes, any broken promise, and the command to repeat."""
    shapes = " ".join(f"{name}:{list(shape)}".replace(", ", ",") for name, shape in sample.shapes.items())
    lines = [f"input shapes: {shapes}"] if sample.is_generated else []
    if verifier.is_rewritten and not sample.is_generated:
        lines += _broken_promises(verifier.request.profile, sample)
    return lines + ([f"to repeat: {verifier.command}"] if verifier.command else [])


def _broken_promises(profile: Profile, sample: Sample) -> Iterator[str]:
    for name, array in sample.arrays.items():
        if (given := profile.shapes.get(name)) is not None:
            least = given.min if given.is_min_given else (0,) * array.ndim
            if not all(low <= n <= high for low, n, high in zip(least, array.shape, given.max, strict=False)):
                yield (
                    f"input {name!r} has shape {list(array.shape)}, and the rewrites rely on the profile, "
                    f"from {list(least)} to {list(given.max)}"
                )
        if (ends := profile.value_ranges.get(name)) and (stray := value_limits.outside(array, *ends)).size:
            yield f"input {name!r} holds {stray[0]!s}, and the rewrites rely on its --val-range {list(ends)}"


def birth_of_non_finite(judge: Judge, backend: Backend, difference: Difference, sample: Sample) -> list[str]:
    if (kind := difference.non_finite) is not None and difference.output in judge.values:
        with suppress(RunError):
            name = first_non_finite(judge, backend, difference.output, sample, kind)
            if name is not None and (node := judge.node_of(name)) is not None:
                return [f"the {kind} first appears in {label(node)}"]
    return []


def keep_repro(verifier: Verifier, name: str, sample: Sample) -> None:
    """Save a repro for tensor `name`, if the user asked for one and this is the first failure."""
    folder, reference = verifier.request.settings.save_repro, verifier.reference
    candidate = verifier.shipped if verifier.is_rewritten else reference
    if folder is None or verifier.has_saved_repro or name not in reference.values.keys() & candidate.values:
        return
    with suppress(RunError):
        verifier.report.written += save_repro(files.user_path(folder), reference, candidate, name, sample)
        verifier.has_saved_repro = True


def report_non_finite(verifier: Verifier, sample: Sample, outputs: Arrays) -> bool:
    """Report the first NaN or infinity in the outputs that the reference made from finite inputs.

    Return whether there was one.
    """
    for output, array in outputs.items():
        kind = non_finite_kind(array)
        if kind is None or output not in verifier.reference.values:
            continue
        with suppress(RunError):
            if name := first_non_finite(verifier.reference, on_cpu, output, sample, kind):
                node = verifier.reference.node_of(name)
                assert node is not None
                problem = Problem(
                    # Generated values may overflow where real ones never do.
                    "note" if sample.is_generated and kind != "NaN" else "warning",
                    f"with {sample.name}, {label(node)} turns finite inputs into {kind}",
                    (f"it reaches output {output!r}", *circumstances(verifier, sample)),
                    node=node,
                )
                verifier.tell(NON_FINITE, problem)
                return True
    return False


def report_refusals(verifier: Verifier, trials: Trials) -> None:
    """Report the inputs that the reference refused or that could not be tried, each only once."""
    is_told = any(finding.code == failed_run.RULE.code for finding in verifier.report.findings)
    groups: dict[Severity, list[UnjudgedInputs]] = {
        "error": [each for each in trials.refused_given if each.error is None or not is_told],
        "warning": list(trials.refused_shapes),
        "note": [],
    }
    if refused := len(trials.refused_values):
        first = trials.refused_values[0]
        what = (
            f"{refused} of {refused + trials.generated} generated sets; the first is {first.what.split()[-1]}"
        )
        groups["warning" if refused > trials.generated else "note"].append(replace(first, what=what))
    for severity, refusals in groups.items():
        for refusal in refusals:
            if refusal.error is None:
                message = f"{refusal.what} could not be tried: {refusal.reason}"
                problem = Problem("warning", message, help="give inputs that can with --load-inputs")
                finding = NOT_COMPARED.finding(problem)
            else:
                is_excused = severity == "error" and refusal.error.is_unsupported
                problem = Problem(
                    "warning" if is_excused else severity,
                    f"the model does not run on {refusal.what}",
                    (refusal.reason,),
                    node=blamed_node(verifier.reference, refusal.error),
                )
                finding = DOES_NOT_RUN.finding(problem)
            if finding not in verifier.report.findings:
                verifier.report.findings.append(finding)


def blamed_node(judge: Judge, error: RunError) -> ir.Node | None:
    """Return the node that onnxruntime's error message names, if any."""
    nodes = {node.name: node for node in nodes_in(judge.analysis.model.graph) if node.name}
    for quoted in re.findall(r"[Nn]ame:? ?'(.*?)'|Node \((.*?)\)|Node:(\S+)", str(error)):
        name = "".join(quoted)
        if (node := nodes.get(name) or nodes.get(name.partition(OWN_MARK)[0])) is not None:
            return node
    return None
