"""The index values that reach each site when the model runs on the user's inputs.

Each site appends a record to one log, which is hoisted out of If and Loop and becomes an output.
"""

import bisect
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.observation import Observation, RunFailure, observe
from trtscatter.analysis.sites import Site
from trtscatter.emit.builder import INT64, Builder
from trtscatter.emit.index_bounds import zero_bad_indices
from trtscatter.ir import dims, hoisting
from trtscatter.ir.nodes import OWN_MARK, attribute, nodes_in
from trtscatter.ir.pruning import keep_only
from trtscatter.runtime.cpu import OnnxRuntime, RunError, Runner, cpu_runner
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.reference import repair_site
from trtscatter.verify.tracing import Tracer

_LOG = f"{OWN_MARK}log"
# The site's number, its index, the index's tags, and the shapes of its data and updates.
_FIELDS = 5


@dataclass
class Watched:
    """What `watch` recorded. A site is identified by its position in `analysis.sites`."""

    observations: dict[int, list[Observation]] = field(default_factory=dict)
    missed: set[int] = field(default_factory=set)
    failures: list[RunFailure] = field(default_factory=list)


def watch(analysis: Analysis, samples: Sequence[Sample]) -> Watched:
    """Instrument `analysis.model` in place, run the samples, and return the indices seen at each site."""
    watched = Watched()
    b = Builder(analysis.model, analysis.facts)
    tracer, probed = Tracer(b), []
    for position, site in enumerate(analysis.sites):
        index = site.index
        if not site.is_sound or not site.can_hoist(summed=False):
            watched.missed.add(position)
        elif not _is_settled(site):
            b.before(site.node)
            hoisting.held(_record(b, tracer, site, position), f"{_LOG}_{position}")
            probed.append(position)
            # onnxruntime would stop at a bad index.
            if index is not None and attribute(site.node, "mode") != "circular":
                index = zero_bad_indices(b, site)
        repair_site(b, site, index)
    b.finish()

    runs = _LoggedRuns(analysis.model, probed)
    for sample in samples:
        log, count = runs.longest({**sample.arrays, **tracer.feeds(sample.arrays)}, sample, watched.failures)
        watched.missed.update(probed[count:])
        for position, seen in _read(log, analysis.sites, sample, tracer).items():
            watched.observations.setdefault(position, []).append(seen)
    return watched


def _is_settled(site: Site) -> bool:
    """Return whether the site has a constant, valid index and static sizes, and so needs no watching.

    A proof that the index is in range is not enough: the inputs may break its premise.
    """
    is_static = dims.is_static(coordinate.size for coordinate in site.coordinates)
    is_constant = site.form != "cache" and site.facts[site.index].constant() is not None
    return is_static and is_constant and site.is_in_range


def _record(b: Builder, tracer: Tracer, site: Site, position: int) -> ir.Value:
    index = site.index or b.constant([0])
    tags = tracer.tags(index, site.node.graph) or b.constant([])
    fields = [
        b.constant(position),
        index,
        tags,
        b.op("Shape", site.data),
        b.op("Shape", site.updates or index),
    ]
    parts = []
    for value in fields:
        shape = b.op("Shape", value)
        parts += [b.op("Shape", shape), shape, b.flatten(b.cast(value, INT64))]
    return b.op("Concat", *parts, axis=0)


def _tensors(log: np.ndarray) -> Iterator[np.ndarray]:
    """Decode the flat log into tensors. Each is stored as its rank, its shape and its values."""
    at = 0
    while at < len(log):
        start = at + 1 + int(log[at])
        shape = log[at + 1 : start].tolist()
        at = start + math.prod(shape)
        yield log[start:at].reshape(shape)


def _read(log: np.ndarray, sites: Sequence[Site], sample: Sample, tracer: Tracer) -> dict[int, Observation]:
    found: dict[int, Observation] = {}
    for number, index, tags, data_shape, updates_shape in zip(*[_tensors(log)] * _FIELDS, strict=True):
        site, position = sites[int(number)], int(number)
        writes = int(updates_shape[site.axis]) if site.form == "cache" else 0
        seen = observe(site, index, data_shape.tolist(), sample.name, writes)
        if (bad := seen.first_bad) is not None and tags.size:
            origin = tracer.element(int(tags[bad.position]), sample.arrays)
            seen = replace(seen, first_bad=replace(bad, origin=origin))
        found[position] = found[position].then(seen) if position in found else seen
    return found


class _LoggedRuns:
    """Runs the whole model and, where that fails, as much of it as its sites need."""

    def __init__(self, model: ir.Model, probed: Sequence[int]) -> None:
        self._model, self._probed = model, probed
        # Cache only one runner, because each holds a copy of the weights.
        self._runner = functools.lru_cache(1)(self._new_runner)

    def longest(
        self, feeds: dict[str, np.ndarray], sample: Sample, failures: list[RunFailure]
    ) -> tuple[np.ndarray, int]:
        """Return the log of the longest run that succeeds, and how many of the probed sites it covers."""
        runner = None
        try:
            runner = self._runner(None)
            return runner(feeds)[_LOG], len(self._probed)
        except RunError as error:
            failures.append(RunFailure(sample.name, str(error), isinstance(runner, OnnxRuntime)))
        logs = {0: np.zeros(0, np.int64)}

        def fails(count: int) -> bool:
            try:
                logs[count] = self._runner(count)(feeds)[_LOG]
            except RunError:
                return True
            return False

        if self._probed and fails(len(self._probed)):
            bisect.bisect_left(range(1, len(self._probed)), True, key=fails)
        return logs[max(logs)], max(logs)

    def _new_runner(self, count: int | None) -> Runner:
        """Return a runner that logs only the first `count` sites, or for None runs the whole model too."""
        model, names = self._model.clone(), {f"{_LOG}_{position}" for position in self._probed[:count]}
        records = [node.outputs[0] for node in nodes_in(model.graph) if node.name in names]
        hoisting.hoist(model, records, _LOG, INT64, summed=False)
        if count is not None:
            keep_only(model, model.graph.outputs[-1])
        return cpu_runner(model)
