"""`trtscatter.assert_valid`."""

from typing_extensions import Unpack

from trtscatter.api.validate import validate
from trtscatter.findings import Report
from trtscatter.ir.loading import ModelLike
from trtscatter.options import ValidateOptions
from trtscatter.report.text import render_text


def assert_valid(model: ModelLike, **options: Unpack[ValidateOptions]) -> Report:
    """`validate` for a test: raises AssertionError, with the whole report as its message, unless it is ok."""
    __tracebackhide__ = True  # pytest then shows the caller's line.
    report = validate(model, **options)
    if not report.ok:
        raise AssertionError(render_text(report).plain)
    return report
