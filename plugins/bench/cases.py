"""Small seeded problems, shared by the GPU check and the host tests.

Every sum and product of their values is exact in float32, in any order: results must be equal, not close.
"""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from .binding import DTYPES, REDUCTIONS, ProblemStruct, Tuning, make_problem

KERNELS = frozenset({"copy", "atomic", "rows", "bins", "sorted", "sparse", "in-order", "last"})

# Thresholds at which small problems take the paths of large ones.
SCALED_DOWN = Tuning(16, 8, 4, 3, 256, 4, 512, 32, 200, 0, 2048)
MANY_CHUNKS = Tuning(16, 8, 4, 40, 16, 4, 512, 32, 200, 0, 2048)
NEVER_SORTED = Tuning(16, 8, 4, 3, 256, 4, 1 << 40, 32, 200, 0, 2048)

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Geometry:
    data: Shape
    index: Shape
    updates: Shape
    axis: int = 0
    tuning: Tuning | None = None
    pattern: str = "uniform"


GEOMETRIES = {
    "values": Geometry((300,), (1001,), (1001,)),
    "rows": Geometry((40, 8), (150, 1), (150, 8)),
    "sorted rows": Geometry((40, 8), (150, 1), (150, 8), pattern="sorted"),
    "rows of three": Geometry((40, 3), (150, 1), (150, 3), pattern="hot"),
    "wide rows": Geometry((2, 60, 12), (2, 330, 1), (2, 330, 12), 1, SCALED_DOWN, "hot"),
    "crowded bin": Geometry((2000, 4), (9000, 1), (9000, 4), 0, SCALED_DOWN, "hot"),
    "hot values": Geometry((13_000,), (700,), (700,), 0, NEVER_SORTED, "hot"),
    "hot rows": Geometry((2, 300, 8), (2, 450, 1), (2, 450, 8), 1, NEVER_SORTED, "hot"),
    "few updates": Geometry((70_000, 4), (300, 1), (300, 4), 0, SCALED_DOWN, "hot"),
    "few updates, batch": Geometry((2, 14_000, 4), (2, 90, 3), (2, 90, 3), 1, SCALED_DOWN),
    "few bins": Geometry((20,), (4096,), (4096,)),
    "few bins, chunks": Geometry((5,), (1700,), (1700,), 0, MANY_CHUNKS, "sorted"),
    "few bins, columns": Geometry((3, 37), (60, 1), (60, 35), 0, SCALED_DOWN),
    "few bins, batch": Geometry((3, 7, 3), (2, 130, 3), (2, 130, 3), 1, SCALED_DOWN),
    "shared bins": Geometry((100,), (2500,), (2500,), 0, SCALED_DOWN, "hot"),
    "short lanes": Geometry((2, 3, 9, 8), (2, 1, 5, 1), (2, 3, 5, 4), 2),
    "smaller index": Geometry((4, 9, 5, 6), (3, 40, 2, 5), (3, 40, 2, 5), 1),
    "one index for the axis": Geometry((6, 50), (6, 1), (6, 70), 1),
    "no updates": Geometry((5, 4), (0, 1), (0, 4)),
    "no bins": Geometry((0, 4), (7, 1), (7, 4)),
}


@dataclass(frozen=True)
class Case:
    name: str
    geometry: Geometry
    reduction: str
    dtype: torch.dtype
    index_dtype: torch.dtype = torch.int64
    include_self: bool = True
    deterministic: bool = False
    in_place: bool = False
    unaligned: bool = False
    seed: int = 0

    def problem(self) -> ProblemStruct:
        g = self.geometry
        options = self.reduction, self.dtype, self.index_dtype, self.include_self, self.deterministic
        return make_problem(g.data, g.index, g.updates, g.axis, *options)

    def tensors(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Data, index and updates, on the CPU."""
        generator = torch.Generator().manual_seed(self.seed)
        data, updates = (
            self._values(shape, generator) for shape in (self.geometry.data, self.geometry.updates)
        )
        return data, self._index(generator), updates

    def _values(self, shape: Shape, generator: torch.Generator) -> torch.Tensor:
        size = math.prod(shape)
        if not self.dtype.is_floating_point:
            limits = torch.iinfo(self.dtype)
            values = torch.randint(limits.min, limits.max, (size,), generator=generator, dtype=self.dtype)
            return (values | 1 if self.reduction == "mul" else values).reshape(shape)
        if self.reduction == "mul":
            values = torch.randint(2, (size,), generator=generator) * 2.0 - 1
            _sprinkle(values, [2.0, 0.5] * 40 + [3.0] * 5 + [0.0], generator)
        elif self.reduction in ("add", "mean"):
            values = torch.randint(-16, 48, (size,), generator=generator) / 4
        else:
            values = torch.randn(size, generator=generator)
        if self.seed % 3 == 0:
            _sprinkle(values, [math.nan, -math.nan, math.inf, -math.inf, -0.0], generator)
        return values.to(self.dtype).reshape(shape)

    def _index(self, generator: torch.Generator) -> torch.Tensor:
        g = self.geometry
        bins = g.data[g.axis]
        index = torch.randint(max(bins, 1), g.index, generator=generator)
        if g.pattern == "hot":
            index[torch.rand(g.index, generator=generator) < 0.95] = bins // 2
        elif g.pattern == "sorted":
            index = index.sort(g.axis).values
        index -= bins * (torch.rand(g.index, generator=generator) < 0.3)
        index = index.to(self.index_dtype).flatten()
        if self.seed % 2:
            limits = torch.iinfo(self.index_dtype)
            # The last is a valid index once cut to 32 bits.
            _sprinkle(index, [bins, -bins - 1, limits.min, limits.max, min(1 << 32, limits.max)], generator)
        return index.reshape(g.index)


def _sprinkle(values: torch.Tensor, special: list[float], generator: torch.Generator) -> None:
    count = min(len(special), len(values) // 3)
    picked = torch.tensor(special, dtype=values.dtype)[
        torch.randperm(len(special), generator=generator)[:count]
    ]
    values[torch.randperm(len(values), generator=generator)[:count]] = picked


def _random_geometry(rng: random.Random) -> Geometry:
    rank = rng.choice((1, 2, 2, 3, 3, 4, 5, 8))
    axis = rng.randrange(rank)
    while True:
        updates = [rng.choice((1, 1, 2, 2, 3, 4, 8)) for _ in range(rank)]
        updates[axis] = rng.choice((1, 3, 5, 33, 70, 200))
        if rng.random() < 0.03:
            updates[rng.randrange(rank)] = 0
        data = [size + rng.choice((0, 0, 0, 1, 4)) for size in updates]
        data[axis] = rng.choice((1, 2, 9, 30, 30, 40_000))
        if math.prod(updates) <= 6000 and math.prod(data) <= (6000 if data[axis] < 6000 else 200_000):
            break
    index = [1 if rng.random() < (0.05 if d == axis else 0.5) else size for d, size in enumerate(updates)]
    tuning, pattern = rng.choice((None, SCALED_DOWN)), rng.choice(("uniform", "hot", "sorted"))
    return Geometry(tuple(data), tuple(index), tuple(updates), axis, tuning, pattern)


def _with_options(
    name: str, geometry: Geometry, reduction: str, dtype: torch.dtype, rng: random.Random
) -> Case:
    return Case(
        name,
        geometry,
        reduction,
        dtype,
        index_dtype=rng.choice((torch.int32, torch.int64)),
        include_self=rng.random() < 0.6,
        deterministic=rng.random() < 0.4,
        in_place=rng.random() < 0.25,
        unaligned=rng.random() < 0.25,
        seed=rng.randrange(1 << 30),
    )


def listed_cases(seed: int = 0) -> Iterator[Case]:
    """Every listed geometry with every reduction and type."""
    rng = random.Random(seed)
    for (name, geometry), reduction, dtype in itertools.product(GEOMETRIES.items(), REDUCTIONS, DTYPES):
        yield _with_options(name, geometry, reduction, dtype, rng)


def random_cases(count: int, seed: int = 0) -> Iterator[Case]:
    rng = random.Random(seed)
    for _ in range(count):
        yield _with_options("random", _random_geometry(rng), rng.choice(REDUCTIONS), rng.choice(DTYPES), rng)
