"""The `expected` stage of `export`: the fixed model against eager PyTorch."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from trtscatter import progress
from trtscatter.findings import Severity, Status
from trtscatter.graph.nodes import fed_inputs
from trtscatter.profiles import Shapes
from trtscatter.rules.export_findings import DIFFERS_FROM_EAGER, NARROW_TRACE
from trtscatter.rules.rule import Problem
from trtscatter.runtime.cpu import Arrays, RunError
from trtscatter.stages.bench import Bench
from trtscatter.stages.diagnosis import blamed_node, mismatch_problem
from trtscatter.validation.generation import Generator, ungenerable
from trtscatter.validation.patterns import PLAINEST, Pattern
from trtscatter.validation.rounding import FLOAT32_PRODUCTS
from trtscatter.validation.samples import Sample
from trtscatter.validation.sizes import Point, input_bytes, load_at

# Offsets and batch vectors must be sorted, and no other index minds.
_PATTERNS = (Pattern("sorted", "sorted"), PLAINEST)
# Of the inputs, or of one tensor, at shapes that nobody asked for.
_MAX_BYTES = 256 << 20
_HELP = (
    "leave those sizes out with --trt-min-shapes and --trt-max-shapes, or write forward without the test "
    "of a size: int(n * 0.7) makes a constant, math.floor(n * 0.7) does not"
)


@dataclass(frozen=True)
class Eager:
    """The module's side of the comparison."""

    # A sample with the module's outputs; None if the module refuses it.
    run: Callable[[Sample], Sample | None]
    # By condition that tracing assumed, shapes that break it. Under None, others worth a try.
    doubts: Mapping[str | None, list[Shapes]]


def compare(bench: Bench, eager: Eager) -> tuple[Status, str]:
    if not bench.subject.settings.verify:
        for condition in filter(None, eager.doubts):
            _report_doubt(bench, condition, "warning", "no other sizes were compared")
        return "skipped", "turned off (--no-verify)"
    progress.step("Comparing with eager PyTorch")
    try:
        for sample in bench.subject.samples:
            if (problem := _difference(bench, sample)) is not None:
                bench.report.findings.append(DIFFERS_FROM_EAGER.finding(problem))
                return "failed", f"it differs from eager PyTorch with {sample.name}"
        others = _OtherSizes(bench, eager)
        if not all(others.settles(condition, shapes) for condition, shapes in eager.doubts.items()):
            return "failed", "it differs from eager PyTorch at other sizes than the example's"
    except RunError as error:
        return "skipped", f"the CPU cannot run the model (--no-verify writes it unchecked): {error}"
    count = len(bench.subject.samples) + others.count
    sets = f"{count} set{'s' * (count > 1)} of inputs"
    return "passed", f"equal to eager PyTorch on {sets} in {bench.shipped.run.name}"


def _difference(bench: Bench, sample: Sample) -> Problem | None:
    """It points to the line that makes the output."""
    assert sample.expected is not None
    try:
        actual = bench.shipped.run(sample.arrays)
    except RunError as error:
        if error.is_unsupported:
            raise
        message = f"with {sample.name}, the model does not run: {error}"
        return Problem("error", message, node=blamed_node(bench.shipped, error))
    mismatch = bench.compare(sample, actual, sample.expected, FLOAT32_PRODUCTS, is_foreign=True)
    if mismatch is None:
        return None
    makers = {value.name: value.producer() for value in bench.subject.source.model.graph.outputs}
    return mismatch_problem(bench, mismatch, makers[mismatch.differences[0].output], [])


def _report_doubt(bench: Bench, condition: str, severity: Severity, why: str) -> None:
    problem = Problem(severity, f"the export may hold only where {condition}: {why}", help=_HELP)
    bench.report.findings.append(NARROW_TRACE.finding(problem))


class _OtherSizes:
    def __init__(self, bench: Bench, eager: Eager) -> None:
        subject = bench.subject
        self._bench, self._eager, self._example = bench, eager, subject.samples[0]
        self._generator = Generator(bench.reference.analysis, subject.profile, subject.settings.seed)
        self._outcomes: dict[str, Problem | str] = {}

    @property
    def count(self) -> int:
        return list(self._outcomes.values()).count("equal")

    def settles(self, condition: str | None, places: list[Shapes]) -> bool:
        """False if the model is wrong at one of them."""
        outcomes = [self._outcome(shapes) for shapes in places]
        if problem := next((each for each in outcomes if isinstance(each, Problem)), None):
            claim = "the export does not hold for all its sizes"
            claim = claim if condition is None else f"the export holds only where {condition}"
            problem = replace(problem, message=claim, details=(problem.message, *problem.details), help=_HELP)
            self._bench.report.findings.append(NARROW_TRACE.finding(problem))
            return False
        if condition is not None and "untried" in outcomes:
            _report_doubt(self._bench, condition, "warning", "other sizes could not be compared")
        elif condition is not None and "equal" not in outcomes:
            _report_doubt(self._bench, condition, "note", "the module refused the inputs tried elsewhere")
        return True

    def _outcome(self, all_shapes: Shapes) -> Problem | str:
        shapes = {name: tuple(all_shapes[name]) for name in fed_inputs(self._bench.subject.source.model)}
        title = "inputs of shapes " + " ".join(f"{name}:{list(shape)}" for name, shape in shapes.items())
        if title not in self._outcomes:
            self._outcomes[title] = self._try(Point(title, shapes))
        return self._outcomes[title]

    def _try(self, point: Point) -> Problem | str:
        analysis = self._generator.analysis
        if ungenerable(analysis.model) or input_bytes(analysis.model, point) > _MAX_BYTES:
            return "untried"
        if load_at(analysis, self._generator.completed(point)).largest_bytes > _MAX_BYTES:
            return "untried"
        progress.detail(f"Trying {point.name}")
        kept = {n: x for n, x in self._example.arrays.items() if x.shape == point.shapes[n]}
        usual = Point("the example's shapes", self._example.shapes)
        for drawn, control in zip(self._drawn(point, kept), self._drawn(usual, kept), strict=False):
            if (sample := self._eager.run(drawn)) is None:
                continue
            if (problem := _difference(self._bench, sample)) is None:
                return "equal"
            # Made-up values can differ by themselves, as ties in a sort do. Then the size is not the cause.
            checked = self._eager.run(control)
            return "untried" if checked and _difference(self._bench, checked) else problem
        return "refused"

    def _drawn(self, planned: Point, kept: Arrays) -> Iterator[Sample]:
        """The example's own values are likelier to be valid, where their shape still fits."""
        point = self._generator.completed(planned)
        roles = self._generator.roles(point)
        for pattern in _PATTERNS:
            for sample in self._generator.tries(point, roles, pattern):
                if kept:
                    yield Sample(point.name, {**sample.arrays, **kept})
                yield Sample(point.name, sample.arrays)
