"""What one concrete index tensor does at its site."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtscatter.graph import dims
from trtscatter.graph.sites import Site


@dataclass(frozen=True)
class BadIndex:
    value: int
    position: tuple[int, ...]
    axis: int
    size: int


@dataclass(frozen=True)
class Observation:
    # The inputs that gave it; None for a constant index.
    sample: str | None
    total: int
    bad: int
    first_bad: BadIndex | None
    negatives: int
    # Writes to an element that an earlier write of the same scatter reached.
    repeats: int


def observe(site: Site, index: np.ndarray, data_shape: Sequence[int], sample: str | None) -> Observation:
    sizes = [int(data_shape[coordinate.axis]) for coordinate in site.coordinates]
    points = site.by_coordinate(index)
    is_bad = (points < np.negative(sizes)) | (points >= sizes)
    first = None
    if is_bad.any():
        where = tuple(int(at) for at in np.unravel_index(is_bad.argmax(), is_bad.shape))
        first = BadIndex(
            int(points[where]), where[: index.ndim], site.coordinates[where[-1]].axis, sizes[where[-1]]
        )
    overwrites = site.is_scatter and site.reduction == "none"
    repeats = int(site.repeats(index, sizes).sum()) if overwrites else 0
    return Observation(
        sample, index.size, int(is_bad.sum()), first, int(((points < 0) & ~is_bad).sum()), repeats
    )


def observe_constant(site: Site) -> Observation | None:
    """A dynamic axis counts as the longest that it can be, so what is bad here is always bad."""
    index = site.facts[site.index].constant()
    if index is None or site.form == "cache":
        return None
    return observe(site, index, [dims.largest(size) for size in site.data_shape], None)
