"""The sets of inputs that a stage tries, each with the reference's outputs."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from trtscatter import progress
from trtscatter.analysis.analysis import Analysis
from trtscatter.errors import UsageError
from trtscatter.profiles.profile import Shape
from trtscatter.runtime.cpu import Arrays, RunError
from trtscatter.verify.inputs.drawing import Role
from trtscatter.verify.inputs.generation import Generator, ungenerable
from trtscatter.verify.inputs.patterns import FAR_PATTERNS, PLAINEST, Pattern
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.inputs.sizes import (
    MAX_BYTES,
    Point,
    input_bytes,
    last_resorts,
    points,
    points_below,
    work_at,
)
from trtscatter.verify.judge import Judge
from trtscatter.verify.slicing import largest_stored

# How many tensor elements the runs at one choice of shapes may add up to. It decides how many patterns
# are tried there, where a clock would make the result depend on the machine.
_QUICK_BUDGET, _THOROUGH_BUDGET = 20_000_000, 500_000_000
# At least two, because the second pattern has distinct indices, which may be the only kind on which an
# engine's result is defined. Keyed by `thorough`.
_LEAST_PATTERNS = {False: 2, True: 4}

Trial = tuple[Sample, Arrays]


@dataclass(frozen=True)
class UnjudgedInputs:
    """Inputs on which nothing was compared, and why."""

    what: str
    reason: str
    # The reference's own error, unless the inputs were too large to try.
    error: RunError | None = None
    # Whether they are the profile's min, opt or max shapes, and other shapes did run.
    is_corner: bool = False


@dataclass
class Trials:
    """Iterate over the given and then the generated sets, and record those that the reference refuses."""

    reference: Judge
    given: Sequence[Sample]
    # None to use only the given sets.
    generator: Generator | None
    # Whether to cover the profile, or only small shapes.
    thorough: bool
    # Another model that will run on the CPU, and so must fit in memory too.
    also_run: Analysis | None = None
    # For each dynamic size that the model must accept below the profile's min shapes, its least value.
    floors: Mapping[Hashable, int] = field(default_factory=dict)
    refused_given: list[UnjudgedInputs] = field(default_factory=list)
    # The profile's corners at which no set ran; or all shapes, if none ran anywhere.
    refused_shapes: list[UnjudgedInputs] = field(default_factory=list)
    # Ordinary generated sets that the model refused at shapes where it took others.
    refused_values: list[UnjudgedInputs] = field(default_factory=list)
    covered: list[Point] = field(default_factory=list)
    generated: int = 0
    _given_shapes: list[Mapping[str, Shape]] = field(default_factory=list)
    _tried: set[tuple[str, str]] = field(default_factory=set)

    def __iter__(self) -> Iterator[Trial]:
        for sample in self.given:
            if too_large := self._too_large(sample.name, Point(sample.name, sample.shapes)):
                self.refused_given.append(too_large)
                continue
            try:
                yield sample, self.reference.outputs(sample.arrays)
                self._given_shapes.append(sample.shapes)
            except RunError as error:
                self.refused_given.append(UnjudgedInputs(sample.name, str(error), error))
        if self.generator is not None:
            yield from self._generated(self.generator)

    def further(self, generator: Generator | None, is_wanted: Callable[[], object]) -> Iterator[Trial]:
        """Yield extra generated sets while `is_wanted()`, for a comparison that could not have failed so far.

        Sets that the reference refuses are dropped without a report.
        """
        more = self._further(generator)
        while is_wanted() and (trial := next(more, None)) is not None:
            yield trial

    def _further(self, generator: Generator | None) -> Iterator[Trial]:
        if generator is None:
            return
        more = Trials(self.reference, (), generator, False, self.also_run, _tried=self._tried)
        if self.generator is None:
            yield from more
        for planned in (self.covered or more.covered)[:1]:
            point = generator.completed(planned)
            roles = generator.roles(point)
            for pattern in [*FAR_PATTERNS * bool(roles), *generator.patterns(roles)]:
                if (point.name, pattern.name) not in self._tried:
                    yield from more._try(generator, point, roles, pattern, [])

    def _generated(self, generator: Generator) -> Iterator[Trial]:
        model = generator.analysis.model
        if (reason := ungenerable(model)) is not None:
            self.refused_shapes.append(UnjudgedInputs("generated inputs", reason))
            return
        planned, first = self._planned(generator), None
        for point in planned:
            refusals: list[UnjudgedInputs] = []
            yield from self._at(generator, point, refusals)
            if point.is_empty and not point.corner:
                continue  # Few models are meant for empty inputs, so a refusal is not reported.
            if point in self.covered:
                self.refused_values += refusals
            elif refusals:
                first = first or refusals[0]
                if point.corner and self.thorough and point.shapes not in self._given_shapes:
                    what = f"the profile's {point.corner} shapes"
                    self.refused_shapes.append(replace(refusals[0], what=what, is_corner=True))
        for point in last_resorts(model, generator.profile):
            if not self.covered and all(point.shapes != other.shapes for other in planned):
                yield from self._at(generator, point, [])
        if not self.covered and first is not None:
            self.refused_shapes = [UnjudgedInputs("generated inputs", first.reason, first.error)]

    def _planned(self, generator: Generator) -> list[Point]:
        model, profile = generator.analysis.model, generator.profile
        planned = points(model, profile, self.thorough)
        below: list[Point] = []
        for point in points_below(model, profile, self.floors) if self.floors else ():
            is_new = all(point.shapes != other.shapes for other in (*planned, *below))
            if is_new and not (point.is_empty and generator.lacks_valid_indices(point)):
                below.append(point)
        # Small shapes come first, and empty ones last: the first shapes that run are used for further sets.
        return sorted([*below, *planned], key=lambda point: point.is_empty and not point.corner)

    def _at(self, generator: Generator, planned: Point, refusals: list[UnjudgedInputs]) -> Iterator[Trial]:
        if input_bytes(generator.analysis.model, planned) > MAX_BYTES:
            refusals.append(
                UnjudgedInputs(planned.name, f"the inputs would take more than {MAX_BYTES >> 30} GiB")
            )
            return
        point = generator.completed(planned)
        if too_large := self._too_large(point.name, point):
            refusals.append(too_large)
            return
        roles = generator.roles(point)
        work = sum(work_at(analysis, point) for analysis in self._analyses)
        budget = _THOROUGH_BUDGET if self.thorough else _QUICK_BUDGET
        is_optional = not point.corner and point.name not in ("odd", "below-least")
        if self.covered and is_optional and work > budget // 10:
            return  # Nobody asked for these shapes, and they are costly.
        wanted, count = max(budget // (work + 1), _LEAST_PATTERNS[self.thorough]), 0
        for pattern in [*generator.patterns(roles), PLAINEST]:
            if count < wanted and not (count and pattern is PLAINEST):
                for trial in self._try(generator, point, roles, pattern, refusals):
                    if not count:
                        self.covered.append(planned)
                    count += 1
                    self.generated += 1
                    yield trial

    def _try(
        self,
        generator: Generator,
        point: Point,
        roles: list[Role],
        pattern: Pattern,
        refusals: list[UnjudgedInputs],
    ) -> list[Trial]:
        self._tried.add((point.name, pattern.name))
        for sample in generator.tries(point, roles, pattern):
            progress.detail(f"Trying {sample.name}")
            try:
                return [(sample, self.reference.outputs(sample.arrays))]
            except RunError as error:
                refusal = UnjudgedInputs(sample.name, str(error), error)
        if not pattern.twist:
            refusals.append(refusal)
        return []

    @property
    def _analyses(self) -> list[Analysis]:
        return [self.reference.analysis, *filter(None, [self.also_run])]

    def _too_large(self, what: str, point: Point) -> UnjudgedInputs | None:
        largest = max(largest_stored(analysis, point) for analysis in self._analyses)
        if largest <= MAX_BYTES:
            return None
        return UnjudgedInputs(what, f"on the CPU one tensor would take {_gibibytes(largest)}")


def require_room(generator: Generator, thorough: bool) -> None:
    """Raise `UsageError` early if the profile's inputs are too large to generate."""
    model = generator.analysis.model
    if ungenerable(model) is not None:
        return
    for point in points(model, generator.profile, thorough):
        is_asked_for = point.corner or (point.name == "static" and (thorough or generator.profile.shapes))
        if is_asked_for and (size := input_bytes(model, point)) > MAX_BYTES:
            where = f" at the profile's {point.corner} shapes" if point.corner else ""
            way_out = "--load-inputs with --no-generate" if thorough else "--load-inputs, or --no-verify"
            raise UsageError(
                f"the generated inputs{where} would take {_gibibytes(size)} of memory, and the limit is "
                f"{MAX_BYTES >> 30} GiB; give smaller shapes, or use {way_out}"
            )


def _gibibytes(size: int) -> str:
    return f"{size * 10 // 2**30 / 10:,.1f} GiB" if size < 2**100 else "far too many GiB"
