"""The parts of the GPU command. As a program it runs one, and prints each result as a line of JSON."""

import json
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import torch

from . import benchmark, check, message_benchmark, sweep
from .binding import Kernels
from .device import Cuda, Device, Host
from .results import Result


@dataclass(frozen=True)
class Part:
    name: str
    run: Callable[[Kernels, Device], Iterable[Result]]
    seconds: int
    sanitizer: bool = False  # the name is that of compute-sanitizer's tool
    alone: bool = False  # it needs the whole card
    times: bool = False
    by_default: bool = True  # the others do not fit in five minutes


PARTS = {
    part.name: part
    for part in (
        Part("small_cases", check.small_cases, 120),
        Part("graph_replays", check.graph_replays, 120),
        Part("message_replays", check.message_replays, 120),
        Part("equal_bits", check.equal_bits, 120),
        *(
            Part(tool, check.watched_cases, 240, sanitizer=True, by_default=False)
            for tool in ("memcheck", "racecheck", "initcheck", "synccheck")
        ),
        Part("huge_tensors", check.huge_tensors, 120, alone=True, by_default=False),
        Part("message_benchmark", message_benchmark.against_pytorch, 240, alone=True, times=True),
        Part("benchmark", benchmark.against_pytorch, 180, alone=True, times=True),
        Part("sweep", sweep.thresholds, 180, alone=True, times=True, by_default=False),
    )
}

if __name__ == "__main__":
    name, library, device = sys.argv[1:]
    torch.manual_seed(0)
    for result in PARTS[name].run(Kernels(Path(library)), Host() if device == Host.name else Cuda()):
        print(json.dumps(result), flush=True)
