"""The search for inputs that put a site's index out of range, by as little as possible."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from trtscatter.analysis.fact import Fact
from trtscatter.analysis.sites import Site
from trtscatter.emit.builder import FLOAT, INT64
from trtscatter.ir import hoisting
from trtscatter.ir.nodes import OWN_MARK, all_values
from trtscatter.runtime.cpu import RunError
from trtscatter.verify.changes.bench import Bench
from trtscatter.verify.changes.dials import Dial
from trtscatter.verify.cutting import Piece, cut, node_maker
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.safeguards.forgiving import constant, forgiving

_COUNTS = f"{OWN_MARK}breaches"
# How far a search moves an element. A float stays small enough for its cast to an index to be defined.
_FAR_INTEGER, _FAR_FLOAT = 2**24, 2**14
_BISECTIONS = 32
# An axis up to this length may hold coordinates, each of which feeds another index.
_MAX_COLUMNS = 8


class _Breach(NamedTuple):
    site: Site
    coordinate: int
    end: Literal["above", "below"]


class BreachSearch:
    """Moves one element of one input of the set `start` until an index of the original is out of range."""

    def __init__(self, bench: Bench, start: Sample, sites: Sequence[Site]) -> None:
        self._bench, self._start, self._original = bench, start, bench.sides[0]
        self._possible = [
            _Breach(site, coordinate, end)
            for site in sites
            for coordinate in range(len(site.coordinates))
            for end in ("above", "below")
        ]

    def samples(self) -> Iterator[tuple[Sample, list[Site]]]:
        """Yield sets of inputs, each with the sites whose index it puts out of range."""
        reaching = {name for name in self._start.arrays if self._wanted(name)}
        for dial in self._bench.input_dials(self._start, sorted(reaching)):
            self._bench.renew()
            wanted = self._wanted(dial.name)
            for place, sign in itertools.product(single_places(dial.values.shape), (1, -1)):
                if not wanted or dial.values.dtype == bool or not self._bench.spend(self._start):
                    break
                for number in self._breaking_numbers(dial, place, sign, wanted):
                    sample = self._with(dial, place, number)
                    if found := self._breaches(sample):
                        yield sample, list(dict.fromkeys(breach.site for breach in found))

    def _wanted(self, name: str) -> list[_Breach]:
        origins = self._original.value_origins
        return [each for each in self._possible if each.site.index and name in origins[each.site.index]]

    def _breaking_numbers(
        self, dial: Dial, place: np.ndarray, sign: int, wanted: list[_Breach]
    ) -> list[float]:
        """Return numbers for this element that cause wanted breaches, and take those off the list.

        The nearest one finds a limit that is off by one, and the furthest an index that is narrowed to int32
        before it is tested.
        """
        valid, is_integer = dial.values[place].item(), dial.values.dtype.kind in "iu"
        numbers: list[float] = []
        for far in dial.allowed([sign * (_FAR_INTEGER if is_integer else _FAR_FLOAT)]):
            for breach in self._breaches(self._with(dial, place, far)):
                if breach in wanted:
                    wanted.remove(breach)
                    numbers += [self._nearest(dial, place, breach, valid, far), far]
        wrapping = dial.allowed([valid + sign * 2**32]) if numbers and is_integer else []
        return list(dict.fromkeys([*numbers, *wrapping]))

    def _nearest(self, dial: Dial, place: np.ndarray, breach: _Breach, valid: float, broken: float) -> float:
        for _ in range(_BISECTIONS):
            if (middle := dial.between(valid, broken)) is None:
                break
            is_broken = breach in self._breaches(self._with(dial, place, middle))
            valid, broken = (valid, middle) if is_broken else (middle, broken)
        return broken

    def _with(self, dial: Dial, place: np.ndarray, number: float) -> Sample:
        values = dial.set_to(place, [number])
        return self._bench.changed(self._start, f"{dial.name}-at-{number}", {dial.name: values})

    def _breaches(self, sample: Sample) -> list[_Breach]:
        try:
            return list(itertools.compress(self._possible, self._counter(sample.arrays)[_COUNTS]))
        except RunError:
            return []

    @cached_property
    def _counter(self) -> Piece:
        """The part of the original that counts, for each possible breach, the index values that cause it."""
        model = forgiving(self._original.judge.model, own_scatters=True)
        known, counts = {value.name: value for value in all_values(model)}, []
        for position, (site, coordinate, end) in enumerate(self._possible):
            assert site.index is not None
            add = node_maker(known[site.node.outputs[0].name].graph, f"{_COUNTS}_{position}")
            index = add("Cast", known[site.index.name], to=int(INT64))
            if site.form == "nd":
                index = add("Gather", index, constant(add, coordinate), axis=-1)
            axis = constant(add, site.coordinates[coordinate].axis)
            size = add("Gather", add("Shape", known[site.data.name]), axis)
            bad = (
                add("GreaterOrEqual", index, size) if end == "above" else add("Less", index, add("Neg", size))
            )
            total = add("ReduceSum", add("Cast", bad, to=int(FLOAT)), keepdims=0)
            counts.append(add("Reshape", total, constant(add, [1])))
            counts[-1].dtype = FLOAT
        hoisting.hoist(model, counts, _COUNTS, FLOAT, summed=True)
        return Piece(cut(model, {}, {_COUNTS: Fact()}))


def single_places(shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Yield masks of one element each: the last, its neighbours along each short axis, then some others."""
    size, last = math.prod(shape), tuple(length - 1 for length in shape)
    columns = [
        int(np.ravel_multi_index((*last[:axis], at, *last[axis + 1 :]), shape))
        for axis, length in enumerate(shape)
        if length <= _MAX_COLUMNS
        for at in range(length)
    ]
    for flat in dict.fromkeys([size - 1, *columns, 0, size // 2, size // 3]):
        place = np.zeros(shape, bool)
        place.flat[flat] = True
        yield place
