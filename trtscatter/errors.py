"""The errors that reach a user as one message and an exit code."""


class TrtscatterError(Exception):
    """Base of every error that trtscatter raises on purpose."""

    exit_code = 1


class UsageError(TrtscatterError):
    """Wrong usage or unreadable input."""

    exit_code = 2


class UnavailableError(TrtscatterError):
    """A required stage cannot run on this machine."""

    exit_code = 3
