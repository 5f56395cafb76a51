"""Whether a rewritten site still drops a bad scatter index, and reads zero at a bad gather index."""

import math
from collections.abc import Collection
from functools import cached_property

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.empty_reductions import has_computed_size
from trtscatter.analysis.sites import Site
from trtscatter.ir.nodes import is_own
from trtscatter.runtime.cpu import Arrays, RunError
from trtscatter.verify.compare.comparison import Tolerance, compare, rounding_of
from trtscatter.verify.compare.regions import Regions
from trtscatter.verify.cutting import Piece, cut, entry_name, upstream
from trtscatter.verify.inputs.samples import Sample
from trtscatter.verify.safeguards.forgiving import forgiving


class Guards:
    """The guards of a file that `fix` wrote. Each is fed the original's tensors, as a region is."""

    def __init__(self, regions: Regions, start: Sample) -> None:
        self._regions, self._start = regions, start
        self.sites = list(filter(self._is_guarded, regions.sites))
        self._pieces: dict[Site, tuple[Piece, Piece, Piece]] = {}

    def fault(self, site: Site, sample: Sample, broken: Collection[Site]) -> str | None:
        """Describe what the rewritten site does wrong on this set: "" if nothing, None if that is not known.

        `broken` are all the sites whose index the set puts out of range.
        """
        borders, result = self._regions.borders, site.node.outputs[0]
        inside = upstream([result], lambda value: value.name not in borders)
        others = [each.node.outputs[0] for each in broken if each is not site]
        if any(value in inside and value.name not in borders for value in others):
            return None
        if site not in self._pieces:
            self._pieces[site] = self._cut(site)
        front, original, rewritten = self._pieces[site]
        try:
            seen = front(sample.arrays)
            if (expected := _without_bad_indices(site, seen, original)) is None:
                return None
        except RunError:
            return None
        given = {entry_name(borders[name]): array for name, array in seen.items() if name in borders}
        try:
            (actual,) = rewritten({**sample.arrays, **given}).values()
        except RunError as error:
            return None if error.is_unsupported else f"it addresses memory outside a tensor: {error}"
        atol = 0.0
        if rounding := rounding_of(expected.dtype.name):
            sizes = np.abs(expected.astype(np.float64))
            atol = 4 * rounding * sizes[np.isfinite(sizes)].max(initial=0)
        found = compare({"": actual}, {"": expected}, Tolerance(atol={"": atol})).differences
        return f"its result {found[0].description}" if found else ""

    def _is_guarded(self, site: Site) -> bool:
        """Return whether a lowering replaced the site. One that was only padded or wrapped has no guard."""
        own_name = self._regions.exits.get(site.node.outputs[0].name or "")
        maker = None if own_name is None else self._regions.candidate.node_of(own_name)
        if maker is None or (maker.op_type == site.node.op_type and not is_own(maker)):
            return False
        operands = list(filter(None, site.node.inputs))
        return site.index is not site.data and not any(has_computed_size(v, site.facts) for v in operands)

    def _cut(self, site: Site) -> tuple[Piece, Piece, Piece]:
        """Return the original up to the site, the original's site alone, and the site's rewritten region."""
        regions, result = self._regions, site.node.outputs[0]
        facts = {name: site.facts[regions.reference.values[name]] for name in regions.borders}
        entries = {own: facts[name] for name, own in regions.borders.items()}
        rewritten = Piece(
            cut(self._candidate, entries, {regions.exits[result.name or ""]: site.facts[result]})
        )
        read = {n: facts[n] for n, own in regions.borders.items() if entry_name(own) in rewritten.inputs}
        operands = {
            v.name or "": site.facts[v] for v in (site.data, site.index, site.updates) if v is not None
        }
        results = {result.name or "": site.facts[result]}
        front = Piece(cut(self._reference, {}, read | operands | results))
        return front, Piece(cut(self._reference, operands, results)), rewritten

    @cached_property
    def _reference(self) -> ir.Model:
        return forgiving(self._regions.reference.model, own_scatters=True)

    @cached_property
    def _candidate(self) -> ir.Model:
        return forgiving(self._regions.candidate.model_for(self._start.arrays), own_scatters=False)


def _without_bad_indices(site: Site, seen: Arrays, original: Piece) -> np.ndarray | None:
    """Return the site's result with each bad index dropped, or None if it has fewer than two bins.

    The original scatter runs twice, with the bad updates sent to the first bin and to the last. Each run
    gives the bins that it left alone.
    """
    assert site.index is not None
    index_name, result_name = site.index.name or "", site.node.outputs[0].name or ""
    index, data = seen[index_name], seen[site.data.name or ""]
    axes = [coordinate.axis for coordinate in site.coordinates]
    sizes = np.array([data.shape[axis] for axis in axes])
    points = index if site.form == "nd" else index[..., None]
    is_bad = np.asarray(((points >= sizes) | (points < -sizes)).any(-1))
    if not site.is_scatter:
        trailing = 0 if site.form == "elements" else data.ndim - axes[-1] - 1
        result = seen[result_name]
        return np.where(is_bad.reshape(is_bad.shape + (1,) * trailing), np.zeros_like(result), result)
    if math.prod(sizes) < 2:
        return None

    def with_bad_updates_at(point: np.ndarray) -> np.ndarray:
        moved = np.where(is_bad[..., None], point, points).astype(index.dtype).reshape(index.shape)
        return original({entry_name(name): x for name, x in {**seen, index_name: moved}.items()})[result_name]

    first_bin: tuple[slice | int, ...] = (slice(None),) * axes[0] + (0,) * len(axes)
    result = with_bad_updates_at(0 * sizes).copy()
    result[first_bin] = with_bad_updates_at(sizes - 1)[first_bin]
    return result
