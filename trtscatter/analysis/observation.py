"""Statistics of concrete index values at a site: how many are out of range, negative or repeated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trtscatter.analysis.sites import Site
from trtscatter.ir import dims
from trtscatter.ir.nodes import attribute


@dataclass(frozen=True)
class InputElement:
    name: str
    position: tuple[int, ...]
    value: float


@dataclass(frozen=True)
class BadIndex:
    value: int
    position: tuple[int, ...]
    axis: int
    lowest: int
    size: int
    # The input element that this index is, or was computed from.
    origin: InputElement | None = None
    # How often the site had run before, in a loop.
    earlier_runs: int = 0


@dataclass(frozen=True)
class Observation:
    # The name of the set of inputs that was run. None for a constant index.
    sample: str | None
    total: int
    bad: int
    first_bad: BadIndex | None
    negatives: int
    # Writes to an element that an earlier write of the same scatter reached.
    repeats: int
    runs: int = 1

    def then(self, later: "Observation") -> "Observation":
        """Merge this observation with that of the same site's next run."""
        first = self.first_bad or (later.first_bad and replace(later.first_bad, earlier_runs=self.runs))
        return Observation(
            self.sample,
            self.total + later.total,
            self.bad + later.bad,
            first,
            self.negatives + later.negatives,
            self.repeats + later.repeats,
            self.runs + later.runs,
        )


@dataclass(frozen=True)
class RunFailure:
    sample: str
    reason: str
    # onnxruntime loaded the model and then stopped, so the fault is not the runtime's lack of an operator.
    is_certain: bool


def observe(
    site: Site, index: np.ndarray, data_shape: Sequence[int], sample: str | None, writes: int = 0
) -> Observation:
    """Count the bad, negative and repeated values of a concrete index at the site.

    A TensorScatter's index holds starts, each of which stands for `writes` positions.
    """
    sizes = [int(data_shape[coordinate.axis]) for coordinate in site.coordinates]
    lowest = [-size if c.wraps else 0 for size, c in zip(sizes, site.coordinates, strict=True)]
    points = site.by_coordinate(index)
    if site.form == "cache":
        points = (points + np.arange(writes))[..., None]
        points = points % max(sizes[0], 1) if attribute(site.node, "mode") == "circular" else points
    is_bad = (points < lowest) | (points >= sizes)
    first = None
    if is_bad.any():
        where = tuple(int(at) for at in np.unravel_index(is_bad.argmax(), is_bad.shape))
        which = where[-1]
        axis = site.coordinates[which].axis
        first = BadIndex(int(points[where]), where[: index.ndim], axis, lowest[which], sizes[which])
    overwrites = site.is_scatter and site.reduction == "none" and site.form != "cache"
    repeats = int(site.repeats(index, sizes).sum()) if overwrites else 0
    return Observation(
        sample, points.size, int(is_bad.sum()), first, int(((points < 0) & ~is_bad).sum()), repeats
    )


def observe_constant(site: Site) -> Observation | None:
    """Observe a constant index with each dynamic axis at its longest, so that a bad value is always bad."""
    index = site.facts[site.index].constant()
    if index is None or site.form == "cache":
        return None
    return observe(site, index, [dims.largest(size) for size in site.data_shape], None)
