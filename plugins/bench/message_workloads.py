"""The message passes that are timed, each with the PyTorch code that a user would write for it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from .binding import Kernels, Tuning
from .device import Device
from .reference import TORCH_REDUCTIONS
from .workloads import ROWS, M, draw_index

Tensors = tuple[torch.Tensor, ...]
Pass = Callable[..., torch.Tensor]  # takes what Graph.inputs gives


@dataclass(frozen=True)
class Graph:
    name: str
    edges: int
    width: int
    nodes: int
    target: float | None = None  # speed-up over eager PyTorch
    peer_target: float = 1  # speed-up over the fastest peer
    heads: int = 1
    pattern: str = "uniform"
    reduction: str = "add"
    dtype: str = "float32"
    order_given: bool = False  # the index is constant, so nobody pays for sorting it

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

    def messages(self, rows: torch.Tensor, sources: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        gathered = rows.index_select(0, sources).unflatten(1, (self.heads, -1))
        return (gathered * weights[..., None]).flatten(1)

    def run_in_pytorch(self, data: torch.Tensor, index: torch.Tensor, *edges: torch.Tensor) -> torch.Tensor:
        if self.reduction == "add":
            return data.index_add(0, index, self.messages(*edges))
        return data.index_reduce(0, index, self.messages(*edges), TORCH_REDUCTIONS[self.reduction])

    def expected(self, tensors: Tensors) -> torch.Tensor:
        data, index, rows, sources, weights = tensors
        return self.run_in_pytorch(data.double(), index, rows.double(), sources, weights.double())

    def as_sparse_product(self, tensors: Tensors, dtype: torch.dtype) -> Pass | None:
        """The pass as a CSR matrix with indices of `dtype` times the rows, which PyTorch gives to cuSPARSE.

        What a constant index allows is done here, untimed. The data is zeros, so the product need not add it.
        """
        if self.heads > 1 or self.reduction != "add":
            return None
        data, index, rows, sources, weights = tensors
        bins = torch.arange(len(data) + 1, dtype=dtype, device=data.device)

        def arrange() -> Tensors:
            sorted_index, order = index.to(dtype).sort(stable=True)
            starts = torch.searchsorted(sorted_index, bins, out_int32=dtype == torch.int32)
            return starts, sources[order].to(dtype), order

        arranged = arrange() if self.order_given else ()

        def product(*_: torch.Tensor) -> torch.Tensor:
            starts, columns, order = arranged or arrange()
            values = weights[:, 0] if self.pattern == "sorted" else weights[:, 0][order]
            shape = len(data), len(rows)
            matrix = torch.sparse_csr_tensor(starts, columns, values, shape, check_invariants=False)
            return torch.sparse.mm(matrix, rows)

        return product


@dataclass(frozen=True)
class BevPooling(Graph):
    """Lift-Splat: each pixel's features go to one cell of the grid for each depth, scaled by its weight."""

    cameras: int = 6
    depths: int = 118

    def inputs(self, device: Device) -> Tensors:
        """Every point is in the grid, so PyTorch pays for no mask."""
        pixels = max(1, device.size(self.edges) // self.cameras // self.depths)
        side = round(device.size(self.nodes) ** 0.5)
        features = torch.randn(self.cameras * pixels, self.width, device=device.name)
        sources = torch.arange(len(features), dtype=torch.int32, device=device.name)
        sources = sources.view(self.cameras, 1, pixels).expand(-1, self.depths, -1).flatten()
        cells = (torch.randn(len(sources), 2, device=device.name) * side / 4 + side / 2).floor().long() % side
        index, depth = cells[:, 0] * side + cells[:, 1], torch.rand(len(sources), 1, device=device.name)
        return features.new_zeros(side * side, self.width), index, features, sources, depth

    def messages(self, rows: torch.Tensor, sources: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        """An outer product, which needs no gather."""
        depth = weights.view(self.cameras, self.depths, -1, 1)
        return (depth * rows.view(self.cameras, 1, -1, self.width)).view(-1, self.width)


GRAPH = Graph("messages: 4M edges of 128", 4 * M, 128, ROWS)
_BEV = BevPooling("BEV pooling", 6 * 118 * 32 * 88, 80, 360 * 360, 10, 2)  # BEVFusion's size

GRAPHS = (
    replace(GRAPH, target=3, peer_target=2),
    replace(GRAPH, name="messages, order given", peer_target=2, pattern="sorted", order_given=True),
    _BEV,
    replace(_BEV, name="BEV pooling, order given", order_given=True),
    replace(GRAPH, name="messages, hot", pattern="hot"),
    replace(GRAPH, name="messages, max", reduction="max"),
    replace(GRAPH, name="messages, 8 heads", heads=8),
    replace(GRAPH, name="messages, float16", dtype="float16"),
    replace(GRAPH, name="messages of 16", width=16),
    Graph("messages: 10,000 edges of 64", 10_000, 64, 2700),
)
