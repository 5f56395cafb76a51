"""Long steps announce themselves through logging, so the library prints nothing."""

import logging

from trtscatter.names import printable

logger = logging.getLogger("trtscatter.progress")
logger.addHandler(logging.NullHandler())


def step(description: str) -> None:
    logger.info(printable(description))


def warn(description: str) -> None:
    """Log a warning that the user should see before a long step, and not only in the final report."""
    logger.warning(printable(description))


def detail(description: str) -> None:
    """Log a quickly changing state within a step. It is shown only on a terminal."""
    logger.debug(printable(description))
