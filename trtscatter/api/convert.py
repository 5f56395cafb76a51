"""`trtscatter.convert`."""

from typing_extensions import Unpack

from trtscatter import files, progress
from trtscatter.api.fix import fix_and_verify, model_files, write_model
from trtscatter.api.steps.opening import open_request
from trtscatter.api.steps.selection import selecting
from trtscatter.calling.label import side_file
from trtscatter.engines.building import timing_cache_files
from trtscatter.engines.comparison import check_engine
from trtscatter.engines.shipping import build_shipped
from trtscatter.errors import UnavailableError, UsageError
from trtscatter.findings import Report, Stage
from trtscatter.ir.loading import ModelLike
from trtscatter.options import ConvertOptions, settings_from
from trtscatter.runtime.machine import missing_tensorrt
from trtscatter.verify.repro import repro_files
from trtscatter.verify.stages.verifier import Verifier


@selecting
def convert(model: ModelLike, output: files.PathLike, **options: Unpack[ConvertOptions]) -> Report:
    """Fix the model, compare it with the original, and have TensorRT build it into the engine `output`.

    Where this machine can run the engine it is compared too. None is written while an error remains.
    Raises `UnavailableError` if the target is not installed.
    """
    settings = settings_from(options, ConvertOptions)
    if settings.compute_capabilities and not settings.target.is_rtx:
        raise UsageError(
            "standard TensorRT builds for this machine's GPU; only rtx takes compute capabilities"
        )
    request = open_request(model, settings)
    path = files.output_path(output)
    onnx_path = None if settings.save_onnx is None else files.output_path(settings.save_onnx)
    others = [*repro_files(settings.save_repro), *timing_cache_files(settings)]
    files.check_outputs([path, *model_files(request, onnx_path), *others], request.files)
    if (reason := missing_tensorrt(settings.target)) is not None:
        raise UnavailableError(f"{reason}. `trtscatter fix` makes the model for it without building.")

    report = request.new_report()
    fixed = fix_and_verify(request, report)
    if fixed is not None and onnx_path is not None:
        write_model(fixed, onnx_path, report)
    if fixed is None or not report.ok:
        report.stages += [
            Stage(name=name, status="skipped", reason="an earlier stage did not pass")
            for name in ("build", "engine")
        ]
        return report
    verifier = Verifier(request, fixed, report)
    with files.staged(path) as draft:
        build_shipped(verifier, draft)
        check_engine(verifier, None if report.engine is None else draft)
        if report.stage("engine").status == "failed":
            report.engine = None
        if report.engine is not None:
            report.written += files.publish(draft, path)
            if side_file(path) in report.written:
                progress.warn(f"keep {side_file(path)} beside the engine: trtscatter.load reads it")
    return report
