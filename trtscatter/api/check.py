"""`trtscatter.check`."""

from typing_extensions import Unpack

from trtscatter.api.steps.inspection import inspect
from trtscatter.api.steps.opening import open_request
from trtscatter.api.steps.selection import record_rules, selecting
from trtscatter.engines.building import build, why_unbuilt
from trtscatter.errors import UnavailableError
from trtscatter.findings import Report, Stage
from trtscatter.ir.loading import ModelLike
from trtscatter.options import CheckOptions, settings_from


@selecting
def check(model: ModelLike, **options: Unpack[CheckOptions]) -> Report:
    """Report what the target refuses or gets wrong in the model. Nothing is written.

    Where the target is installed its parser and builder are asked too, unless `build=False`.
    """
    request = open_request(model, settings_from(options, CheckOptions))
    report = request.new_report()
    inspection = inspect(request, request.source.model)
    record_rules(report, inspection.findings(), request.settings)
    report.stages.append(inspection.indices)
    if (reason := why_unbuilt(request.settings)) is None:
        try:
            build(request, request.source.model, report)
        except UnavailableError as error:
            reason = str(error)
    if reason is not None:
        report.stages.append(Stage(name="build", status="skipped", reason=reason))
    report.engine = None
    return report
