"""The `build` stage: asking the installed TensorRT."""

from pathlib import Path

import onnx_ir as ir

from trtscatter.files import scratch_folder
from trtscatter.findings import Report, Stage
from trtscatter.graph import saving
from trtscatter.graph.nodes import plugin_nodes
from trtscatter.rules.rule import Problem
from trtscatter.rules.stage_findings import BUILD_FAILURE, GUESSED_PROFILE, PARSER_REFUSAL
from trtscatter.runtime.build import BuildRequest, BuildResult, Complaint, build_engine
from trtscatter.runtime.child import ChildCrash, call_in_child
from trtscatter.runtime.plugin_library import built_library
from trtscatter.stages.build_profile import candidate_profiles, guessed_inputs, shape_values
from trtscatter.stages.complaints import read_complaints
from trtscatter.stages.subject import Subject
from trtscatter.target import Target, installed_standard, is_installed


def missing_tensorrt(target: Target) -> str | None:
    """Why the target cannot be asked here."""
    if is_installed(target):
        return None
    if target.is_rtx:
        return "TensorRT-RTX is not installed (pip install tensorrt-rtx)"
    other = installed_standard()
    return f"{target.title} is not installed" + (f"; this environment has {other.title}" if other else "")


def plugin_library_for(model: ir.Model, target: Target) -> Path | None:
    """The library that the target needs for this model. Raises `UnavailableError` if it is not built."""
    return built_library() if target.takes_our_plugin and plugin_nodes(model) else None


def build(subject: Subject, model: ir.Model, report: Report, engine: Path | None = None) -> None:
    """Build the model, and write the engine to `engine` if that is given."""
    settings = subject.settings
    result = _ask_tensorrt(subject, model, engine)
    report.engine = result.engine
    rule, part = (PARSER_REFUSAL, "parser") if result.parser_errors else (BUILD_FAILURE, "builder")
    complaints = [*result.parser_errors, *result.builder_errors]
    refusal = read_complaints(rule, f"{settings.target.title}'s {part}", complaints, model, report.findings)
    report.findings += refusal.findings
    if guesses := _guesses(subject, result):
        problem = Problem(
            "warning" if engine else "note", "the build used shapes that were not given", guesses
        )
        report.findings.append(GUESSED_PROFILE.finding(problem))
    if result.engine is None:
        why = f" ({', '.join(sorted(refusal.foreseen))})" if refusal.foreseen else ""
        stage = Stage(name="build", status="failed", reason=f"{settings.target.title} refused the model{why}")
    else:
        stage = Stage(
            name="build", status="passed", reason=f"{result.engine.runtime} {result.engine.version}"
        )
    report.stages.append(stage)


def _ask_tensorrt(subject: Subject, model: ir.Model, engine: Path | None) -> BuildResult:
    target = subject.settings.target
    try:
        with scratch_folder() as folder:
            saving.save(model, path := folder / "model.onnx")
            request = BuildRequest(
                target=target,
                model=path,
                engine=engine,
                profiles=candidate_profiles(subject),
                shape_values=shape_values(subject, subject.analyse(subject.source.model)),
                compute_capabilities=subject.settings.compute_capabilities,
                plugin_library=plugin_library_for(model, target),
            )
            return call_in_child(build_engine, request)
    except ChildCrash as crash:
        return BuildResult(builder_errors=[Complaint(f"it {crash}")])


def _guesses(subject: Subject, result: BuildResult) -> tuple[str, ...]:
    shapes = [
        (name, "shapes", result.profile[name]) for name in guessed_inputs(subject) if name in result.profile
    ]
    given = {*subject.profile.shape_values, *subject.profile.value_ranges}
    values = [(name, "values", found) for name, found in result.shape_values.items() if name not in given]
    return tuple(
        f"input {name!r} takes only {what} from {_short(found.min)} to {_short(found.max)}"
        for name, what, found in shapes + values
    )


def _short(numbers: tuple[int, ...]) -> str:
    return str(list(numbers)) if len(numbers) <= 8 else f"[{numbers[0]}, {numbers[1]}, ...]"
