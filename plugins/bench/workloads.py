"""The scatters that are timed."""

from dataclasses import dataclass
from functools import partial

import torch

from .binding import Kernels, Tuning
from .device import Device

M = 1 << 20
ROWS = 200_000


def draw_index(length: int, bins: int, pattern: str, device: Device) -> torch.Tensor:
    index = torch.randint(bins, (length,), device=device.name)
    if pattern == "hot":
        return torch.where(torch.rand(length, device=device.name) < 0.5, index % 8 * (bins // 8), index)
    return index.sort().values if pattern == "sorted" else index


def as_column(index: torch.Tensor, updates: torch.Tensor) -> torch.Tensor:
    return index[:, None] if updates.ndim == 2 else index


@dataclass(frozen=True)
class Workload:
    name: str
    length: int
    width: int
    bins: int
    target: float = 1  # speed-up over PyTorch
    pattern: str = "uniform"
    reduction: str = "add"
    deterministic: bool = False
    dtype: str = "float32"

    def inputs(self, device: Device) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        length, bins = device.size(self.length), device.size(self.bins)
        row = (device.size(self.width),) if self.width > 1 else ()
        values = partial(torch.randn, dtype=getattr(torch, self.dtype), device=device.name)
        return values(bins, *row), draw_index(length, bins, self.pattern, device), values(length, *row)

    def run(
        self,
        kernels: Kernels,
        data: torch.Tensor,
        index: torch.Tensor,
        updates: torch.Tensor,
        tuning: Tuning | None = None,
    ) -> torch.Tensor:
        index = as_column(index, updates)
        return kernels.scatter(
            data, index, updates, self.reduction, deterministic=self.deterministic, tuning=tuning
        )


WORKLOADS = (
    Workload("16M values into 20 bins", 16 * M, 1, 20, 10),
    Workload("4,096 values into 20 bins", 4096, 1, 20, 1.5),
    Workload("rows of 128, uniform", 4 * M, 128, ROWS, 1),
    Workload("rows of 128, hot", 4 * M, 128, ROWS, 3, "hot"),
    Workload("rows of 128, sorted", 4 * M, 128, ROWS, 1.5, "sorted"),
    Workload("rows of 3", 4 * M, 3, ROWS, 1.5),
    Workload("rows of 16", 4 * M, 16, ROWS, 1.5),
    Workload("max, single values", 4 * M, 1, ROWS, 1.5, reduction="max"),
    Workload("max, rows of 16", 4 * M, 16, ROWS, 1.5, reduction="max"),
    Workload("max, rows of 128", 4 * M, 128, ROWS, 1.5, reduction="max"),
    Workload("deterministic, 16M values into 20 bins", 16 * M, 1, 20, 2, deterministic=True),
    Workload("deterministic, single values", 4 * M, 1, ROWS, 2, deterministic=True),
    Workload("deterministic, rows of 16", 4 * M, 16, ROWS, 2, deterministic=True),
    Workload("deterministic, rows of 128", 4 * M, 128, ROWS, 2, deterministic=True),
    Workload("small graph: 10,000 rows of 64 into 2,700", 10_000, 64, 2700),
    Workload("single values", 4 * M, 1, ROWS),
    Workload("single values, hot", 4 * M, 1, ROWS, pattern="hot"),
    Workload("single values, sorted", 4 * M, 1, ROWS, pattern="sorted"),
    Workload("rows of 3, hot", 4 * M, 3, ROWS, pattern="hot"),
    Workload("rows of 16, hot", 4 * M, 16, ROWS, pattern="hot"),
    Workload("rows of 16, sorted", 4 * M, 16, ROWS, pattern="sorted"),
    Workload("16M values into 1,000 bins", 16 * M, 1, 1000),
    Workload("mean, rows of 16", 4 * M, 16, ROWS, reduction="mean"),
    Workload("float16, rows of 16", 4 * M, 16, ROWS, dtype="float16"),
    Workload("float16, rows of 128", 4 * M, 128, ROWS, dtype="float16"),
)
