"""What a part yields: a name, a status, a line for the reader, and any figures."""

from collections.abc import Callable
from typing import Any

import torch

Result = dict[str, Any]


def result(name: str, detail: object, status: str = "passed", **figures: object) -> Result:
    return {"name": name, "status": status, "detail": detail, **figures}


def attempt(name: str, work: Callable[[], Result]) -> Result:
    """One wrong or oversized row of a table must not cost the others."""
    try:
        return work()
    except torch.OutOfMemoryError:
        return result(name, "too little GPU memory", "skipped")
    except AssertionError as error:
        return result(name, str(error), "failed")
