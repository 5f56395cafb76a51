"""`trtscatter.fix`."""

from functools import partial
from pathlib import Path

import onnx_ir as ir
from typing_extensions import Unpack

from trtscatter import files, progress
from trtscatter.api.steps.opening import open_request
from trtscatter.api.steps.repair import repair
from trtscatter.api.steps.selection import selecting
from trtscatter.engines.trtexec import add_trtexec_command
from trtscatter.findings import Report
from trtscatter.ir import saving
from trtscatter.ir.loading import ModelLike
from trtscatter.options import FixOptions, settings_from
from trtscatter.verify.repro import repro_files
from trtscatter.verify.request import Request
from trtscatter.verify.stages.fixed import verify
from trtscatter.verify.stages.verifier import Verifier


@selecting
def fix(model: ModelLike, output: files.PathLike | None = None, **options: Unpack[FixOptions]) -> Report:
    """Rewrite what the target refuses or gets wrong, and compare the result with the original on the CPU.

    The fixed model goes to `output`, or without one to the report's `fixed_model`. If it differs from
    the original it goes nowhere. TensorRT is never started.
    """
    request = open_request(model, settings_from(options, FixOptions))
    path = None if output is None else files.output_path(output)
    files.check_outputs(
        [*model_files(request, path), *repro_files(request.settings.save_repro)], request.files
    )
    report = request.new_report()
    fixed = fix_and_verify(request, report)
    if fixed is not None and path is not None:
        write_model(fixed, path, report)
        add_trtexec_command(request, fixed, path, report)
    elif fixed is not None:
        report.fixed_model = saving.to_proto(fixed)
    return report


def fix_and_verify(request: Request, report: Report) -> ir.Model | None:
    """Return the fixed model, or None if a comparison failed or a required one did not run."""
    fixed = repair(request, report)
    verify(Verifier(request, fixed, report))
    return fixed if is_cleared(report) else None


def is_cleared(report: Report) -> bool:
    """Return whether the comparisons allow the fixed model to be written."""
    stages = [stage for stage in report.stages if stage.name in ("expected", "fixed")]
    return all(s.status == "passed" or (s.status == "skipped" and not s.required) for s in stages)


def model_files(request: Request, path: Path | None) -> list[Path]:
    """Return the files that writing the fixed model to `path` would create."""
    if path is None:
        return []
    has_weights_file = path.name and saving.needs_weights_file(request.source.model)
    return [path, saving.weights_path(path)] if has_weights_file else [path]


def write_model(model: ir.Model, path: Path, report: Report, *, is_external: bool = False) -> None:
    progress.step(f"Writing {path}")
    report.written += files.write(path, partial(saving.save, model, is_external=is_external))
