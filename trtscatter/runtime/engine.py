"""Running an engine in a child process that holds it between runs, so that a crash becomes a finding."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from trtscatter.errors import UnavailableError
from trtscatter.profiles.profile import Profile
from trtscatter.runtime import engine_process
from trtscatter.runtime.child import Child, ChildCrash, start_child
from trtscatter.runtime.cpu import Arrays, RunError
from trtscatter.runtime.engine_file import EngineError, EngineFile
from trtscatter.runtime.machine import CHECK_CUDA, this_machine
from trtscatter.runtime.session import start_cuda
from trtscatter.target import Target

T = TypeVar("T")


@dataclass(frozen=True)
class EngineRunner:
    name: str
    # The engine's first optimisation profile. Its `shapes` has every input, static ones too.
    profile: Profile
    infer: Callable[[Arrays], Arrays]
    # The median seconds of a run with these inputs. Raises `EngineError`.
    time: Callable[[Arrays], float] | None = None

    def __call__(self, inputs: Arrays) -> Arrays:
        """Run the engine. Raises `RunError`, or `UnavailableError` if the machine is at fault."""
        try:
            return self.infer(inputs)
        except EngineError as error:
            raise RunError(str(error)) from None


@contextmanager
def open_engine(engine: EngineFile, target: Target, plugin_library: Path | None) -> Iterator[EngineRunner]:
    """Load an engine in a child process and yield its runner.

    Raises `EngineError` if the engine does not load, or `UnavailableError` if the machine is at fault.
    """
    machine = this_machine()
    with start_child() as child:
        # Start CUDA and TensorRT before loading, so that their failures are not blamed on the engine.
        try:
            child.call(start_cuda, target, machine)
            child.call(engine_process.start, target)
        except ChildCrash as crash:
            raise UnavailableError(f"the process that started CUDA {crash}; {CHECK_CUDA}") from None
        name, profile = _ask(child, engine_process.load, engine, machine, plugin_library)
        yield EngineRunner(
            name,
            profile,
            lambda inputs: _ask(child, engine_process.infer, dict(inputs)),
            lambda inputs: _ask(child, engine_process.median_seconds, dict(inputs)),
        )


def _ask(child: Child, function: Callable[..., T], *arguments: Any) -> T:
    try:
        return child.call(function, *arguments)
    except ChildCrash as crash:
        raise EngineError(f"TensorRT {crash}") from None
