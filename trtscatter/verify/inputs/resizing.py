"""Make sets of inputs that resemble a given set, at other sizes."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from trtscatter.profiles.profile import InputSizes, Shape, sizes_title
from trtscatter.verify.inputs.generation import Generator, ungenerable
from trtscatter.verify.inputs.patterns import PLAINEST, Pattern
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.inputs.sizes import Point, input_bytes, largest_bytes

# Offsets and batch vectors must be sorted, and sorting does no harm to any other index.
_PATTERNS = (Pattern("sorted", "sorted"), PLAINEST)
# The limit on the inputs, and on any one tensor, unless the example is nearly as large itself.
_MAX_BYTES = 256 << 20


@dataclass(frozen=True)
class Resizer:
    """Makes inputs like the example at other sizes. An input that `sizes` leaves out keeps its shape."""

    generator: Generator
    example: Sample

    def can_make(self, sizes: InputSizes) -> bool:
        if ungenerable(self.generator.analysis.model):
            return False
        return self._bytes(sizes) <= max(_MAX_BYTES, 2 * self._bytes({}))

    def samples(self, sizes: InputSizes) -> Iterator[Sample]:
        """Yield sets of these sizes, first with the example's own values, which are likelier to be valid."""
        own = self.example.arrays
        for number, sample in enumerate(self.generated(sizes)):
            drawn = sample.arrays
            resizable = [name for name in drawn if not isinstance(sizes.get(name), int)]
            if not number:
                yield Sample(sample.name, {**drawn, **{n: _resized(own[n], drawn[n]) for n in resizable}})
            if kept := {name: own[name] for name in resizable if own[name].shape == drawn[name].shape}:
                yield Sample(sample.name, {**drawn, **kept})
            yield sample

    def generated(self, sizes: InputSizes, patterns: Sequence[Pattern] = _PATTERNS) -> Iterator[Sample]:
        point = self._point(sizes)
        roles = self.generator.roles(point)
        for pattern in patterns:
            for sample in self.generator.tries(point, roles, pattern):
                yield Sample(sizes_title(sizes), sample.arrays)

    def revealing(self) -> Iterator[Sample]:
        """Yield generated sets in the example's shapes, then one with whole numbers for its floats.

        Two drawn floats are never equal, so a test such as `isin` is otherwise false throughout.
        """
        drawn = list(itertools.islice(sets := self.generated({}), 1))
        yield from itertools.chain(drawn, sets)
        for sample in drawn:
            yield Sample(sample.name, {name: _in_whole_numbers(x) for name, x in sample.arrays.items()})

    def _point(self, sizes: InputSizes) -> Point:
        own, shapes = self.example.arrays, dict[str, Shape](self.example.shapes)
        values = {name: own[name] for name in self.generator.completed(Point("", shapes)).values}
        for name in own.keys() & sizes.keys():
            if isinstance(size := sizes[name], int):
                values[name] = np.full_like(own[name], size)
            else:
                shapes[name] = size
        return Point(sizes_title(sizes), shapes, values=values)

    def _bytes(self, sizes: InputSizes) -> int:
        analysis, point = self.generator.analysis, self._point(sizes)
        return max(input_bytes(analysis.model, point), largest_bytes(analysis, point))


def _in_whole_numbers(x: np.ndarray) -> np.ndarray:
    """Round floats, within the range that they span."""
    return (
        x
        if x.dtype.kind in "biu" or not x.size
        else np.asarray(np.clip(np.rint(x), x.min(), x.max()), x.dtype)
    )


def _resized(own: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """Return `own` in the shape of `drawn`, truncated or extended by repeating its last slice.

    Extending floats would make ties, so `drawn` is returned instead.
    """
    grows = any(wanted > size for wanted, size in zip(drawn.shape, own.shape, strict=True))
    if not own.size or (grows and own.dtype.kind not in "biu"):
        return drawn
    for axis, size in enumerate(drawn.shape):
        own = np.take(own, np.arange(size), axis, mode="clip")
    return own
