"""Judging each rewrite where it was made.

Both forms of a region get the reference's own tensors, so the layers after it can neither hide a fault nor
magnify rounding. All regions of a model run side by side, as one model.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.domains.interval_math import roots
from trtscatter.analysis.fact import Fact
from trtscatter.analysis.lengths import Lengths
from trtscatter.analysis.sites import Site
from trtscatter.ir.nodes import operator
from trtscatter.passes.replacement import SIZED_BY_DATA
from trtscatter.runtime.cpu import Arrays
from trtscatter.verify.compare.comparison import Tolerance, Verdict
from trtscatter.verify.compare.evidence import COVERAGE, with_coverage, worth_covering
from trtscatter.verify.compare.forms import FLAG
from trtscatter.verify.compare.matching import Matcher
from trtscatter.verify.compare.rounding import Arithmetic
from trtscatter.verify.compare.sensitivity import Twin
from trtscatter.verify.cutting import Piece, cut, downstream, entry_name, named_values, upstream
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.inputs.sizes import MAX_BYTES, Point, value_bytes
from trtscatter.verify.judge import Judge


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    # The reference's results, and the sites at which the inputs had an effect.
    expected: Arrays
    covered: list[Site]
    actual: Arrays
    # Whether one of the candidate's run-time checks failed.
    is_flagged: bool
    # The sites that wrote or read something, including overwrites that left the data unchanged.
    written: list[Site]


class Regions:
    """The subgraphs in which two models differ. Tensors are identified by their names in the reference."""

    def __init__(self, reference: Judge, candidate: Judge, unmatched: Collection[str] = ()) -> None:
        self.reference, self.candidate, self._unmatched = reference, candidate, set(unmatched)
        analysis = reference.analysis
        self._facts = defaultdict(Fact, {name: analysis.facts[v] for name, v in reference.values.items()})
        counts = candidate.padding.count_names & {value.name or "" for value in candidate.model.graph.outputs}
        typed = {name for name, fact in self._facts.items() if fact.dtype is not None}
        usable = typed - self._unmatched - counts - _padded(reference, candidate)
        sites = {site.node.outputs[0].name or "" for site in analysis.sites}
        match = Matcher(reference.model, candidate.model, usable, sites)
        self.kept, exits = match.kept, match.exits
        # The regions' results in the reference's order, each mapped to its name in the candidate.
        self.exits = {n: exits[n] for n in named_values(reference.model.graph) if n in exits}
        # The tensors that both models have, each mapped to its name in the candidate.
        self.borders = {name: own for name, own in (self.kept | exits).items() if name in typed}
        self._results = exits | {name: name for name in counts | ({FLAG} & candidate.values.keys())}
        self._fronts = functools.lru_cache(1)(self._front)
        self._runner = functools.lru_cache(1)(lambda model: Piece(self._cut_candidate(model)))

    @classmethod
    def between(cls, reference: Judge, candidate: Judge) -> "Regions | None":
        """Return the regions, or None if the graphs are the same or the candidate lacks an output."""
        theirs, own = ({v.name for v in judge.model.graph.outputs} for judge in (reference, candidate))
        regions = cls(reference, candidate) if theirs <= own else None
        return regions if regions and regions.exits else None

    def fits(self, sample: Sample) -> bool:
        """Return whether the tensors at the regions' borders fit in memory together for this sample."""
        point, values = Point(sample.name, sample.shapes), self.reference.values
        names = values.keys() & {*self._entries, *self.exits}
        return sum(value_bytes(self.reference.analysis, values[name], point) for name in names) <= MAX_BYTES

    def judge(self, sample: Sample, handle: str | None = None) -> Outcome:
        """Run both forms of every region on the sample, and compare their results. Raises `RunError`.

        `handle` names an inner tensor whose values are taken from the sample instead of being computed.
        """
        held = {} if handle is None else {handle: sample.arrays[handle]}
        seen = dict(self._fronts(handle)({**sample.arrays, **{entry_name(n): x for n, x in held.items()}}))
        seen |= {name: array for name, array in held.items() if name in seen}
        counts = np.reshape(seen.pop(COVERAGE, ()), (len(self.sites), 2))
        covered, written = (list(itertools.compress(self.sites, column)) for column in counts.T)
        given = {entry_name(name): array for name, array in seen.items()}
        given_to_candidate = {entry_name(self.borders[name]): array for name, array in seen.items()}
        inputs = self._original.feeds({**sample.arrays, **given})
        expected = self._original(inputs)
        found = self._runner(self.candidate.model_for(sample.arrays))({**sample.arrays, **given_to_candidate})
        actual = {name: found[own] for name, own in self._results.items()}
        is_flagged = bool(np.any(actual.pop(FLAG, False)))
        twin = self._twin.on(inputs, lambda: expected)
        verdict = self.candidate.padding.compare(actual, expected, Tolerance(), twin)
        return Outcome(verdict, expected, covered, actual, is_flagged, written)

    def without_coincidences(self, outcome: Outcome) -> "Regions | None":
        """Return larger regions without the differing tensors that may share only a name, or None.

        Where one name has two meanings, a later region makes up for it, and so differs too. An index of
        another integer type, or counted from the end, is judged by what is done with it.
        """
        values, model = self.reference.values, self.reference.analysis.model
        wrong = {e.output: values[e.output] for e in outcome.verdict.differences if e.output in values}
        doubtful = {
            name
            for name, value in wrong.items()
            if not value.is_graph_output()
            and (
                _may_be_one_index(outcome.actual[name], outcome.expected[name])
                or not downstream(model, value.consumers()).isdisjoint(wrong.values())
            )
        }
        return Regions(self.reference, self.candidate, self._unmatched | doubtful) if doubtful else None

    @cached_property
    def sites(self) -> list[Site]:
        """The reference's sites that the candidate computes in another way."""
        values = self.reference.values
        exits = [values[name] for name in self.exits if name in values]
        inside = upstream(exits, lambda value: value.name not in self.kept)
        return worth_covering(self.reference.analysis, self.candidate.analysis, inside, self.kept)

    def _cut_candidate(self, model: ir.Model) -> ir.Model:
        entries = {own: self._facts[name] for name, own in self.borders.items()}
        values, facts = self.candidate.values, self.candidate.analysis.facts
        return cut(model, entries, {own: facts[values.get(own)] for own in self._results.values()})

    @cached_property
    def _original(self) -> Piece:
        entries, exits = ({n: self._facts[n] for n in names} for names in (self.borders, self.exits))
        return Piece(cut(self.reference.model, entries, exits))

    @cached_property
    def _twin(self) -> Twin:
        return Twin(self._original.model, Arithmetic())

    @cached_property
    def _entries(self) -> list[str]:
        theirs, own = self._original.inputs, self._runner(self.candidate.model).inputs
        return [n for n, other in self.borders.items() if entry_name(n) in theirs or entry_name(other) in own]

    def _front(self, handle: str | None) -> Piece:
        """Return the part of the reference that computes the regions' inputs and the coverage counts."""
        wanted = {name: self._facts[name] for name in self._entries} | {COVERAGE: Fact()}
        held = {} if handle is None else {handle: self._facts[handle]}
        return Piece(cut(with_coverage(self.reference.model, self.sites), held, wanted))


def _may_be_one_index(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two arrays may be the same index, up to integer type and counting from the end."""
    if not all(isinstance(x, np.ndarray) and x.dtype.kind in "iu" for x in (first, second)):
        return False
    return first.shape == second.shape and bool(((first == second) | ((first < 0) != (second < 0))).all())


def _padded(reference: Judge, candidate: Judge) -> set[str]:
    """Name the tensors whose size depends on a selection or a length that the candidate has padded.

    The candidate holds more rows under these names, so they cannot be matched.
    """
    analysis = reference.analysis
    removed = [
        node
        for node in analysis.model.graph
        if operator(node) in SIZED_BY_DATA
        and operator(candidate.node_of(node.outputs[0].name or "")) not in SIZED_BY_DATA
    ]
    if lengths := Lengths(analysis).all:
        kept = {length.value.name for length in Lengths(candidate.analysis).all}
        removed += [length.node for length in lengths if length.value.name not in kept]
    return {
        value.name or ""
        for value in downstream(analysis.model, removed)
        if (shape := analysis.facts[value].shape) is None
        or any(symbol.recipe[1].producer() is not None for symbol in roots(*shape))
    }
