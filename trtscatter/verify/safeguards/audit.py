"""Break each assumption of a fixed file in turn, and see that the file reacts as `fix` made it to.

No valid input exercises a guard, a check or a mark, so the comparison with the original cannot see damage.
"""

import math
from collections.abc import Iterator
from functools import cache, cached_property, partial

import onnx_ir as ir

from trtscatter import bad_indices
from trtscatter.analysis.sites import Site
from trtscatter.ir import marks
from trtscatter.ir.checks import Assumption
from trtscatter.ir.nodes import is_own
from trtscatter.passes.checks import indices, inputs, records
from trtscatter.profiles import sorted_inputs, value_limits
from trtscatter.runtime.cpu import Arrays, RunError, Runner, cpu_runner
from trtscatter.verify.changes.bench import Bench
from trtscatter.verify.changes.dials import Dial
from trtscatter.verify.compare.regions import Regions
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.inputs.sizes import Point, work_at
from trtscatter.verify.judge import Judge
from trtscatter.verify.safeguards.breaches import BreachSearch, single_places
from trtscatter.verify.safeguards.forgiving import forgiving
from trtscatter.verify.safeguards.guards import Guards

# The audit starts from the largest set whose run computes at most this many tensor elements.
_CHEAP_RUN = 5_000_000


class DamagedSafeguard(Exception):
    """Raised when the file does not react to a set of inputs as it should. The message says how."""

    def __init__(self, sample: Sample, message: str, node: ir.Node | None = None) -> None:
        super().__init__(message)
        self.sample, self.node = sample, node


class Audit:
    """Tests the safeguards of `shipped`, the fixed file as it is written.

    `is_ours` says that `fix` made its rewrites, which therefore have guards.
    """

    def __init__(self, bench: Bench, shipped: Judge, regions: Regions | None, *, is_ours: bool) -> None:
        self._bench, self._shipped, self._model = bench, shipped, shipped.analysis.model
        self._listed = [each.message for each in records.listed(self._model)]
        has_counts = any(value.name == bad_indices.OUTPUT for value in self._model.graph.outputs)
        has_legend = has_counts and bad_indices.METADATA_KEY in self._model.metadata_props
        self._counted = (
            [s.node for s in bad_indices.decoded(self._model.metadata_props)] if has_legend else []
        )
        # Another tool may have dropped the list. Without counts, a file with marks checks every index.
        self._checks_all = not self._listed and not has_counts and marks.flag_of(self._model) is not None
        self._has_counts, self._sites = has_counts, self._breakable_sites()
        self._guards = Guards(regions, self._start) if regions is not None and is_ours else None
        self._guarded = [site for site in self._sites if self._guards and site in self._guards.sites]
        self._runner = cache(self._new_runner)
        self._shown: set[str] = set()
        self._failed_runs: list[str] = []

    def untested(self) -> list[str]:
        """Test all safeguards, and describe those that were not seen to work. Raises `DamagedSafeguard`."""
        if self._has_counts:
            self._test_valid_sets()
        if self._bench.generator is not None:
            self._test_indices()
            self._test_ranges()
            self._test_orders()
        safeguards = [
            *map(_check_title, self._listed),
            *(_count_title(name) for name in self._counted if name != bad_indices.SPARE),
            *map(_guard_title, self._guarded),
        ]
        return self._failed_runs + [
            f"no inputs were found that test {s}" for s in safeguards if s not in self._shown
        ]

    @cached_property
    def _start(self) -> Sample:
        """A large set, since a check may be damaged for late elements only."""
        work = partial(work_at, self._shipped.analysis)
        sized = [(work(Point(sample.name, sample.shapes)), sample) for sample in self._bench.samples]
        cheap = [(size, sample) for size, sample in sized if size <= _CHEAP_RUN]
        return max(cheap, key=lambda pair: pair[0])[1] if cheap else self._bench.start

    def _breakable_sites(self) -> list[Site]:
        original = self._bench.sides[0]
        return [
            site
            for site in original.judge.analysis.sites
            if site.is_sound and site.form != "cache" and site.index is not None and not is_own(site.node)
            if original.value_origins[site.index] and not site.is_in_range_unless_empty
            if not site.never_runs and site.can_hoist(summed=True)
        ]

    def _test_valid_sets(self) -> None:
        self._bench.renew()
        for sample in filter(self._bench.spend, self._bench.samples):
            outputs = self._outputs(sample, is_forgiving=False)
            if outputs is not None and outputs[bad_indices.OUTPUT].any():
                raise DamagedSafeguard(
                    sample, f"every index is in range, yet {bad_indices.OUTPUT!r} is not zero"
                )

    def _test_indices(self) -> None:
        if not self._sites or not (self._listed or self._counted or self._checks_all or self._guarded):
            return
        for sample, sites in BreachSearch(self._bench, self._start, self._sites).samples():
            self._require_reaction(sample, {indices.assumption_of(site): site.node for site in sites})
            for site in filter(self._guarded.__contains__, sites):
                assert self._guards is not None
                if fault := self._guards.fault(site, sample, sites):
                    message = (
                        f"{site.label} has an index out of range, and its guard lets it through: {fault}"
                    )
                    raise DamagedSafeguard(sample, message, site.node)
                if fault is not None:
                    self._shown.add(_guard_title(site))

    def _test_ranges(self) -> None:
        asked = self._bench.sides[0].judge.analysis.profile.value_ranges
        for name, ends in value_limits.within_limits(self._model, {}).items():
            self._bench.renew()
            assumption = self._listed_range(name)
            for sample in self._around_ends(name, ends) if assumption else ():
                if assumption and value_limits.outside(sample.arrays[name], *ends).size:
                    # Not forgiving: the file clamps such an input before it becomes an index.
                    self._require_reaction(sample, {assumption: None}, is_forgiving=False)
                elif not value_limits.outside(sample.arrays[name], *asked.get(name, ends)).size:
                    self._bench.compare(sample, None)

    def _listed_range(self, name: str) -> Assumption | None:
        """Return the listed check of this input's range, however the numbers are spelled there."""
        opening = inputs.range_assumption(name, (0, 0)).message.rpartition("[")[0]
        return next((Assumption(each) for each in self._listed if each.startswith(opening)), None)

    def _around_ends(self, name: str, ends: tuple[float, float]) -> Iterator[Sample]:
        if not (dial := Dial(name, self._start.arrays[name])).values.size:
            return
        numbers = [number for end in ends for number in dial.around(end)]
        numbers += [] if dial.values.dtype.kind in "biu" else [math.nan]
        place = next(single_places(dial.values.shape))
        for number in dict.fromkeys(numbers):
            if self._bench.spend(self._start):
                yield self._bench.changed(
                    self._start, f"{name}-at-{number}", {name: dial.set_to(place, [number])}
                )

    def _test_orders(self) -> None:
        for statement in sorted_inputs.stated(self._model, ()):
            for arrays in sorted_inputs.with_one_descent(statement, self._start.arrays):
                sample = Sample(f"generated set {statement}-unsorted", arrays, is_generated=True)
                self._require_reaction(sample, {inputs.order_assumption(statement): None})

    def _require_reaction(
        self, sample: Sample, broken: dict[Assumption, ir.Node | None], *, is_forgiving: bool = True
    ) -> None:
        """Run the file on a set that breaks these assumptions, and require its counts or marks."""
        counted = [each for each in broken if each.subject in self._counted]
        checked = [each for each in broken if each.message in self._listed or self._checks_all]
        if not (counted or checked) or (outputs := self._outputs(sample, is_forgiving=is_forgiving)) is None:
            return
        for each in counted:
            counts = zip(self._counted, outputs[bad_indices.OUTPUT].ravel(), strict=False)
            if not any(count for name, count in counts if name == each.subject):
                message = f"it is false that {each.message}, yet its count in {bad_indices.OUTPUT!r} is zero"
                raise DamagedSafeguard(sample, message, broken[each])
            self._shown.add(_count_title(each.subject))
        carriers = [value.name or "" for value in self._model.graph.outputs if marks.can_carry_mark(value)]
        for each in checked:
            if unmarked := [name for name in carriers if not marks.is_mark(outputs[name])]:
                message = f"it is false that {each.message}, yet output {unmarked[0]!r} is not marked"
                raise DamagedSafeguard(sample, message, broken[each])
            self._shown.add(_check_title(each.message))

    def _outputs(self, sample: Sample, *, is_forgiving: bool) -> Arrays | None:
        try:
            return self._runner(self._shipped.model_for(sample.arrays), is_forgiving)(sample.arrays)
        except RunError as error:
            self._failed_runs.append(f"it does not run on {sample.name}: {error}")
            return None

    @staticmethod
    def _new_runner(model: ir.Model, is_forgiving: bool) -> Runner:
        return cpu_runner(forgiving(model, own_scatters=False) if is_forgiving else model)


def _check_title(message: str) -> str:
    return f"its check that {message}"


def _count_title(name: str) -> str:
    return f"its count for {name}"


def _guard_title(site: Site) -> str:
    return f"its guard of {site.label}"
