"""Whether two sets of outputs are the same."""

from dataclasses import dataclass

import numpy as np

from trtscatter.runtime.cpu import Arrays

# Relative to the element plus the tensor's largest finite magnitude: sums may be taken in any order.
_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}


@dataclass(frozen=True)
class Difference:
    output: str
    description: str


def differences(actual: Arrays, expected: Arrays) -> list[Difference]:
    found = []
    for name, wanted in expected.items():
        description = (
            _describe(np.asarray(actual[name]), np.asarray(wanted)) if name in actual else "is missing"
        )
        if description is not None:
            found.append(Difference(name, description))
    return found


def _describe(actual: np.ndarray, expected: np.ndarray) -> str | None:
    if actual.shape != expected.shape:
        return f"has shape {list(actual.shape)}, not {list(expected.shape)}"
    if actual.dtype != expected.dtype:
        return f"is {actual.dtype}, not {expected.dtype}"
    if (tolerance := _TOLERANCES.get(expected.dtype.name)) is None:
        is_wrong = actual != expected
    else:
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        is_wrong = ~np.isclose(actual, expected, tolerance, tolerance * scale, equal_nan=True)
    if not is_wrong.any():
        return None
    first = tuple(int(at) for at in np.unravel_index(is_wrong.argmax(), is_wrong.shape))
    example = f"at {list(first)} it is {actual[first]}, not {expected[first]}"
    return f"differs in {is_wrong.sum()} of {is_wrong.size} elements; {example}"
