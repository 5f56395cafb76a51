"""Where the command runs: on the GPU, or in a dry run on the host build of the kernels."""

import time
from collections.abc import Callable

import torch

Work = Callable[[], object]
Function = Callable[..., torch.Tensor]


class Cuda:
    name = "cuda"

    def size(self, count: int) -> int:
        return count

    def free_bytes(self) -> float:
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info()[0]

    def capture(self, work: Work) -> Work:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            work()
        return graph.replay

    def compile(self, function: Function) -> Function:
        # After a few shapes of one function, PyTorch would stop compiling it.
        torch.compiler.reset()
        return torch.compile(function, fullgraph=True, dynamic=False)

    def elapsed_us(self, work: Work) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        work()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1000


class Host:
    """Takes each line that a GPU would, on tiny tensors. Its times mean nothing."""

    name = "cpu"

    def size(self, count: int) -> int:
        """Keeps the order of sizes, and brings 2^31 down to a few thousand."""
        return min(count, round(4 * count ** (1 / 3)))

    def free_bytes(self) -> float:
        return float("inf")

    def capture(self, work: Work) -> Work:
        return work

    def compile(self, function: Function) -> Function:
        return function

    def elapsed_us(self, work: Work) -> float:
        started = time.perf_counter()
        work()
        return (time.perf_counter() - started) * 1e6


Device = Cuda | Host
