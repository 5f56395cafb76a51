"""`trtscatter.convert`."""

from typing import Unpack

from trtscatter import files
from trtscatter.errors import UnavailableError, UsageError
from trtscatter.findings import Report, Stage
from trtscatter.graph.loading import ModelLike
from trtscatter.lowerings.half_precision import with_half_matrix_products
from trtscatter.options import ConvertOptions, settings_from
from trtscatter.runtime.gpu import missing_gpu
from trtscatter.verbs.building import build, missing_tensorrt
from trtscatter.verbs.fix import fix_and_verify, model_files, write_model
from trtscatter.verbs.selection import selecting
from trtscatter.verbs.subject import open_subject


@selecting
def convert(model: ModelLike, output: files.PathLike, **options: Unpack[ConvertOptions]) -> Report:
    """Fix the model, compare it with the original, and have TensorRT build it into the engine `output`.

    No engine is written while an error remains. Raises `UnavailableError` if the target is not installed.
    """
    settings = settings_from(options, ConvertOptions)
    if settings.compute_capabilities and not settings.target.is_rtx:
        raise UsageError(
            "standard TensorRT builds for this machine's GPU; only rtx takes compute capabilities"
        )
    subject = open_subject(model, settings)
    path = files.user_path(output)
    onnx_path = None if settings.save_onnx is None else files.user_path(settings.save_onnx)
    files.check_outputs([path, *model_files(subject, onnx_path)], subject.files)
    if (reason := missing_tensorrt(settings.target)) is not None:
        raise UnavailableError(f"{reason}. `trtscatter fix` makes the model for it without building.")

    report = subject.new_report()
    fixed = fix_and_verify(subject, report)
    if fixed is not None and onnx_path is not None:
        write_model(fixed, onnx_path, report)
    if fixed is None or not report.ok:
        report.stages += [
            Stage(name=name, status="skipped", reason="an earlier stage did not pass")
            for name in ("build", "engine")
        ]
        return report
    if settings.fp16:
        fixed = with_half_matrix_products(fixed, subject.profile)
    with files.staged(path) as draft:
        build(subject, fixed, report, draft)
        reason = "no engine was built" if report.engine is None else missing_gpu() or "the engine was not run"
        report.stages.append(
            Stage(name="engine", status="skipped", reason=reason, required=settings.require_gpu)
        )
        if report.engine is not None:
            report.written += files.publish(draft, path)
    return report
