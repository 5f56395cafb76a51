"""The kinds of values that find faults in a scatter or a gather."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.random import Generator

from trtscatter.profiles.profile import Shape

Spread = Literal["random", "one-bin", "distinct", "ends", "few-bins", "sorted", "skewed", "first"]


@dataclass(frozen=True)
class Pattern:
    name: str
    spread: Spread = "random"
    # The range of floats. It is not centred on zero: long sums would cancel and leave only rounding.
    floats: tuple[float, float] = (-0.5, 1)
    # The share of a mask that is set.
    density: float = 0.6
    # The unusual kind of value that the pattern adds, which a model is seldom meant for.
    twist: Literal["negative", "outside", "wide", "infinite", "far"] | None = None
    # The share of an input's elements set to the numbers that the model tests it for.
    markers: float = 0


# The likeliest to find a fault come first: a large model gets only the first few.
PATTERNS = (
    Pattern("random", markers=0.3),
    Pattern("distinct", "distinct", density=1),
    Pattern("negative", twist="negative"),
    Pattern("one-bin", "one-bin", (0.25, 1), density=1),
    Pattern("empty-bins", "few-bins", (-1, -0.25), density=0.2),
    Pattern("ends", "ends", density=0),
    Pattern("sorted", "sorted", (0.25, 1)),
    Pattern("skewed", "skewed", (-2, 8), markers=0.6),
    Pattern("outside", twist="outside"),
    Pattern("wide", twist="wide"),
    Pattern("infinite", twist="infinite"),
)
# Extreme ranges, for when `PATTERNS` left a result constant or without a finite value, or missed a site.
FAR_PATTERNS = tuple(
    Pattern(f"far{number}", floats=ends, twist="far")
    for number, ends in enumerate(
        [(-30, 30), (0, 1000), (-1000, 0), (-30000, 30000), (-0.01, 0.01), (0, 0)], 1
    )
)
# The last resort, for a model that refuses every other pattern.
PLAINEST = Pattern("zeros", "first", (0, 1), density=1)


def draw_bins(spread: Spread, counts: Sequence[int], shape: Shape, random: Generator) -> list[np.ndarray]:
    """Draw one index array of `shape` for each coordinate, with values below that coordinate's count."""
    if spread == "distinct" and (total := math.prod(counts)) < 2**62:
        return [np.asarray(each) for each in np.unravel_index(_distinct(total, shape, random), counts)]
    return [_bins(spread, count, shape, random) for count in counts]


def draw_mask(pattern: Pattern, shape: Shape, is_padding: bool, random: Generator) -> np.ndarray:
    if not is_padding or not shape:
        return np.asarray(random.random(shape, np.float32) < pattern.density)
    # Attention over no token at all is undefined, so each row keeps its first.
    lengths = random.binomial(shape[-1], pattern.density, (*shape[:-1], 1))
    return np.arange(shape[-1]) < np.maximum(lengths, 1)


def _bins(spread: Spread, count: int, shape: Shape, random: Generator) -> np.ndarray:
    if spread in ("first", "one-bin"):
        return np.full(shape, 0 if spread == "first" else count // 2)
    if spread in ("ends", "few-bins"):
        chosen = [0, count - 1] if spread == "ends" else random.integers(0, count, max(min(count // 3, 8), 1))
        return np.asarray(random.choice(chosen, shape))
    if spread == "skewed":
        return np.asarray(random.random(shape) ** 4 * count).astype(np.int64)
    bins = np.asarray(random.integers(0, count, shape))
    if spread == "sorted":
        return np.sort(bins, axis=int(np.argmax(shape))) if shape else bins
    if bins.size > 3:  # Among many bins, chance gives neither the ends nor a duplicate.
        rows = np.moveaxis(bins, int(np.argmax(shape)), 0)
        rows[-1] = rows[1]
        bins.flat[0], bins.flat[bins.size // 2] = count - 1, 0
    return bins


def _distinct(count: int, shape: Shape, random: Generator) -> np.ndarray:
    """Draw indices below `count` that all differ, or else differ along each axis that is short enough."""
    if math.prod(shape) <= count:
        return np.asarray(random.choice(count, math.prod(shape), replace=False)).reshape(shape)
    offsets = [np.resize(random.permutation(count), size) for size in shape]
    return sum(np.ix_(*offsets), np.zeros(shape, np.int64)) % count
