"""Tries other values for each threshold in plan.h, one at a time, on work that it decides."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from .benchmark import relative_error
from .binding import Kernels, Tuning
from .device import Device, Host
from .message_workloads import GRAPH, Graph
from .results import Result, attempt, result
from .timing import input_sets, time_us
from .workloads import ROWS, M, Workload


def _work(length: int, width: int, bins: int = ROWS, pattern: str = "uniform", **options: object) -> Workload:
    name = " ".join([f"{length}x{width} into {bins}", pattern, *map(str, options.values())])
    return Workload(name, length, width, bins, pattern=pattern, **options)  # type: ignore[arg-type]


def _powers(low: int, high: int, step: int = 1) -> list[int]:
    return [1 << exponent for exponent in range(low, high + 1, step)]


_NEVER = 1 << 40
_FEW_BINS = [_work(16 * M, 1, 20), _work(16 * M, 1, 1000), _work(M, 1, 20), _work(M, 64, 32)]
_NARROW = [_work(4 * M, width, pattern=p) for width in (1, 3, 16) for p in ("uniform", "sorted", "hot")]

SWEEPS: dict[str, tuple[list[int], Sequence[Workload | Graph]]] = {
    "longest_run": (_powers(2, 6), _NARROW),
    "busy_threads": (_powers(14, 22, 2), [_work(10_000, 64, 2700), _work(M // 4, 16), _work(M, 1)]),
    "serial_length": (
        _powers(2, 8),
        [
            _work(length, width, 4096, reduction="overwrite")
            for length in (8, 32, 128)
            for width in (128, 16_384)
        ],
    ),
    "bin_blocks": (_powers(7, 12), _FEW_BINS),
    "bin_block_updates": (_powers(10, 15), [_work(4096, 1, 20), _work(1 << 16, 1, 20), *_FEW_BINS[2:]]),
    "sort_min_width": (
        [*_powers(3, 8), _NEVER],
        [_work(4 * M, width, pattern=p) for width in (16, 32, 64, 128) for p in ("uniform", "hot")],
    ),
    "sort_min_updates": (
        [*_powers(21, 29, 2), _NEVER],
        [_work(length, 128, length // 20) for length in _powers(14, 22, 2)],
    ),
    "adjacent_threads": ([1, 4, 8, 16, 32, 64], _NARROW),
    "hot_min_length": (
        [*_powers(11, 19, 2), _NEVER],
        [
            _work(length, width, pattern=p)
            for length in (1 << 14, 1 << 17, 4 * M)
            for width in (1, 16)
            for p in ("uniform", "hot")
        ],
    ),
    "dense_bytes": (
        _powers(18, 28, 2),
        [_work(M // 16, 16, bins, dtype="float16") for bins in _powers(16, 22, 2)]
        + [_work(M // 16, 1, bins, reduction="overwrite") for bins in _powers(19, 25, 2)],
    ),
    "cached_bytes": ([*_powers(23, 26), _NEVER], [GRAPH, replace(GRAPH, name="float16", dtype="float16")]),
}


def _sweep(
    kernels: Kernels, device: Device, name: str, values: list[int], work: Sequence[Workload | Graph]
) -> Result:
    default = getattr(kernels.default_tuning(), name)
    values = sorted({default, *values})
    if isinstance(device, Host):
        work = work[:1]
    times: dict[str, list[float]] = {}
    for workload in work:
        sets = input_sets(partial(workload.inputs, device))
        expected = workload.run(kernels, *sets[0]).double()
        for value in values:
            tuning = kernels.default_tuning(**{name: value})
            call = partial(workload.run, kernels, tuning=tuning)
            relative_error(call(*sets[0]), expected, 1e-3)
            times.setdefault(workload.name, []).append(time_us(device, call, sets))
    means = dict(zip(values, map(statistics.geometric_mean, zip(*times.values(), strict=True)), strict=True))
    best = min(values, key=means.__getitem__)
    line = f"best {best}, {means[default] / means[best]:.2f}x as fast as the default {default}"
    return result(name, line, best=best, default=default, values=values, us=times)


def thresholds(kernels: Kernels, device: Device) -> Iterator[Result]:
    """By Tuning's fields, so that a new threshold cannot go without a sweep."""
    for name, _ in Tuning._fields_:
        yield attempt(name, partial(_sweep, kernels, device, name, *SWEEPS[name]))
