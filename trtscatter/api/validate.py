"""`trtscatter.validate`."""

import os
import shlex
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir
from typing_extensions import Unpack

from trtscatter import files, progress
from trtscatter.analysis.fact import type_name
from trtscatter.api.steps.inspection import inspect
from trtscatter.api.steps.opening import open_request, within_limits_of
from trtscatter.api.steps.selection import record_rules, selecting
from trtscatter.engines.building import timing_cache_files, why_unbuilt
from trtscatter.engines.comparison import check_engine
from trtscatter.engines.shipping import build_shipped
from trtscatter.errors import UnavailableError, UsageError
from trtscatter.findings import Report, Status
from trtscatter.ir.loading import ModelLike, Source, load
from trtscatter.ir.nodes import fed_inputs
from trtscatter.option_kinds import declared
from trtscatter.options import Settings, ValidateOptions, checked, settings_from
from trtscatter.profiles import size_limits
from trtscatter.profiles.signature import describe, dynamic_axes, size_ranges
from trtscatter.runtime.cpu import RunError
from trtscatter.runtime.engine_file import read_engine_file
from trtscatter.runtime.machine import this_machine
from trtscatter.verify.compare.comparison import non_finite_kind
from trtscatter.verify.inputs.data_files import inputs_json, outputs_json, write_text
from trtscatter.verify.repro import repro_files
from trtscatter.verify.request import Request
from trtscatter.verify.stages.diagnosis import report_non_finite, report_refusals
from trtscatter.verify.stages.expected import check_expected
from trtscatter.verify.stages.fixed import compare_fixed
from trtscatter.verify.stages.verifier import Verifier
from trtscatter.verify.trials import Trial, Trials, UnjudgedInputs, require_room

# Cap the searches for the source of a NaN or infinity: each takes an extra run, and an intended infinity
# shows up in every input set.
_MAX_SEARCHES = 12


@selecting
def validate(model: ModelLike, **options: Unpack[ValidateOptions]) -> Report:
    """Check a model, its fixed form and its engine, on the given inputs and on generated ones.

    `model` is the original, which is the reference. With `fixed`, that model is the one checked, built
    and held against `outputs`. Without `engine`, one is built, run if there is a GPU, and thrown away.
    """
    settings = settings_from(options, ValidateOptions)
    request = open_request(model, settings)
    shipped = request.source if settings.fixed is None else _load_fixed(settings.fixed, request)
    request = within_limits_of(request, shipped.model)
    engine = None if settings.engine is None else read_engine_file(files.user_path(settings.engine)).path
    _check_outputs(settings, [*request.files, *shipped.files, *filter(None, [engine])])
    report = request.new_report()
    command = _command(model, options, settings)
    verifier = Verifier(request, shipped.model, report, thorough=True, command=command)
    if (generator := verifier.generator()) is not None:
        require_room(generator, thorough=True)

    inspection = inspect(request, shipped.model)
    findings = inspection.findings()
    if engine is not None and settings.fixed is None:
        # The engine exists, so whatever TensorRT refuses in the model was fixed on the way to it.
        findings = [finding for finding in findings if not finding.code.startswith("TS1")]
    record_rules(report, findings, settings)
    check_expected(verifier)
    _run_on_cpu(verifier)
    report.stages.append(inspection.indices)
    with files.scratch_folder() as folder:
        built = _build(verifier, folder / "model.engine")
        check_engine(verifier, engine or built)
    report.engine = None
    return report


def _load_fixed(given: ModelLike, request: Request) -> Source:
    def signature(model: ir.Model) -> str:
        inputs = sorted(fed_inputs(model).items())
        return ", ".join(f"{type_name(v.dtype) if v.dtype else '?'} {name!r}" for name, v in inputs)

    fixed = load(given)
    if signature(fixed.model) != signature(request.source.model):
        raise UsageError(
            f"{fixed.name} is not a form of {request.source.name}: "
            f"it takes {signature(fixed.model)}, not {signature(request.source.model)}"
        )
    own_inputs = fed_inputs(fixed.model)
    for name, value in fed_inputs(request.source.model).items():
        own = own_inputs[name]
        if own.shape is not None and value.shape is not None and len(own.shape) != len(value.shape):
            raise UsageError(f"input {name!r} is {describe(own)} in {fixed.name}, not {describe(value)}")
    return fixed


def _check_outputs(settings: Settings, inputs: list[Path]) -> None:
    outputs = [files.output_path(path) for path in (settings.save_inputs, settings.save_outputs) if path]
    for path in outputs:
        if path.suffix.lower() in (".npz", ".npy"):
            raise UsageError(f"{path} would hold many sets, in Polygraphy's JSON; name a .json file")
    files.check_outputs([*outputs, *repro_files(settings.save_repro), *timing_cache_files(settings)], inputs)


def _run_on_cpu(verifier: Verifier) -> None:
    """Run the `fixed` stage. With no fixed model, run the original to find NaNs and refused inputs."""
    settings, kept = verifier.request.settings, list[Trial]()
    trials = verifier.trials(also_run=verifier.shipped.analysis if verifier.is_rewritten else None)
    trials.floors = _floors(verifier.request, verifier.model)

    def watched(trials: Trials) -> Iterator[Trial]:
        searches = _MAX_SEARCHES
        for sample, outputs in trials:
            if settings.save_inputs or settings.save_outputs:
                kept.append((sample, outputs))
            if searches and not sample.is_unusual and any(map(non_finite_kind, outputs.values())):
                searches = 0 if report_non_finite(verifier, sample, outputs) else searches - 1
            yield sample, outputs

    outcome: tuple[Status, str] = "skipped", "no fixed model was given (--fixed)"
    if verifier.is_rewritten:
        outcome = compare_fixed(verifier, trials, watched)
    try:
        judge = verifier.reference.run.name
        if not verifier.is_rewritten:
            progress.step("Running the model on the CPU")
            for _ in watched(trials):
                pass
    except RunError as error:
        trials.refused_shapes.append(UnjudgedInputs("any inputs", str(error), error))
    report_refusals(verifier, trials)
    is_required = verifier.is_rewritten or (settings.require_verify and not settings.outputs)
    verifier.record("fixed", outcome, is_required)
    if kept and settings.save_inputs:
        text = inputs_json(sample.arrays for sample, _ in kept)
        verifier.report.written += write_text(files.user_path(settings.save_inputs), text)
    if kept and settings.save_outputs:
        text = outputs_json((outputs for _, outputs in kept), judge)
        verifier.report.written += write_text(files.user_path(settings.save_outputs), text)


def _floors(request: Request, shipped: ir.Model) -> dict[Hashable, int]:
    """Return the least size that the shipped model must take, for each dynamic size with no min shape.

    That is the minimum recorded in the file's metadata, which may be 0, or 1 if none is recorded.
    """
    inputs, own_inputs, profile = fed_inputs(request.source.model), fed_inputs(shipped), request.profile
    limits, own_limits = size_limits.by_size(request.source.model), size_limits.by_size(shipped)
    floors: dict[Hashable, int] = {}
    for name, shapes in profile.shapes.items():
        own_axes = dynamic_axes(own_inputs[name])
        for axis, key in dynamic_axes(inputs[name]).items():
            marks = [limit.min for limit in (limits.get(key), own_limits.get(own_axes.get(axis))) if limit]
            floor = shapes.min[axis] if shapes.is_min_given or axis not in own_axes else max(marks, default=1)
            floors[key] = max(floor, floors.get(key, 0))
    ranges = size_ranges(request.source.model, profile)
    return {key: floor for key, floor in floors.items() if floor < ranges[key].min}


def _build(verifier: Verifier, path: Path) -> Path | None:
    settings = verifier.request.settings
    if (reason := why_unbuilt(settings)) is None:
        try:
            build_shipped(verifier, None if this_machine().obstacle(settings.target) else path)
        except UnavailableError as error:
            reason = str(error)
    if reason is not None:
        verifier.record("build", ("skipped", reason), False)
    return None if verifier.report.engine is None else path


def _command(model: ModelLike, options: Mapping[str, Any], settings: Settings) -> str | None:
    """Return the command line that repeats this run without saving; None if any data came from memory."""
    read = (model, model if settings.fixed is None else settings.fixed, *settings.inputs, *settings.outputs)
    if not all(isinstance(each, str | os.PathLike) for each in read):
        return None
    words = ["trtscatter", "validate", str(model), "--target", settings.target.name]
    for name, option in declared(ValidateOptions).items():
        if options.get(name) is not None and name != "target" and not name.startswith("save_"):
            # Prefer `settings`: an iterator of inputs in `options` is exhausted by now.
            words += option.words(getattr(settings, name, None) or checked(name, option, options[name]))
    return shlex.join(words)
