"""The errors that reach a user as one message and an exit code."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trtscatter.findings import Report


class TrtscatterError(Exception):
    """Base of every error that trtscatter raises on purpose."""

    exit_code = 1


class UsageError(TrtscatterError):
    """Wrong usage or unreadable input."""

    exit_code = 2


class UnavailableError(TrtscatterError):
    """A required stage cannot run on this machine."""

    exit_code = 3


class InternalError(TrtscatterError):
    """A fault of trtscatter's own, not of the model."""


class ExportError(TrtscatterError):
    """`export` did not end with a right model that the target takes. `report` holds the findings."""

    def __init__(self, message: str, report: "Report") -> None:
        super().__init__(message)
        self.report, self.exit_code = report, report.exit_code

    def __reduce__(self) -> tuple[type, tuple[str, "Report"]]:
        return type(self), (str(self), self.report)


class CheckError(TrtscatterError):
    """A run of a model broke one of its assumptions, so none of its outputs is valid."""


class BadIndexError(CheckError, IndexError):
    """A run of a model met indices that were out of range.

    With --report-bad-indices, `counts` maps each such node to how many.
    """

    def __init__(self, message: str, counts: dict[str, int] | None = None) -> None:
        super().__init__(message)
        self.counts = counts or {}
