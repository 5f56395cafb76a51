"""The errors that tell of a failed check."""

from collections.abc import Sequence

from trtscatter.calling.manifest import NamedCheck
from trtscatter.errors import BadIndexError, CheckError
from trtscatter.names import printable

_MOST_LISTED = 8


def failure_of(failed: Sequence[NamedCheck]) -> CheckError:
    """Return the error for checks that are known to have failed."""
    return _error("a check failed" if len(failed) < 2 else f"{len(failed)} checks failed", failed)


def failure_among(suspects: Sequence[NamedCheck], headline: str = "") -> CheckError:
    """Return the error for a failure of at least one of these checks."""
    return _error(
        headline or ("a check failed" if len(suspects) < 2 else "one of these checks failed"), suspects
    )


def _error(headline: str, checks: Sequence[NamedCheck]) -> CheckError:
    texts = [check.message + (f" ({check.source})" if check.source else "") for check in checks]
    texts[_MOST_LISTED:] = [f"{len(texts) - _MOST_LISTED} more things hold"] * (len(texts) > _MOST_LISTED)
    message = headline + (f": the model assumes that {', and that '.join(texts)}" if texts else "")
    return (BadIndexError if any(check.is_index for check in checks) else CheckError)(printable(message))
