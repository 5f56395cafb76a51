"""Times whole message passes, and the PyTorch code that they replace, on the same tensors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from .benchmark import against_target, relative_error
from .binding import Kernels, Tuning
from .device import Device
from .reference import TORCH_REDUCTIONS, expected_messages, expected_order
from .results import Result, attempt, result
from .timing import time_us
from .workloads import ROWS, M, draw_index

Tensors = tuple[torch.Tensor, ...]


@dataclass(frozen=True)
class Graph:
    name: str
    edges: int
    width: int
    nodes: int
    heads: int = 1
    pattern: str = "uniform"
    reduction: str = "add"
    dtype: str = "float32"

    def inputs(self, device: Device) -> Tensors:
        """Zeros, the index, the rows, the sources and the weights."""
        edges, nodes = device.size(self.edges), device.size(self.nodes)
        rows = torch.randn(nodes, self.width, dtype=getattr(torch, self.dtype), device=device.name)
        index, sources = (draw_index(edges, nodes, pattern, device) for pattern in (self.pattern, "uniform"))
        return torch.zeros_like(rows), index, rows, sources, rows.new_empty(edges, self.heads).uniform_()

    def run(
        self,
        kernels: Kernels,
        data: torch.Tensor,
        index: torch.Tensor,
        *edges: torch.Tensor,
        tuning: Tuning | None = None,
        order: Tensors = (),
    ) -> torch.Tensor:
        order = order or kernels.order(index, len(data))
        return kernels.pass_messages(data, *order, *edges, reduction=self.reduction, tuning=tuning)  # type: ignore[misc]

    def run_in_pytorch(self, data: torch.Tensor, index: torch.Tensor, *edges: torch.Tensor) -> torch.Tensor:
        rows, sources, weights = edges
        gathered = rows.index_select(0, sources).unflatten(1, (self.heads, -1))
        messages = (gathered * weights[..., None]).flatten(1)
        if self.reduction == "add":
            return data.index_add(0, index, messages)
        return data.index_reduce(0, index, messages, TORCH_REDUCTIONS[self.reduction])


GRAPH = Graph("messages: 4M edges of 128", 4 * M, 128, ROWS)
_OTHER_GRAPHS = (
    replace(GRAPH, name="messages, hot", pattern="hot"),
    replace(GRAPH, name="messages, max", reduction="max"),
    replace(GRAPH, name="messages, 8 heads", heads=8),
    replace(GRAPH, name="messages, float16", dtype="float16"),
    replace(GRAPH, name="messages of 16", width=16),
    Graph("messages: 10,000 edges of 64", 10_000, 64, 2700),
)


def _row(name: str, us: float, other: str, other_us: float, target: float | None = None) -> Result:
    line = f"{us:8.1f} us {other_us / us:7.2f}x {other}{against_target(other_us / us, target)}"
    return result(name, line, us=us, against=other, against_us=other_us, speedup=other_us / us, target=target)


def _time_ours(
    kernels: Kernels, device: Device, graph: Graph, tensors: Tensors, given: bool = False
) -> float:
    order = expected_order(tensors[1], len(tensors[0])) if given else ()
    call = partial(graph.run, kernels, order=order)
    on_cpu = graph.reduction == "max"  # PyTorch's float64 max is slow on a GPU
    expected = expected_messages(*(t.cpu() if on_cpu else t for t in tensors), graph.reduction)  # type: ignore[call-arg]
    relative_error(call(*tensors), expected.to(device.name).double())
    return time_us(device, call, [tensors])


def _whole_pass(kernels: Kernels, device: Device, graph: Graph, target: float | None = None) -> Result:
    tensors = graph.inputs(device)
    pytorch = time_us(device, graph.run_in_pytorch, [tensors])
    return _row(graph.name, _time_ours(kernels, device, graph, tensors), "PyTorch", pytorch, target)


def _given_order(kernels: Kernels, device: Device, name: str) -> Result:
    """As in CSR, the edges are stored in the order of their targets."""
    graph = replace(GRAPH, pattern="sorted")
    tensors = data, index, rows, sources, weights = graph.inputs(device)
    starts = torch.searchsorted(index, torch.arange(len(data) + 1, device=device.name))
    times = []
    for dtype in (torch.int32, torch.int64):
        matrix = torch.sparse_csr_tensor(
            starts.to(dtype), sources.to(dtype), weights[:, 0], (len(data), len(rows))
        )
        times.append(time_us(device, torch.sparse.mm, [(matrix, rows)], graph=False))
    return _row(name, _time_ours(kernels, device, graph, tensors, given=True), "sparse.mm", min(times), 1.2)


def _bev_pooling(kernels: Kernels, device: Device, name: str, given: bool) -> Result:
    """Lift-Splat at BEVFusion's size. Every point is in the grid, so PyTorch pays for no mask."""
    cameras, depths, pixels, channels, bins = (
        6,
        device.size(118),
        device.size(32 * 88),
        80,
        device.size(360 * 360),
    )
    depth = torch.rand(cameras, depths, pixels, 1, device=device.name)
    features = torch.randn(cameras, 1, pixels, channels, device=device.name)
    side = round(bins**0.5)
    cells = (torch.randn(depth.numel(), 2, device=device.name) * side / 4 + side / 2).floor().long() % side
    index = cells[:, 0] * side + cells[:, 1]
    data = depth.new_zeros(side * side, channels)
    sources = (
        torch.arange(cameras * pixels, device=device.name).view(cameras, 1, pixels).expand(-1, depths, -1)
    )
    tensors = data, index, features.view(-1, channels), sources.flatten().int(), depth.view(-1, 1)

    def in_pytorch(ranks: torch.Tensor) -> torch.Tensor:
        return data.index_add(0, ranks, (depth * features).view(-1, channels))

    us = _time_ours(kernels, device, GRAPH, tensors, given)
    return _row(name, us, "PyTorch", time_us(device, in_pytorch, [[index]]), 10)


def against_pytorch(kernels: Kernels, device: Device) -> Iterator[Result]:
    rows: Sequence[tuple[str, Callable[[str], Result]]] = (
        (GRAPH.name, lambda _: _whole_pass(kernels, device, GRAPH, 3)),
        ("messages, order given", partial(_given_order, kernels, device)),
        ("BEV pooling", partial(_bev_pooling, kernels, device, given=False)),
        ("BEV pooling, order given", partial(_bev_pooling, kernels, device, given=True)),
    )
    for name, measure in rows:
        yield attempt(name, partial(measure, name))
    for graph in _OTHER_GRAPHS:
        yield attempt(graph.name, partial(_whole_pass, kernels, device, graph))
