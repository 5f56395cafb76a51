"""Times the kernels, PyTorch's calls and the one-atomic baseline on the same tensors."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial

import torch

from .binding import Kernels
from .device import Device
from .reference import TORCH_REDUCTIONS
from .results import Result, attempt, result
from .timing import copy_bandwidth, input_sets, time_us
from .workloads import WORKLOADS, Workload, as_column

Scatter = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]
Sets = Sequence[Sequence[torch.Tensor]]

# Peers may sum float16 in float16. This limit only tells that they compute the same function.
PEER_ERROR = 1e-2


def _pytorch_calls(workload: Workload) -> dict[str, Scatter]:
    """Out of place, like ours. The expanded index is a view, so they too read one index per row."""
    if workload.reduction == "add":
        return {
            "scatter_add": lambda d, i, u: d.scatter_add(0, as_column(i, u).expand_as(u), u),
            "index_add": lambda d, i, u: d.index_add(0, i, u),
        }
    reduce = TORCH_REDUCTIONS[workload.reduction]
    return {
        "scatter_reduce": lambda d, i, u: d.scatter_reduce(0, as_column(i, u).expand_as(u), u, reduce),
        "index_reduce": lambda d, i, u: d.index_reduce(0, i, u, reduce),
    }


def relative_error(actual: torch.Tensor, expected: torch.Tensor, limit: float = 2e-5) -> float:
    error = float((actual - expected).norm() / expected.norm())
    assert error < limit + torch.finfo(actual.dtype).eps, f"relative error {error}"
    return error


def against_target(speedup: float, target: float | None) -> str:
    return f"  target {target:g}x {'met' if speedup >= target else 'MISSED'}" if target else ""


def copy_row(bandwidth: float) -> Result:
    return result("copy", f"{bandwidth / 1e3:.0f} GB/s", gb_per_s=bandwidth / 1e3)


def _time_pytorch(device: Device, workload: Workload, sets: Sets, expected: torch.Tensor) -> dict[str, float]:
    torch.use_deterministic_algorithms(workload.deterministic)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    times = {}
    try:
        for name, call in _pytorch_calls(workload).items():
            # Deterministic scatter_add sorts an index per element.
            with contextlib.suppress(torch.OutOfMemoryError):
                relative_error(call(*sets[0]), expected, PEER_ERROR)
                times[name] = time_us(device, call, sets, graph=not workload.deterministic)
    finally:
        torch.use_deterministic_algorithms(False)
    if not times:
        raise torch.OutOfMemoryError
    return times


def _time_baseline(
    kernels: Kernels, device: Device, workload: Workload, sets: Sets, expected: torch.Tensor
) -> float | None:
    if workload.deterministic or workload.dtype != "float32" or workload.reduction == "mean":
        return None
    expanded = [(d, as_column(i, u).expand_as(u).contiguous(), u) for d, i, u in sets]
    call = partial(kernels.baseline, reduction=workload.reduction)
    relative_error(call(*expanded[0]), expected, 1e-3)
    return time_us(device, call, expanded)


def _measure(kernels: Kernels, device: Device, workload: Workload, bandwidth: float) -> Result:
    sets = input_sets(partial(workload.inputs, device))
    data, index, updates = sets[0]
    ours = partial(workload.run, kernels)
    expected = next(iter(_pytorch_calls(workload).values()))(data.double(), index, updates.double())
    error = relative_error(ours(*sets[0]), expected)
    # PyTorch does not promise that its deterministic calls can be captured.
    us = time_us(device, ours, sets, graph=not workload.deterministic)
    pytorch = _time_pytorch(device, workload, sets, expected)
    baseline = _time_baseline(kernels, device, workload, sets, expected)
    speedup = min(pytorch.values()) / us
    floor = (2 * data.nbytes + index.nbytes + updates.nbytes) / bandwidth
    line = (
        f"{kernels.last_kernel:7}{us:8.1f} us {floor / us:4.0%} of floor {speedup:7.2f}x PyTorch"
        + (f" {baseline / us:7.2f}x baseline" if baseline else "")
        + against_target(speedup, workload.target)
    )
    return result(
        detail=line,
        **asdict(workload),
        kernel=kernels.last_kernel,
        relative_error=error,
        us=us,
        pytorch_us=pytorch,
        baseline_us=baseline,
        speedup=speedup,
        floor_us=floor,
    )


def against_pytorch(kernels: Kernels, device: Device) -> Iterator[Result]:
    bandwidth = copy_bandwidth(device)
    yield copy_row(bandwidth)
    for workload in WORKLOADS:
        yield attempt(workload.name, partial(_measure, kernels, device, workload, bandwidth))
