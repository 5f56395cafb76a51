"""Compare two sets of tensors, allowing each element the error that rounding can cause in it."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from trtscatter.runtime.cpu import Arrays

# The error that any element may have, as a share of its own size.
_ROUNDING = {"float64": 1e-10, "float32": 2e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
_SMALLEST = {"float64": 1e-300, "float32": 2.0**-126, "float16": 2.0**-23, "bfloat16": 2.0**-126}
# An element may differ this many times as much as perturbed rounding was seen to move it.
_MARGIN = 2
# No difference above this share of an element's size is ever called equal.
CAP = 0.1
# Four units in the last place of a float32 1.
_ERROR_OF_ONE = 2.0**-21
# After a few runs, no further one explains a difference that is this many times too large.
_FEW_RUNS, _HOPELESS = 4, 100


@dataclass(frozen=True)
class Tolerance:
    """The user's tolerances by output name. The key "" applies to every output that is not named."""

    rtol: Mapping[str, float] = field(default_factory=dict)
    atol: Mapping[str, float] = field(default_factory=dict)
    # The least relative error to allow, where a runtime computes more coarsely than its outputs show.
    floor: float = 0

    def limits(self, name: str, type_name: str) -> tuple[float, float]:
        """Return the rtol and atol for an output. Both are 0 unless its type is a float."""
        if type_name not in _ROUNDING:
            return 0, 0
        return (
            self.rtol.get(name, self.rtol.get("", max(_ROUNDING[type_name], self.floor))),
            self.atol.get(name, self.atol.get("", _SMALLEST[type_name])),
        )

    def is_settled(self, name: str, type_name: str) -> bool:
        """Return whether the user gave both rtol and atol, so that no allowance for rounding is added."""
        return type_name in _ROUNDING and all(
            name in given or "" in given for given in (self.rtol, self.atol)
        )


class Sensitivity(Protocol):
    """What rounding does to a model's results on one set of inputs."""

    def runs(self) -> Iterator[tuple[Arrays, Arrays]]:
        """Yield pairs of the unperturbed results and those of a run with newly drawn rounding errors."""

    def is_decided(self, name: str) -> bool:
        """Return whether the tensor depends on a decision about a rounded number.

        A decision is a comparison, a ranking or a rounding to an integer.
        """

    def runs_without_ties(self) -> Iterator[tuple[Arrays, Arrays]]:
        """Yield pairs as `runs` does, with each such decision held at its unperturbed outcome."""


@dataclass(frozen=True)
class Difference:
    output: str
    description: str
    # "NaN" or "infinity", if the output has one where the expected output has none.
    non_finite: str | None = None


@dataclass(frozen=True)
class Verdict:
    differences: list[Difference]
    # Differences that are too large to be called equal, and yet within what rounding may cause.
    unjudged: list[Difference]


def rounding_of(type_name: str) -> float:
    return _ROUNDING.get(type_name, 0)


def non_finite_kind(array: object) -> str | None:
    if not isinstance(array, np.ndarray) or array.dtype.name not in _ROUNDING or np.isfinite(array).all():
        return None
    return "NaN" if np.isnan(array).any() else "infinity"


def compare(
    actual: Arrays, expected: Arrays, tolerance: Tolerance, sensitivity: Sensitivity | None = None
) -> Verdict:
    """Compare each expected tensor with the actual one, and return the differences.

    `sensitivity` widens the tolerance by perturbed runs, made only while some difference is unexplained.
    """
    gaps = [gap for name in expected for gap in _gaps(name, actual.get(name), expected[name], tolerance)]
    open_gaps = [gap for gap in gaps if gap.may_be_rounding]
    if sensitivity is not None and open_gaps:
        for gap in open_gaps:
            gap.is_decided = sensitivity.is_decided(gap.name)
        for count, (usual, perturbed) in enumerate(sensitivity.runs(), 1):
            for gap in open_gaps:
                gap.widen(gap.part_of(usual), gap.part_of(perturbed))
            open_gaps = [g for g in open_gaps if g.fault() and not (count >= _FEW_RUNS and g.is_hopeless())]
            if not open_gaps:
                break
        _tell_ties_from_drift([gap for gap in gaps if isinstance(gap, _ElementGap)], sensitivity)
    faults = {gap.name: fault for gap in reversed(gaps) if (fault := gap.fault())}
    doubts = [doubt for gap in gaps if gap.name not in faults and (doubt := gap.doubt())]
    return Verdict(list(reversed(faults.values())), doubts)


def _tell_ties_from_drift(gaps: Sequence["_ElementGap"], sensitivity: Sensitivity) -> None:
    """Measure how far rounding moves each element when no decision flips.

    A decision upstream does not excuse a large difference that rounding can cause without flipping it.
    """
    if gaps := [gap for gap in gaps if gap.relies_on_ties()]:
        for usual, perturbed in itertools.islice(sensitivity.runs_without_ties(), 2 * _FEW_RUNS):
            for gap in gaps:
                gap.drift(gap.part_of(usual), gap.part_of(perturbed))


@dataclass
class _Gap:
    """A mismatch in one tensor. No rounding explains this base kind; it may explain the subclasses."""

    name: str
    # The tensor's position if the output is an ONNX sequence.
    item: int | None
    description: str = ""
    may_be_rounding: bool = False
    is_decided: bool = False

    def part_of(self, arrays: Arrays) -> np.ndarray | None:
        found = arrays.get(self.name)
        if self.item is None or found is None:
            return found
        return found[self.item] if self.item < len(found) else None

    def widen(self, usual: np.ndarray | None, perturbed: np.ndarray | None) -> None:
        pass

    def fault(self) -> Difference | None:
        return Difference(self.name, self.description)

    def doubt(self) -> Difference | None:
        return None

    def is_hopeless(self) -> bool:
        return not self.is_decided


@dataclass
class _ShapeGap(_Gap):
    """A mismatch of shapes, which rounding can explain where a threshold decides the number of rows."""

    varies: bool = False

    def widen(self, usual: np.ndarray | None, perturbed: np.ndarray | None) -> None:
        self.varies |= np.shape(usual) != np.shape(perturbed)  # type: ignore[arg-type]

    def fault(self) -> Difference | None:
        return None if self.varies else super().fault()

    def doubt(self) -> Difference | None:
        return Difference(self.name, f"{self.description}, and rounding decides its size")


class _ElementGap(_Gap):
    """The elements that are further apart than the tolerance alone allows."""

    def __init__(
        self, name: str, item: int | None, actual: np.ndarray, expected: np.ndarray, tolerance: Tolerance
    ) -> None:
        type_name = expected.dtype.name
        is_number = type_name in _ROUNDING or expected.dtype.kind in "biu"
        super().__init__(name, item, may_be_rounding=is_number and not tolerance.is_settled(name, type_name))
        self._actual, self._expected, self._is_float = actual, expected, type_name in _ROUNDING
        unequal = np.flatnonzero(actual != expected)
        a, e = actual.ravel()[unequal], expected.ravel()[unequal]
        distances = _distances(a, e) if is_number else np.ones(unequal.size)
        rtol, atol = tolerance.limits(name, type_name)
        allowed = atol + rtol * _sizes(e) if self._is_float else np.zeros(unequal.size)
        kept = distances > allowed
        self.places, self._distances, self._allowed = unequal[kept], distances[kept], allowed[kept]
        # How far each element has moved in the perturbed runs, and in the runs in which no decision flipped.
        self._moves, self._drifts = np.zeros((2, self.places.size))

    def widen(self, usual: np.ndarray | None, perturbed: np.ndarray | None) -> None:
        if (pair := self._at_places(usual, perturbed)) is not None:
            self._move(*pair)

    def drift(self, usual: np.ndarray | None, perturbed: np.ndarray | None) -> None:
        if (pair := self._at_places(usual, perturbed)) is not None:
            self._drifts = np.maximum(self._drifts, _distances(*pair))

    def _at_places(self, *arrays: np.ndarray | None) -> list[np.ndarray] | None:
        found = [x.ravel()[self.places] for x in arrays if x is not None and x.shape == self._actual.shape]
        return found if len(found) == len(arrays) else None

    def _move(self, usual: np.ndarray, perturbed: np.ndarray) -> None:
        self._moves = np.maximum(self._moves, _distances(usual, perturbed))

    def fault(self) -> Difference | None:
        allowed = self._allowed + _MARGIN * self._moves
        if not (wrong := self._distances > allowed).any():
            return None
        worst = np.flatnonzero(wrong)[(self._distances[wrong] - allowed[wrong]).argmax()]
        description = self._counted(wrong, worst)
        if not self._is_float:
            return Difference(self.name, description)
        if np.isfinite(self._distances[worst]):
            description += f" (allowed: {allowed[worst]:.2g})"
        a, e = (array.ravel()[self.places[wrong]] for array in (self._actual, self._expected))
        is_new = (np.isnan(a) & ~np.isnan(e)) | (np.isinf(a) & np.isfinite(e))
        return Difference(self.name, description, non_finite_kind(a[is_new]))

    def doubt(self) -> Difference | None:
        """Describe the differences that rounding explains but that are too large to call equal, if any.

        Elements changed by a flipped tie do not count, while at least half of the tensor is left to judge by.
        """
        beyond = self._beyond_cap()
        if self.is_decided and np.count_nonzero(beyond) <= self._expected.size // 2:
            beyond &= self._distances <= self._allowed + _MARGIN * self._drifts
        if not beyond.any():
            return None
        counted = self._counted(beyond, np.where(beyond, self._distances, 0).argmax())
        return Difference(self.name, f"{counted}, and rounding alone can move it that far")

    def relies_on_ties(self) -> bool:
        """Return whether a float tensor would pass only because ties excuse its large differences."""
        if not (self._is_float and self.is_decided) or self.fault() or self.doubt():
            return False
        return bool(self._beyond_cap().any())

    def _beyond_cap(self) -> np.ndarray:
        if not self._is_float:
            return np.ones(self.places.size, bool)
        sizes = np.maximum(_sizes(self._expected.ravel()[self.places]), _usual_size(self._expected))
        # A saturated sigmoid has little but ones, zeros and tails, each with the absolute error of a one.
        of_one = _ERROR_OF_ONE * min(_sizes(self._expected).max(initial=0), 1)
        return self._distances > self._allowed + np.maximum(CAP * sizes, of_one)

    def is_hopeless(self) -> bool:
        return not self.is_decided and bool(
            (self._distances > _HOPELESS * (self._allowed + self._moves)).any()
        )

    def _counted(self, chosen: np.ndarray, worst: np.integer) -> str:
        at = tuple(int(i) for i in np.unravel_index(self.places[worst], self._expected.shape))
        return (
            f"differs in {np.count_nonzero(chosen)} of {self._expected.size} elements; "
            f"the worst, at {list(at)}, is {self._actual[at]!s}, not {self._expected[at]!s}"
        )


class _IntegerGap(_ElementGap):
    """Differing integers, which are excused by the values seen in perturbed runs and not by distance.

    A tie between positions 3 and 900 excuses no position in between.
    """

    def __init__(
        self, name: str, item: int | None, actual: np.ndarray, expected: np.ndarray, tolerance: Tolerance
    ) -> None:
        super().__init__(name, item, actual, expected, tolerance)
        self._sides = np.stack([array.ravel()[self.places] for array in (actual, expected)])
        self._seen: list[np.ndarray] = []

    def _move(self, usual: np.ndarray, perturbed: np.ndarray) -> None:
        self._seen = [*(self._seen or [usual]), perturbed]
        seen = np.stack(self._seen)
        low, high = seen.min(0), seen.max(0)
        are_both_seen = (seen[:, None] == self._sides).any(0).all(0)
        # A count, or a tie of many, has more outcomes than a few runs show.
        has_many = ((seen != low) & (seen != high)).any(0)
        self._moves = np.where(are_both_seen | has_many, _distances(low, high), 0)


def _gaps(
    name: str, actual: object, expected: object, tolerance: Tolerance, item: int | None = None
) -> Iterator[_Gap]:
    if isinstance(actual, list) and isinstance(expected, list):  # An ONNX sequence.
        if len(actual) != len(expected):
            yield _Gap(name, item, f"has {len(actual)} tensors, not {len(expected)}")
        for position, (a, e) in enumerate(zip(actual, expected, strict=False)):
            yield from _gaps(name, a, e, tolerance, position)
    elif actual is None:
        if expected is not None:
            yield _Gap(name, item, "is missing")
    elif (a := np.asarray(actual)).shape != (e := np.asarray(expected)).shape:
        yield _ShapeGap(name, item, f"has shape {list(a.shape)}, not {list(e.shape)}", may_be_rounding=True)
    elif a.dtype != e.dtype:
        yield _Gap(name, item, f"has type {a.dtype}, not {e.dtype}")
    else:
        gap = (_IntegerGap if e.dtype.kind in "iu" else _ElementGap)(name, item, a, e, tolerance)
        if gap.places.size:
            yield gap


def _distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the elementwise absolute differences. A NaN equals a NaN and is infinitely far from all else."""
    if a.dtype.kind in "biu":
        return (np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64)).astype(np.float64)
    a, b = a.astype(np.float64), b.astype(np.float64)
    with np.errstate(all="ignore"):
        distances = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, distances)


def _sizes(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.abs(values.astype(np.float64)), posinf=0)


def _usual_size(expected: np.ndarray) -> float:
    """Return the tensor's typical magnitude, which sets the cap for an element that has cancelled.

    Take the median of distinct values, so that a repeated mask value such as -1e4 cannot set the scale.
    """
    distinct = np.unique(_sizes(expected.ravel()[:: expected.size // 65536 | 1]))
    distinct = distinct[distinct > 0]
    return float(distinct[(distinct.size - 1) // 2]) if distinct.size else 0
