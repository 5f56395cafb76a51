"""`trtscatter.check`."""

from typing import Unpack

from trtscatter.errors import UnavailableError
from trtscatter.findings import Report, Stage
from trtscatter.graph.loading import ModelLike
from trtscatter.options import CheckOptions, settings_from
from trtscatter.runtime.machine import missing_tensorrt
from trtscatter.stages.building import build
from trtscatter.stages.inspection import inspect
from trtscatter.stages.selection import record_rules, selecting
from trtscatter.stages.subject import open_subject


@selecting
def check(model: ModelLike, **options: Unpack[CheckOptions]) -> Report:
    """Report what the target refuses or gets wrong in the model. Nothing is written.

    Where the target is installed its parser and builder are asked too, unless `build=False`.
    """
    subject = open_subject(model, settings_from(options, CheckOptions))
    report = subject.new_report()
    inspection = inspect(subject, subject.source.model)
    record_rules(report, inspection.findings(), subject.settings)
    report.stages.append(inspection.indices)
    reason = (
        missing_tensorrt(subject.settings.target) if subject.settings.build else "turned off (--no-build)"
    )
    if reason is None:
        try:
            build(subject, subject.source.model, report)
        except UnavailableError as error:
            reason = str(error)
    if reason is not None:
        report.stages.append(Stage(name="build", status="skipped", reason=reason))
    report.engine = None
    return report
