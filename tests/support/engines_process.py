"""A look inside the child process that runs engines. It imports nothing that a plain install lacks."""

from contextlib import suppress
from pathlib import Path

from trtscatter.errors import UnavailableError
from trtscatter.runtime.child import start_child
from trtscatter.runtime.machine import this_machine
from trtscatter.runtime.session import start_cuda
from trtscatter.target import RTX


def loaded_runtime():
    """The file of the CUDA runtime that Polygraphy holds there."""
    with start_child() as child:
        with suppress(UnavailableError):  # Without a GPU the runtime loads, and then makes no stream.
            child.call(start_cuda, RTX, this_machine())
        (path,) = child.call(_mapped_runtimes)
    return path


def _mapped_runtimes():
    from polygraphy.cuda import cuda

    assert cuda.G_CUDA is not None
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {line.split(maxsplit=5)[-1] for line in lines if "libcudart" in line}
