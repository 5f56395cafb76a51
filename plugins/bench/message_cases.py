"""Small seeded message passes. As in cases.py, their arithmetic is exact in any order."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from .binding import DTYPES, Tuning
from .cases import SCALED_DOWN, Case, Geometry

MESSAGE_KERNELS = frozenset({"copy", "sorted", "sparse"})
MESSAGE_REDUCTIONS = ("add", "mean", "max", "min")


@dataclass(frozen=True)
class SmallGraph:
    bins: int
    width: int
    rows: int
    edges: int
    heads: int = 1
    one_weight: bool = False
    tuning: Tuning | None = None
    pattern: str = "uniform"


GRAPHS = {
    "edges": SmallGraph(40, 8, 30, 300),
    "odd width": SmallGraph(40, 3, 50, 200, pattern="sorted"),
    "no weights": SmallGraph(9, 12, 9, 150, one_weight=True),
    "heads": SmallGraph(20, 24, 20, 170, heads=3),
    "narrow heads": SmallGraph(20, 8, 20, 170, heads=4, one_weight=True),
    "a weight for each column": SmallGraph(20, 4, 7, 90, heads=4),
    "crowded bin": SmallGraph(30, 4, 100, 9000, pattern="hot"),
    "passes over columns": SmallGraph(10, 128, 16, 200, 2, tuning=SCALED_DOWN, pattern="hot"),
    "few edges": SmallGraph(2000, 4, 11, 300, tuning=SCALED_DOWN, pattern="hot"),
    "no rows": SmallGraph(5, 4, 0, 20),
    "no edges": SmallGraph(5, 4, 6, 0),
    "no bins": SmallGraph(0, 4, 6, 7),
}


@dataclass(frozen=True)
class MessageCase:
    name: str
    graph: SmallGraph
    reduction: str
    dtype: torch.dtype
    index_dtype: torch.dtype = torch.int64
    source_dtype: torch.dtype = torch.int64
    include_self: bool = True
    in_place: bool = False
    unaligned: bool = False
    seed: int = 0

    def tensors(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
        """Data, index, rows, sources and weights, on the CPU."""
        g = self.graph
        weights = 1 if g.one_weight else g.edges, g.heads
        scatter = Geometry((g.bins, g.width), (g.edges,), weights, pattern=g.pattern)
        data, index, weights_drawn = self._drawn(scatter, self.index_dtype, self.seed)
        rows, sources, _ = self._drawn(
            Geometry((g.rows, g.width), (g.edges,), (0,)), self.source_dtype, self.seed // 6
        )
        return data, index, rows, sources, weights_drawn

    def _drawn(self, geometry: Geometry, index_dtype: torch.dtype, seed: int) -> tuple[torch.Tensor, ...]:
        return Case(self.name, geometry, self.reduction, self.dtype, index_dtype, seed=seed).tensors()


def _with_options(
    name: str, graph: SmallGraph, reduction: str, dtype: torch.dtype, rng: random.Random
) -> MessageCase:
    index_dtype, source_dtype = rng.choices(DTYPES[3:], k=2)
    include_self, in_place, unaligned = (rng.random() < chance for chance in (0.6, 0.25, 0.25))
    options = index_dtype, source_dtype, include_self, in_place, unaligned, rng.randrange(1 << 30)
    return MessageCase(name, graph, reduction, dtype, *options)


def listed_message_cases(seed: int = 0) -> Iterator[MessageCase]:
    """Every listed graph with every reduction and type."""
    rng = random.Random(seed)
    for (name, graph), reduction, dtype in itertools.product(GRAPHS.items(), MESSAGE_REDUCTIONS, DTYPES[:3]):
        yield _with_options(name, graph, reduction, dtype, rng)


def random_message_cases(count: int, seed: int = 0) -> Iterator[MessageCase]:
    rng = random.Random(seed)
    for _ in range(count):
        heads = rng.choice((1, 1, 2, 3))
        graph = SmallGraph(
            bins=rng.choice((1, 2, 9, 700)),
            width=heads * rng.choice((1, 2, 4, 5, 32)),
            rows=rng.choice((1, 3, 40)),
            edges=rng.choice((0, 1, 5, 63, 64, 129, 400)),
            heads=heads,
            one_weight=rng.random() < 0.2,
            tuning=rng.choice((None, SCALED_DOWN)),
            pattern=rng.choice(("uniform", "hot", "sorted")),
        )
        yield _with_options("random", graph, rng.choice(MESSAGE_REDUCTIONS), rng.choice(DTYPES[:3]), rng)
