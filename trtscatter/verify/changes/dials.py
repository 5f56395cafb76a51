"""Setting some elements of one tensor to a chosen number, to drive a decision to one side or to its tie."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from trtscatter.verify.changes.decisions import Relation

# An axis up to this length may hold coordinates or features, of which a decision reads one.
_MAX_COLUMNS = 8
_MAGNITUDES = (1, 10, 100, 1000, 30000, 0.1, 0.001)


@dataclass(frozen=True, eq=False)
class Dial:
    """An input or inner tensor that a search may change: its values in one set, and its allowed range."""

    name: str
    values: np.ndarray
    low: float = -math.inf
    high: float = math.inf

    def places(self, random: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield masks of elements to set. Setting all could hide the decision behind another."""
        shape = self.values.shape
        if self.values.size > 1:
            yield random.permutation(np.arange(self.values.size) % 3 == 0).reshape(shape)
        yield np.ones(shape, bool)
        for axis in reversed(range(len(shape))):
            if 1 < shape[axis] <= _MAX_COLUMNS:
                positions = np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - axis - 1))
                yield from (np.broadcast_to(positions == at, shape) for at in range(shape[axis]))

    def set_to(self, places: np.ndarray, numbers: Iterable[float]) -> np.ndarray:
        """Return a copy in which the places hold the numbers in turn."""
        values = self.values.copy()
        values[places] = np.resize(np.array(list(numbers), values.dtype), np.count_nonzero(places))
        return values

    def around(self, level: float) -> list[float]:
        """Return the level, numbers clearly on each side of it, and its neighbours in the tensor's type."""
        scale = max(abs(level), 1)
        steps = (scale, scale / 10, 1, 0)
        far = [level + sign * step for step in steps for sign in (1, -1)]
        return self.allowed([*far, *self._neighbours(level)])

    def ladder(self, levels: Iterable[float], relation: Relation) -> list[float]:
        """Return the numbers to try in order to reach `relation`, the most promising first."""
        if (
            relation in ("NaN", "infinite")
            and self._is_float
            and (self.low, self.high) == (-math.inf, math.inf)
        ):
            special = [math.nan] if relation == "NaN" else [math.inf, -math.inf]
        else:
            special = []
        general = [0, *(sign * size for size in _MAGNITUDES for sign in (1, -1))]
        near = itertools.chain.from_iterable(map(self.around, levels))
        return [*special, *self.allowed([*near, *general])]

    def between(self, first: float, second: float) -> float | None:
        """Return the midpoint of two numbers, or None once they are neighbours in the tensor's type."""
        middle = self.allowed([first / 2 + second / 2])
        return middle[0] if middle and middle[0] not in (first, second) else None

    def allowed(self, numbers: Iterable[float]) -> list[float]:
        """Return the numbers clamped to the dial's range and rounded to its type, without repeats."""
        dtype, low, high = self.values.dtype, self.low, self.high
        if not self._is_float:
            least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            low, high = math.ceil(max(low, least)), math.floor(min(high, most))
        found = [min(max(number, low), high) for number in numbers if not math.isnan(number)]
        if not self._is_float:
            return list(dict.fromkeys(map(round, found)))
        with np.errstate(over="ignore"):
            stored = np.array(found, np.float64).astype(dtype).astype(np.float64).tolist()
        return list(
            dict.fromkeys(x for x, wish in zip(stored, found, strict=True) if math.isfinite(x) or x == wish)
        )

    @property
    def _is_float(self) -> bool:
        return self.values.dtype.kind not in "biu"

    def _neighbours(self, level: float) -> list[float]:
        if not self._is_float or not level:  # An engine may flush the neighbours of zero.
            return []
        with np.errstate(over="ignore"):
            ends = np.array([math.inf, -math.inf]).astype(self.values.dtype)
            return np.nextafter(np.array(level).astype(ends.dtype), ends).astype(np.float64).tolist()
