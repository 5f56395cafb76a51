"""`trtscatter.export`."""

import copy
import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from typing_extensions import Unpack

from trtscatter import files, progress
from trtscatter.api.fix import is_cleared, write_model
from trtscatter.api.steps.opening import open_request, with_sorted_inputs
from trtscatter.api.steps.repair import repair
from trtscatter.api.steps.selection import selecting
from trtscatter.engines.trtexec import add_trtexec_command
from trtscatter.errors import ExportError, UnavailableError, UsageError
from trtscatter.findings import Finding, Report, Stage
from trtscatter.ir import saving
from trtscatter.ir.carried_state import Carried, initial_values
from trtscatter.ir.nodes import fed_inputs
from trtscatter.options import ExporterOptions, ExportOptions, Settings, settings_from
from trtscatter.profiles.conditions import SizeCondition
from trtscatter.rules.export.modules import NARROW_TRACE, TRAINING_MODE, checked_condition
from trtscatter.rules.rule import Problem
from trtscatter.verify.example_capacity import with_default_capacity
from trtscatter.verify.inputs.data_files import read_sets
from trtscatter.verify.inputs.samples import Sample, data_files, load_samples
from trtscatter.verify.inputs.variations import WITH_FAR_FLOATS, variations, without_empty_rows
from trtscatter.verify.request import Request
from trtscatter.verify.stages.eager import Eager, check_against_eager
from trtscatter.verify.stages.verifier import Verifier

_STAGES = ("eager", "export", "rules", "indices", "expected")
# The exporter writes no opset below 18 by itself, and every TensorRT 10 takes 20.
_OPSETS = (18, 20)
# Options of `torch.onnx.export` that have one possible value here.
_SETTLED = {
    "dynamo": True,
    "export_params": True,
    "keep_initializers_as_inputs": False,
    "do_constant_folding": True,
}


def export(module: Any, args: Any, path: files.PathLike, **options: Unpack[ExportOptions]) -> Report:
    """Export a `torch.nn.Module` to the ONNX file `path`, fixed for the target.

    `args` are example inputs. The file is written only if it gives eager PyTorch's outputs on them.
    Takes the options of `fix` and of `torch.onnx.export`. Raises `ExportError` unless the report is ok.
    """
    require_torch()
    report = _export(module, args, files.output_path(path), **_without_settled(options))
    if not report.ok:
        raise ExportError(_account(report), report)
    return report


def require_torch() -> None:
    if missing := [name for name in ("torch", "onnxscript") if find_spec(name) is None]:
        raise UnavailableError(
            f"export needs {' and '.join(missing)}, which this Python lacks: install trtscatter's "
            "`torch` extra, or run `pip install torch onnxscript`"
        )


@selecting
def _export(module: Any, args: Any, path: Path, **options: Any) -> Report:
    progress.step("Loading PyTorch")
    from trtscatter.pytorch.failures import ExportStopped
    from trtscatter.pytorch.marking import unmark_nodes

    given = {name: options.pop(name, None) for name in ExporterOptions.__annotations__}
    exporter = {name: value for name, value in given.items() if value is not None}
    settings = settings_from(options, ExportOptions)
    exporter.setdefault("opset_version", min(max(settings.target.highest_opset, _OPSETS[0]), _OPSETS[1]))
    is_external = exporter.pop("external_data", False)
    report = Report(model=type(module).__name__, target=settings.target.name)
    files.check_outputs([path, saving.weights_path(path)][: 1 + is_external], _files_read(module, settings))
    try:
        exported = _translate(module, args, settings, exporter, report)
    except ExportStopped as refusal:
        report.findings.append(refusal.finding)
        failed, *rest = _STAGES[len(report.stages) :]
        report.stages.append(Stage(name=failed, status="failed"))
        report.stages += [
            Stage(name=n, status="skipped", reason="an earlier stage did not pass") for n in rest
        ]
        return report

    before, conditions = copy.deepcopy(report), exported.eager.conditions
    checked = [each for each in conditions if each.standing != "harmless"]
    # Without those checks, the comparison can show that a part of the profile is wrong, which is an error.
    unchecked = [each.text for each in checked] if settings.verify else []
    request = exported.request(unchecked)
    fixed = repair(request, report)
    verifier = Verifier(request, fixed, report)
    eager = replace(exported.eager, further=exported.probe(verifier))
    is_accepted = check_against_eager(verifier, eager)
    if is_accepted and unchecked:
        report, request = before, exported.request([])
        fixed = repair(request, report)
        check_against_eager(Verifier(request, fixed, report), replace(eager, conditions=()))
    if is_accepted:
        report.findings += [NARROW_TRACE.finding(_checked(each)) for each in checked]
    report.findings += exported.other_sides()
    if is_cleared(report):
        unmark_nodes(fixed)
        write_model(fixed, path, report, is_external=is_external)
        add_trtexec_command(request, fixed, path, report)
    return report


def _checked(condition: SizeCondition) -> Problem:
    if condition.standing == "required":
        return checked_condition(condition.text, "the module raises at other sizes, or none could be tried")
    why = "at other sizes PyTorch takes steps that are not proved to compute the same"
    return replace(checked_condition(condition.text, why), severity="warning")


def _files_read(module: Any, settings: Settings) -> list[Path]:
    """Return the files that the export must not overwrite: input data and the module's Python sources."""
    parts = module.modules() if hasattr(module, "named_modules") else ()
    homes = {sys.modules.get(kind.__module__) for part in parts for kind in type(part).__mro__}
    sources = [Path(file) for home in homes if (file := getattr(home, "__file__", None))]
    return [*data_files(settings.inputs), *sources]


@dataclass(frozen=True)
class _Exported:
    # Opens a request for the unfixed model, less the checks that have the given messages. Its samples carry
    # PyTorch's outputs.
    request: Callable[[Collection[str]], Request]
    eager: Eager
    # Tries generated inputs at the tests of values. Returns those that do work which the example skips, and
    # those on which code that runs only in an export changes the result.
    probe: Callable[[Verifier], list[Sample]]
    # Returns the findings on the inputs that have left the traced path so far.
    other_sides: Callable[[], list[Finding]]


def _translate(
    module: Any, args: Any, settings: Settings, exporter: dict[str, Any], report: Report
) -> _Exported:
    from trtscatter.pytorch import example as examples
    from trtscatter.pytorch import minlength
    from trtscatter.pytorch.eager import run_eagerly
    from trtscatter.pytorch.export_sides import ExportSides
    from trtscatter.pytorch.exporting import to_onnx
    from trtscatter.pytorch.failures import ExportStopped
    from trtscatter.pytorch.state.stateful import pure_call, record_state
    from trtscatter.pytorch.translations.checks import discard_checks
    from trtscatter.pytorch.values.departures import Departures

    module = examples.checked_module(module)
    report.model = type(module).__name__
    example = examples.bind(module, args, exporter.pop("kwargs", None), exporter.get("input_names", ()))
    if any(part.training for part in module.modules()):
        message = "the module is in training mode; it is exported as in eval mode"
        report.findings.append(TRAINING_MODE.finding(Problem("note", message)))
    progress.step("Running the module")
    with (sides := ExportSides()).answering(False):
        call = pure_call(module, example, exporter.get("output_names", ()), report.findings)
    report.stages.append(Stage(name="eager", status="passed"))

    progress.step("Exporting")
    names = call.output_names
    export_as = partial(to_onnx, call.module, call.example, names, settings, exporter, report.findings)
    with_growth = minlength.with_growth(report.findings)
    if minlength.grows(report.findings):
        report.findings[:] = with_growth
    model, conditions, traced = export_as()
    if minlength.can_be_padded(model, settings):
        report.findings[:] = with_growth
        model, conditions, traced = export_as()
    record_state(model, call.carried)
    report.stages.append(Stage(name="export", status="passed"))

    outputs, departures = (
        {value.name: value for value in model.graph.outputs},
        Departures(call.module, traced),
    )

    def with_outputs(sample: Sample, result: Any) -> Sample:
        arrays = examples.named_arrays(names, result)
        return replace(
            sample, expected={n: _as_declared(arrays[n], outputs[n]) for n in names if n in outputs}
        )

    def result_of(sample: Sample) -> Any:
        notes: list[Finding] = []
        result = run_eagerly(call.module, call.example.with_arrays(sample.arrays), notes)
        minlength.require_as_exported(notes, report.findings)
        return result

    def accepted(sample: Sample) -> Sample | None:
        try:
            return with_outputs(sample, result_of(sample))
        except ExportStopped:
            return None

    def run(sample: Sample) -> Sample:
        """Run the module on inputs for which the engine has to be right."""
        result = result_of(sample)
        if (decision := departures.first(call.example.with_arrays(sample.arrays))) is not None:
            departures.note(decision, sample.name, "error")
            raise ExportStopped(departures.findings[0])
        return with_outputs(sample, result)

    def attempt(sample: Sample) -> Sample | None:
        """Run the module on generated inputs. Return None if it refuses them or leaves the traced path."""
        if (ran := accepted(sample)) and (
            decision := departures.first(call.example.with_arrays(sample.arrays))
        ):
            departures.note(decision, "generated inputs", "warning")
            return None
        return ran

    def probe(verifier: Verifier) -> list[Sample]:
        untested, further = departures.skipped(call.example), []
        if untested or departures.are_possible:
            progress.step("Trying other inputs at the tests of values")
            for sample in variations(verifier.reference.analysis, verifier.request):
                if (untested or departures.are_possible) and (ran := attempt(sample)) and untested:
                    skipped = departures.skipped(call.example.with_arrays(sample.arrays))
                    further += [ran] * bool(untested - skipped)
                    untested &= skipped
        if sides.asker and settings.verify:
            progress.step("Trying other inputs where forward asks whether it is exported")
            name = f"generated inputs, on which {sides.asker} does something else for an export"
            for drawn in variations(verifier.reference.analysis, verifier.request, WITH_FAR_FLOATS):
                sample = without_empty_rows(drawn, samples[0])
                if sides.differ(call.module, call.example.with_arrays(sample.arrays)):
                    further += filter(None, [attempt(replace(sample, name=name))])
        return further

    def other_sides() -> list[Finding]:
        return departures.findings + (departures.trusted() if settings.unchecked else [])

    def opened(dropped: Collection[str], given: Settings) -> Request:
        checked = model.clone()
        discard_checks(checked, dropped)
        return open_request(checked, given)

    fed = {name: array for name, array in call.example.arrays().items() if name in fed_inputs(model)}
    samples = [with_outputs(replace(load_samples([fed], model)[0], name="the example inputs"), call.result)]
    samples += [run(each) for each in _next_call(samples[0], call.carried, model, settings) if accepted(each)]
    given = _with_initial_state(settings, call.carried)
    for sample in open_request(model, given).samples if settings.inputs else ():
        progress.step(f"Running the module on {sample.name}")
        samples.append(run(sample))

    def request(dropped: Collection[str]) -> Request:
        return with_default_capacity(
            with_sorted_inputs(replace(opened(dropped, given), samples=samples), model)
        )

    return _Exported(request, Eager(attempt, conditions), probe, other_sides)


def _as_declared(array: np.ndarray, output: ir.Value) -> np.ndarray:
    """Give a result with no elements the output's rank and type.

    Code that returns early for want of rows often makes do with `torch.empty(0)`.
    """
    if array.size or output.shape is None or output.dtype is None:
        return array
    sizes = array.shape if array.ndim == len(output.shape) else [0] * len(output.shape)
    shape = [n if isinstance(n, int) else size for n, size in zip(output.shape, sizes, strict=True)]
    return np.empty(shape, output.dtype.numpy()) if 0 in shape else array


def _next_call(
    first: Sample, carried: Sequence[Carried], model: ir.Model, settings: Settings
) -> list[Sample]:
    """Return a sample for a second call: the example inputs with the state that the first call left.

    An initial state is often all zeros, and so tests little. The list is empty if the module has no state, or
    if the new state is outside the model's limits.
    """
    assert first.expected is not None
    state = {each.input: first.expected[each.output] for each in carried if each.initial is not None}
    if not state:
        return []
    arrays = {**first.arrays, **state}
    try:
        open_request(model, replace(settings, inputs=(arrays,)))
    except UsageError:
        return []
    return [Sample("the example inputs and the state after one call", arrays)]


def _with_initial_state(settings: Settings, carried: Sequence[Carried]) -> Settings:
    """Fill in the initial state wherever one of the user's input sets leaves it out."""
    if not (initial := initial_values(carried)):
        return settings
    sets = [
        each
        for data in settings.inputs
        for each in (
            read_sets(files.user_path(data), "input") if isinstance(data, str | os.PathLike) else [data]
        )
    ]
    return replace(settings, inputs=tuple({**initial, **x} if isinstance(x, Mapping) else x for x in sets))


def _without_settled(options: Mapping[str, Any]) -> dict[str, Any]:
    for name in options.keys() & _SETTLED.keys():
        if options[name] not in (None, _SETTLED[name]):
            raise UsageError(f"export works only with {name}={_SETTLED[name]}")
    return {name: value for name, value in options.items() if name not in _SETTLED}


def _account(report: Report) -> str:
    """Format the report's errors as an exception message, for a caller who sees only the traceback."""
    lines = []
    for finding in report.findings:
        if finding.severity == "error" and not finding.repaired:
            lines.append(f"[{finding.code}] {finding.message}")
            if (source := finding.source) is not None:
                lines.append(f"  --> {source.file}:{source.line}  {source.code}")
            lines += [f"  {detail}" for detail in (*finding.details, f"help: {finding.help}")]
    lines = lines or [stage.reason for stage in report.stages if stage.status != "passed"]
    outcome = f"{report.written[-1]} was written all the same" if report.written else "no file was written"
    return "\n".join([*lines, outcome])
