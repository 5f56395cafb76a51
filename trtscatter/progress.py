"""Long steps announce themselves through logging, so the library prints nothing."""

import logging

from trtscatter.names import printable

logger = logging.getLogger("trtscatter.progress")
logger.addHandler(logging.NullHandler())


def step(description: str) -> None:
    logger.info(printable(description))


def warn(description: str) -> None:
    """What a user should know before a long step, and not only from the report."""
    logger.warning(printable(description))


def detail(description: str) -> None:
    """A quickly changing state within a step, shown only on a terminal."""
    logger.debug(printable(description))
