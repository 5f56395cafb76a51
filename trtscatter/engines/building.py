"""The `build` stage: have the installed TensorRT build the model, and report what it says."""

import re
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from trtscatter.calling.coded_marks import with_coded_marks
from trtscatter.calling.label import label_for, side_file
from trtscatter.calling.manifest import Manifest, is_callable
from trtscatter.engines.complaints import read_complaints
from trtscatter.engines.profile import candidate_profiles, guessed_inputs, shape_values
from trtscatter.errors import UnavailableError
from trtscatter.files import output_path, scratch_folder
from trtscatter.findings import Report, Stage
from trtscatter.ir import plugin, saving
from trtscatter.options import Settings
from trtscatter.rules.engines.builds import BUILD_FAILURE, GUESSED_PROFILE, PARSER_REFUSAL
from trtscatter.rules.rule import Problem
from trtscatter.runtime.build import BuildRequest, BuildResult, Complaint, build_engine
from trtscatter.runtime.child import ChildCrash, call_in_child
from trtscatter.runtime.machine import missing_tensorrt, this_machine
from trtscatter.runtime.plugin_library import built_library
from trtscatter.target import Target
from trtscatter.verify.request import Request

_TURING_LIMIT = re.compile(r"Cannot compile .*sm75", re.IGNORECASE)
_UNKNOWN_CARD = re.compile(r"GPU SM \d+ is not supported|Unsupported SM")


def plugin_library_for(model: ir.Model, target: Target) -> Path | None:
    """Return the path of the plugin library if the target needs it for this model, else None.

    Raises `UnavailableError` if it is needed and not built.
    """
    return built_library() if target.takes_our_plugin and plugin.plugin_nodes(model) else None


def timing_cache_files(settings: Settings) -> list[Path]:
    """Return the timing cache as a list of the files that a build writes beside its engine."""
    return [] if settings.timing_cache is None else [output_path(settings.timing_cache)]


def why_unbuilt(settings: Settings) -> str | None:
    """Return why the build is skipped, or None, for the commands that can do without TensorRT."""
    if settings.engine is not None:
        return "an engine was given"
    return missing_tensorrt(settings.target) if settings.build else "turned off (--no-build)"


def build(request: Request, model: ir.Model, report: Report, engine: Path | None = None) -> None:
    """Build the model, and write the engine to `engine` if that is given.

    Raises `UnavailableError` if the builder does not work on this machine.
    """
    record_build(request, model, ask_builder(request, model, engine), report, is_used=engine is not None)


def ask_builder(request: Request, model: ir.Model, engine: Path | None) -> BuildResult:
    try:
        result = _build_in_child(request, model, engine)
    except UnavailableError as error:
        _blame_machine(request.settings.target, str(error))
        raise
    if result.builder_errors:
        _blame_machine(request.settings.target, " ".join(error.message for error in result.builder_errors))
    return result


def record_build(
    request: Request, model: ir.Model, result: BuildResult, report: Report, *, is_used: bool
) -> None:
    """Add the build's findings and its stage to the report.

    Guessed shapes are a warning if the engine `is_used`, and a note if it only proves that the model builds.
    """
    settings = request.settings
    report.engine = result.engine
    rule, part = (PARSER_REFUSAL, "parser") if result.parser_errors else (BUILD_FAILURE, "builder")
    complaints = [*result.parser_errors, *result.builder_errors]
    speaker = f"{settings.target.title}'s {part}"
    findings, foreseen = read_complaints(rule, speaker, complaints, model, report.findings)
    for finding in findings:
        remedy = this_machine().turing_remedy() if _TURING_LIMIT.search(finding.message) else finding.help
        report.findings.append(replace(finding, help=remedy))
    if guesses := _guesses(request, result):
        problem = Problem(
            "warning" if is_used else "note", "the build used shapes that were not given", guesses
        )
        report.findings.append(GUESSED_PROFILE.finding(problem))
    if result.engine is None:
        why = f" ({', '.join(sorted(foreseen))})" if foreseen else ""
        reason = f"{settings.target.title} refused the model{why}"
    else:
        reason = f"{result.engine.runtime} {result.engine.version}"
    report.stages.append(Stage(name="build", status="passed" if result.engine else "failed", reason=reason))


def _blame_machine(target: Target, complaint: str) -> None:
    """Raise `UnavailableError` if this machine, and not the model, explains the builder's complaint.

    Standard TensorRT builds on the GPU, so its failure may say nothing about the model.
    """
    if target.is_rtx:
        return
    machine = this_machine()
    obstacle = machine.obstacle(target)
    if obstacle is None and _UNKNOWN_CARD.search(complaint):
        obstacle = f"it does not know {machine.gpu}: {machine.other_release()}"
    if obstacle is not None:
        raise UnavailableError(
            f"{target.title} cannot build here: {obstacle}. --target rtx builds without a GPU. ({complaint})"
        )


def _build_in_child(request: Request, model: ir.Model, engine: Path | None) -> BuildResult:
    target = request.settings.target
    label = label_for(Manifest.of(model)) if engine is not None and is_callable(model) else None
    try:
        with scratch_folder() as folder:
            saving.save(model if label is None else with_coded_marks(model), path := folder / "model.onnx")
            order = BuildRequest(
                target=target,
                model=path,
                engine=engine,
                profiles=candidate_profiles(request),
                shape_values=shape_values(request, request.analyse(request.source.model)),
                compute_capabilities=request.settings.compute_capabilities,
                tf32=request.settings.tf32 is not False,
                workspace=request.settings.workspace,
                timing_cache=next(iter(timing_cache_files(request.settings)), None),
                name=None if label is None else label.network_name,
                plugin_library=plugin_library_for(model, target),
            )
            result = call_in_child(build_engine, order)
    except ChildCrash as crash:
        return BuildResult(builder_errors=[Complaint(f"it {crash}")])
    if result.engine is not None and engine is not None and label is not None and label.overflow is not None:
        side_file(engine).write_bytes(label.overflow)
    return result


def _guesses(request: Request, result: BuildResult) -> tuple[str, ...]:
    shapes = [
        (name, "shapes", result.profile[name]) for name in guessed_inputs(request) if name in result.profile
    ]
    given = {*request.profile.shape_values, *request.profile.value_ranges}
    values = [(name, "values", found) for name, found in result.shape_values.items() if name not in given]
    return tuple(
        f"input {name!r} takes only {what} from {_short(found.min)} to {_short(found.max)}"
        for name, what, found in shapes + values
    )


def _short(numbers: tuple[int, ...]) -> str:
    return str(list(numbers)) if len(numbers) <= 8 else f"[{numbers[0]}, {numbers[1]}, ...]"
