"""What the searches for inputs share: the sets to start from, the comparison, and a limit on their work."""

import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from trtscatter.profiles.sorted_inputs import arranged
from trtscatter.runtime.cpu import Arrays
from trtscatter.verify.changes.dials import Dial
from trtscatter.verify.changes.parts import Side
from trtscatter.verify.inputs.generation import Generator
from trtscatter.verify.inputs.patterns import PATTERNS
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.inputs.sizes import Point, input_bytes, largest_bytes, with_one_size, work_at

# What a comparison of both models on one set found. "tied": they differ only where rounding makes a tie.
# "unjudged": the original refuses the set, or rounding explains too much.
Agreement: TypeAlias = Literal["equal", "tied", "unjudged", "different"]

# How many tensor elements the runs of one search may add up to, and what any run counts for at least.
_BUDGET, _LEAST_WORK = 300_000_000, 200_000
_LEAST_RUNS = 64
# How many of a model's dynamic sizes a search varies, and the largest tensor that it lets them make.
MAX_DYNAMIC_SIZES, _MAX_BYTES = 4, 256 << 20


@dataclass
class Bench:
    sides: tuple[Side, Side]
    # Sets on which the models were compared already: the given ones, then generated ones.
    samples: Sequence[Sample]
    # None if only the given sets may be used.
    generator: Generator | None
    # For each dynamic size that may go below the profile's min shapes, its least value.
    floors: Mapping[Hashable, int]
    # Compares the models on a set. The second argument names an array of the set that stands for an inner
    # tensor; if it is None, a difference ends the stage.
    compare: Callable[[Sample, str | None], Agreement]
    _spent: int = field(default=0, init=False)
    _runs: int = field(default=0, init=False)
    _work: dict[Hashable, int] = field(default_factory=dict, init=False)

    @cached_property
    def start(self) -> Sample:
        """The set that the searches change: the first generated one, which is small."""
        return next((sample for sample in self.samples if sample.is_generated), self.samples[0])

    def spend(self, sample: Sample, runs: int = 1) -> bool:
        """Charge runs on this set to the search's budget, and return whether they are within it."""
        shapes = tuple(sample.shapes[name] for name in self.start.arrays)
        if shapes not in self._work:
            point = Point(sample.name, sample.shapes)
            self._work[shapes] = max(
                _LEAST_WORK, *(work_at(side.judge.analysis, point) for side in self.sides)
            )
        self._spent, self._runs = self._spent + runs * self._work[shapes], self._runs + runs
        return self._spent <= _BUDGET or self._runs <= _LEAST_RUNS

    def renew(self) -> None:
        """Reset the budget for the next search."""
        self._spent = self._runs = 0

    def with_one_size(self, which: int, size: int) -> Point:
        original = self.sides[0].judge.analysis
        return with_one_size(original.model, original.profile, self.floors, which, size)

    def sample_at(self, planned: Point) -> Sample | None:
        """Generate a set of these shapes, or return None if a tensor would be too large."""
        assert self.generator is not None
        point = self.generator.completed(planned)
        sizes = [largest_bytes(side.judge.analysis, point) for side in self.sides]
        if max(input_bytes(self.generator.analysis.model, point), *sizes) > _MAX_BYTES:
            return None
        sample = next(self.generator.tries(point, self.generator.roles(point), PATTERNS[0]))
        return replace(sample, is_unusual=True)

    def input_dials(self, sample: Sample, names: Sequence[str]) -> list[Dial]:
        limits = {} if self.generator is None else self.generator.limits(Point(sample.name, sample.shapes))
        return [Dial(n, sample.arrays[n], *limits[n]) for n in names if n in limits and sample.arrays[n].size]

    def changed(self, sample: Sample, name: str, arrays: Arrays) -> Sample:
        """Return a generated set: `sample` with `arrays` replaced, sorted as --sorted-inputs states."""
        statements = self.sides[0].judge.analysis.profile.sorted_inputs
        merged = arranged(statements, {**sample.arrays, **arrays})
        return Sample(f"generated set {name}", merged, is_generated=True, is_unusual=True)

    def random(self, name: str) -> np.random.Generator:
        return np.random.default_rng(
            [self.generator.seed if self.generator else 0, zlib.crc32(name.encode())]
        )
