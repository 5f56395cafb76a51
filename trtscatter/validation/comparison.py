"""Whether two sets of outputs are the same: integers exactly, floats up to rounding."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from trtscatter.runtime.cpu import Arrays

# The spacing of each type at 1, and the relative error that a few of its operations may add up to.
_SPACING = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_ROUNDING = {"float64": 1e-10, "float32": 2e-5, "float16": 3e-3, "bfloat16": 2.4e-2}
_SMALLEST = {"float64": 1e-300, "float32": 2.0**-126, "float16": 2.0**-23, "bfloat16": 2.0**-126}
# A magnitude this many times the median is a filler, such as -1e9, and says nothing of the rounding.
_OUTLIER = 100


@dataclass(frozen=True)
class Tolerance:
    """An element is right if `|actual - expected| <= atol + rtol * |expected|`."""

    # The user's, by output. "" holds for every other output.
    rtol: Mapping[str, float] = field(default_factory=dict)
    atol: Mapping[str, float] = field(default_factory=dict)
    # The least relative error to allow, where the model computes more coarsely than its outputs show.
    floor: float = 0
    # How many values met in the fullest bin.
    crowd: int = 1
    # Whether a sum of halves may have been rounded after each addition.
    sums_in_own_type: bool = False

    def limits(self, name: str, expected: np.ndarray, type_name: str) -> tuple[float, float]:
        """rtol and atol."""
        spacing = _SPACING[type_name] if self.sums_in_own_type else min(_SPACING[type_name], 2.0**-23)
        # The errors of a sum's steps are independent, so they grow with the root of their number.
        relative = max(_ROUNDING[type_name], self.floor) + 2 * spacing * math.sqrt(self.crowd - 1)
        absolute = relative * _scale(expected, self.crowd) + _SMALLEST[type_name]
        return (
            self.rtol.get(name, self.rtol.get("", relative)),
            self.atol.get(name, self.atol.get("", absolute)),
        )


@dataclass(frozen=True)
class Difference:
    output: str
    description: str
    # "NaN" or "infinity", if the output has one where the expected output has none.
    non_finite: str | None = None


def rounding_of(type_name: str) -> float:
    return _ROUNDING.get(type_name, 0)


def differences(actual: Arrays, expected: Arrays, tolerance: Tolerance | None = None) -> list[Difference]:
    found = [
        difference(name, actual.get(name), wanted, tolerance or Tolerance())
        for name, wanted in expected.items()
    ]
    return [each for each in found if each is not None]


def difference(name: str, actual: object, expected: object, tolerance: Tolerance) -> Difference | None:
    if isinstance(actual, list) and isinstance(expected, list):  # An ONNX sequence.
        if len(actual) != len(expected):
            return Difference(name, f"has {len(actual)} tensors, not {len(expected)}")
        pairs = zip(actual, expected, strict=True)
        return next(filter(None, (difference(name, a, e, tolerance) for a, e in pairs)), None)
    if actual is None:
        return None if expected is None else Difference(name, "is missing")
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        return Difference(name, f"has shape {list(actual.shape)}, not {list(expected.shape)}")
    if actual.dtype != expected.dtype:
        return Difference(name, f"has type {actual.dtype}, not {expected.dtype}")
    unequal = np.flatnonzero(actual != expected)
    if not unequal.size:
        return None
    compare = _float_difference if expected.dtype.name in _ROUNDING else _exact_difference
    return compare(name, actual, expected, unequal, tolerance)


def non_finite_kind(array: object) -> str | None:
    if not isinstance(array, np.ndarray) or array.dtype.name not in _ROUNDING or np.isfinite(array).all():
        return None
    return "NaN" if np.isnan(array).any() else "infinity"


def _exact_difference(
    name: str, actual: np.ndarray, expected: np.ndarray, unequal: np.ndarray, _: Tolerance
) -> Difference:
    worst = 0
    if expected.dtype.kind in "iu":
        a, e = actual.ravel()[unequal], expected.ravel()[unequal]
        worst = int((np.maximum(a, e).astype(np.uint64) - np.minimum(a, e).astype(np.uint64)).argmax())
    return Difference(name, _counted(actual, expected, unequal.size, unequal[worst]))


def _float_difference(
    name: str, actual: np.ndarray, expected: np.ndarray, unequal: np.ndarray, tolerance: Tolerance
) -> Difference | None:
    rtol, atol = tolerance.limits(name, expected, expected.dtype.name)
    a, e = (array.ravel()[unequal].astype(np.float64) for array in (actual, expected))
    is_finite = np.isfinite(a) & np.isfinite(e)
    with np.errstate(all="ignore"):
        excess = np.where(is_finite, np.abs(a - e) - (atol + rtol * np.abs(e)), np.inf)
    excess[np.isnan(a) & np.isnan(e)] = 0
    if not (count := np.count_nonzero(excess > 0)):
        return None
    worst = int(excess.argmax())
    description = _counted(actual, expected, int(count), unequal[worst])
    if is_finite[worst]:
        description += f" (allowed: {atol + rtol * abs(e[worst]):.2g})"
    is_new = (np.isnan(a) & ~np.isnan(e)) | (np.isinf(a) & np.isfinite(e))
    return Difference(name, description, non_finite_kind(a[is_new]))


def _counted(actual: np.ndarray, expected: np.ndarray, count: int, position: np.integer) -> str:
    at = tuple(int(i) for i in np.unravel_index(position, expected.shape))
    return (
        f"differs in {count} of {expected.size} elements; "
        f"the worst, at {list(at)}, is {actual[at]!s}, not {expected[at]!s}"
    )


def _scale(expected: np.ndarray, crowd: int) -> float:
    """The size of the values that an element near zero may be the difference of."""
    sizes = np.abs(expected.astype(np.float32) if expected.itemsize < 4 else expected).ravel()
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    if not sizes.size:
        return 0
    # A filler is one value however often it is repeated.
    distinct = np.unique(sizes[:: sizes.size // 65536 | 1])
    ceiling = float(distinct[(distinct.size - 1) // 2]) * _OUTLIER * math.sqrt(crowd)
    return float(sizes[sizes <= np.float64(ceiling)].max())
