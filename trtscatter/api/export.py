"""`trtscatter.export`."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Unpack

from trtscatter import files, progress
from trtscatter.api.fix import is_cleared, write_model
from trtscatter.api.steps.opening import open_request, with_sorted_inputs
from trtscatter.api.steps.repair import repair
from trtscatter.api.steps.selection import selecting
from trtscatter.errors import ExportError, UnavailableError, UsageError
from trtscatter.findings import Report, Stage
from trtscatter.ir.nodes import fed_inputs
from trtscatter.options import ExporterOptions, ExportOptions, Settings, settings_from
from trtscatter.rules.export.modules import TRAINING_MODE
from trtscatter.rules.rule import Problem
from trtscatter.verify.inputs.samples import Sample, data_files, load_samples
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

    given = {name: options.pop(name, None) for name in ExporterOptions.__annotations__}
    exporter = {name: value for name, value in given.items() if value is not None}
    settings = settings_from(options, ExportOptions)
    exporter.setdefault("opset_version", min(max(settings.target.highest_opset, _OPSETS[0]), _OPSETS[1]))
    is_external = exporter.pop("external_data", False)
    files.check_outputs([path], data_files(settings.inputs))
    report = Report(model=type(module).__name__, target=settings.target.name)
    try:
        request, eager = _translate(module, args, settings, exporter, report)
    except ExportStopped as refusal:
        report.findings.append(refusal.finding)
        failed, *rest = _STAGES[len(report.stages) :]
        report.stages.append(Stage(name=failed, status="failed"))
        report.stages += [
            Stage(name=n, status="skipped", reason="an earlier stage did not pass") for n in rest
        ]
        return report
    fixed = repair(request, report)
    check_against_eager(Verifier(request, fixed, report), eager)
    if is_cleared(report):
        write_model(fixed, path, report, is_external=is_external)
    return report


def _translate(
    module: Any, args: Any, settings: Settings, exporter: dict[str, Any], report: Report
) -> tuple[Request, Eager]:
    """The unfixed ONNX model, with samples that hold PyTorch's outputs."""
    from trtscatter.pytorch import example as examples
    from trtscatter.pytorch.eager import run_eagerly
    from trtscatter.pytorch.exporting import to_onnx
    from trtscatter.pytorch.failures import ExportStopped

    module = examples.checked_module(module)
    report.model = type(module).__name__
    example = examples.bind(module, args, exporter.pop("kwargs", None), exporter.get("input_names", ()))
    if any(part.training for part in module.modules()):
        message = "the module is in training mode; it is exported as in eval mode"
        report.findings.append(TRAINING_MODE.finding(Problem("note", message)))
    progress.step("Running the module")
    result = run_eagerly(module, example, report.findings)
    names = examples.output_names(result, exporter.get("output_names", ()), example.names)
    report.stages.append(Stage(name="eager", status="passed"))

    progress.step("Exporting")
    model, doubts = to_onnx(module, example, names, settings.shapes, exporter, report.findings)
    report.stages.append(Stage(name="export", status="passed"))

    exported = {value.name for value in model.graph.outputs}

    def with_outputs(sample: Sample, result: Any) -> Sample:
        arrays = examples.named_arrays(names, result)
        return replace(sample, expected={name: arrays[name] for name in names if name in exported})

    def run(sample: Sample) -> Sample:
        return with_outputs(sample, run_eagerly(module, example.with_arrays(sample.arrays), []))

    def attempt(sample: Sample) -> Sample | None:
        try:
            return run(sample)
        except ExportStopped:
            return None

    request = open_request(model, settings)
    fed = {name: array for name, array in example.arrays().items() if name in fed_inputs(model)}
    samples = [with_outputs(replace(load_samples([fed], model)[0], name="the example inputs"), result)]
    for sample in request.samples:
        progress.step(f"Running the module on {sample.name}")
        samples.append(run(sample))
    return with_sorted_inputs(replace(request, samples=samples), model), Eager(attempt, doubts)


def _without_settled(options: Mapping[str, Any]) -> dict[str, Any]:
    for name in options.keys() & _SETTLED.keys():
        if options[name] not in (None, _SETTLED[name]):
            raise UsageError(f"export works only with {name}={_SETTLED[name]}")
    return {name: value for name, value in options.items() if name not in _SETTLED}


def _account(report: Report) -> str:
    """For a caller who sees only the traceback."""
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
