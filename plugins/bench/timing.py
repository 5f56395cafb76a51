"""How a call is timed."""

import itertools
import statistics
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from .device import Device, Host

Tensors = TypeVar("Tensors", bound=Sequence[torch.Tensor])


def time_us(
    device: Device,
    function: Callable[..., object],
    sets: Sequence[Sequence[torch.Tensor]],
    graph: bool = True,
) -> float:
    """The median time of a call. Replaying a graph keeps Python's time out."""
    dry = isinstance(device, Host)
    function(*sets[0])
    once = device.elapsed_us(lambda: function(*sets[0]))
    calls = 1 if dry else max(len(sets), min(24, int(10_000 / once)))

    def batch() -> None:
        for inputs in itertools.islice(itertools.cycle(sets), calls):
            function(*inputs)

    work = device.capture(batch) if graph else batch
    work()
    batches = 1 if dry else 9 if once < 20_000 else 3
    return statistics.median(device.elapsed_us(work) for _ in range(batches)) / calls


def input_sets(draw: Callable[[], Tensors]) -> list[Tensors]:
    """Up to 8 sets, which for all but tiny inputs is several times the cache."""
    first = draw()
    count = min(8, -(-(400 << 20) // sum(tensor.nbytes for tensor in first)))
    return [first, *(draw() for _ in range(count - 1))]


def copy_bandwidth(device: Device) -> float:
    """Bytes read and written per microsecond by a large copy."""
    source = torch.randn(device.size(1 << 28), device=device.name)
    return 2 * source.nbytes / time_us(device, torch.empty_like(source).copy_, [[source]], graph=False)
