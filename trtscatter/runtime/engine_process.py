"""What runs in the child process of `open_engine`. It does without ONNX, whose import takes seconds."""

import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trtscatter.profiles.profile import Profile
from trtscatter.runtime.engine_file import EngineFile
from trtscatter.runtime.machine import Machine
from trtscatter.runtime.session import EngineSession, start_runtime
from trtscatter.target import Target

# (most runs, most seconds) of each timing phase. The warm-up compiles kernels and raises the clocks.
_WARM_UP, _TIMED = (200, 0.5), (100, 2.0)

# The runtime and the session, from one call to the next.
_held: dict[str, Any] = {}


def start(target: Target) -> None:
    _held["runtime"] = start_runtime(target)


def load(file: EngineFile, machine: Machine, plugin_library: Path | None) -> tuple[str, Profile]:
    _held["session"] = session = EngineSession(_held["runtime"], file, machine, plugin_library)
    return session.title, session.profile


def infer(inputs: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
    return _held["session"].run(inputs)


def median_seconds(inputs: Mapping[str, np.ndarray]) -> float:
    """Time the engine without copies: a first run leaves the inputs on the device and every buffer bound."""
    infer(inputs)
    _times(_held["session"].repeat, *_WARM_UP)
    return statistics.median(_times(_held["session"].repeat, *_TIMED))


def _times(run: Callable[[], None], most_runs: int, most_seconds: float) -> list[float]:
    times: list[float] = []
    while len(times) < most_runs and sum(times) < most_seconds:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return times
