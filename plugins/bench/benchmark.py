"""Times the kernels and PyTorch's calls on the same tensors."""

import contextlib
import itertools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import torch

from .binding import Kernels
from .reference import TORCH_REDUCTIONS

Inputs = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
Scatter = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]

M = 1 << 20
ROWS = 200_000


@dataclass(frozen=True)
class Workload:
    name: str
    length: int
    width: int
    bins: int
    target: float | None  # speed-up over PyTorch
    pattern: str = "uniform"
    reduction: str = "add"
    deterministic: bool = False
    dtype: str = "float32"

    def inputs(self) -> Inputs:
        index = torch.randint(self.bins, (self.length,), device="cuda")
        if self.pattern == "hot":
            index = torch.where(
                torch.rand(self.length, device="cuda") < 0.5, index % 8 * (self.bins // 8), index
            )
        elif self.pattern == "sorted":
            index = index.sort().values
        row = (self.width,) if self.width > 1 else ()
        values = partial(torch.randn, dtype=getattr(torch, self.dtype), device="cuda")
        return values(self.bins, *row), index, values(self.length, *row)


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
    Workload("single values", 4 * M, 1, ROWS, None),
    Workload("16M values into 1,000 bins", 16 * M, 1, 1000, None),
    Workload("mean, rows of 16", 4 * M, 16, ROWS, None, reduction="mean"),
    Workload("float16, rows of 16", 4 * M, 16, ROWS, None, dtype="float16"),
    Workload("float16, rows of 128", 4 * M, 128, ROWS, None, dtype="float16"),
)


def _elapsed_us(work: Callable[[], object]) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1000


def time_us(
    function: Callable[..., object], input_sets: Sequence[Sequence[torch.Tensor]], graph: bool
) -> float:
    """The median time of a call. Replaying a graph keeps Python's time out."""
    function(*input_sets[0])
    once = _elapsed_us(lambda: function(*input_sets[0]))
    calls = max(len(input_sets), min(24, int(10_000 / once)))

    def batch() -> None:
        for inputs in itertools.islice(itertools.cycle(input_sets), calls):
            function(*inputs)

    work = batch
    if graph:
        captured = torch.cuda.CUDAGraph()
        with torch.cuda.graph(captured):
            batch()
        work = captured.replay
    work()
    return statistics.median(_elapsed_us(work) for _ in range(9 if once < 20_000 else 3)) / calls


def copy_bandwidth() -> float:
    """Bytes read and written per microsecond by a large copy."""
    source = torch.randn(256 * M, device="cuda")
    return 2 * source.nbytes / time_us(torch.empty_like(source).copy_, [[source]], graph=False)


def _column(index: torch.Tensor, updates: torch.Tensor) -> torch.Tensor:
    return index[:, None] if updates.ndim == 2 else index


def our_call(kernels: Kernels, workload: Workload, **options: Any) -> Scatter:
    scatter = partial(
        kernels.scatter, reduction=workload.reduction, deterministic=workload.deterministic, **options
    )
    return lambda data, index, updates: scatter(data, _column(index, updates), updates)


def pytorch_calls(workload: Workload) -> dict[str, Scatter]:
    """Out of place, like ours. The expanded index is a view, so they too read one index per row."""
    if workload.reduction == "add":
        return {
            "scatter_add": lambda d, i, u: d.scatter_add(0, _column(i, u).expand_as(u), u),
            "index_add": lambda d, i, u: d.index_add(0, i, u),
        }
    reduce = TORCH_REDUCTIONS[workload.reduction]
    return {
        "scatter_reduce": lambda d, i, u: d.scatter_reduce(0, _column(i, u).expand_as(u), u, reduce),
        "index_reduce": lambda d, i, u: d.index_reduce(0, i, u, reduce),
    }


def input_sets(workload: Workload) -> list[Inputs]:
    """Up to 8 sets, which for all but tiny inputs is several times the cache."""
    first = workload.inputs()
    count = min(8, -(-400 * M // sum(tensor.nbytes for tensor in first)))
    return [first, *(workload.inputs() for _ in range(count - 1))]


def measure(kernels: Kernels, workload: Workload, bandwidth: float) -> dict[str, Any]:
    sets = input_sets(workload)
    data, index, updates = sets[0]
    ours, theirs = our_call(kernels, workload), pytorch_calls(workload)
    expected = next(iter(theirs.values()))(data.double(), index, updates.double())
    error = float((ours(*sets[0]) - expected).norm() / expected.norm())
    assert error < 1e-5 + torch.finfo(data.dtype).eps, f"{workload.name}: relative error {error}"

    graph = (
        not workload.deterministic
    )  # PyTorch does not promise that its deterministic calls can be captured
    our_time = time_us(ours, sets, graph)
    torch.use_deterministic_algorithms(workload.deterministic)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    their_times = {}
    for name, call in theirs.items():
        with contextlib.suppress(
            torch.OutOfMemoryError
        ):  # deterministic scatter_add sorts an index per element
            their_times[name] = time_us(call, sets, graph)
    torch.use_deterministic_algorithms(False)
    if not their_times:
        raise torch.OutOfMemoryError
    return {
        **asdict(workload),
        "kernel": kernels.last_kernel,
        "relative_error": error,
        "us": our_time,
        "pytorch_us": their_times,
        "speedup": min(their_times.values()) / our_time,
        "floor_us": (2 * data.nbytes + index.nbytes + updates.nbytes) / bandwidth,
    }
