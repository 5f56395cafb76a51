"""Times whole message passes, and what a user would run in their place, on the same tensors."""

from collections.abc import Iterator
from functools import partial

import torch

from .benchmark import PEER_ERROR, against_target, copy_row, relative_error
from .binding import Kernels
from .device import Device
from .message_workloads import GRAPHS, Graph, Pass, Tensors
from .reference import expected_order
from .results import Result, attempt, result
from .timing import copy_bandwidth, time_us


def _inputs(device: Device, graph: Graph) -> Tensors:
    """The same each time, so that a row's peers get the tensors that it was timed on."""
    torch.manual_seed(0)
    return graph.inputs(device)


def _against_eager(kernels: Kernels, device: Device, graph: Graph, bandwidth: float) -> Result:
    tensors = _inputs(device, graph)
    order = expected_order(tensors[1], len(tensors[0])) if graph.order_given else ()
    ours = partial(graph.run, kernels, order=order)
    expected = graph.expected(tensors)
    error = relative_error(ours(*tensors), expected)
    relative_error(graph.run_in_pytorch(*tensors), expected, PEER_ERROR)
    us, eager = (time_us(device, call, [tensors]) for call in (ours, graph.run_in_pytorch))
    floor = (tensors[0].nbytes + sum(tensor.nbytes for tensor in tensors)) / bandwidth
    line = f"{us:8.1f} us {floor / us:4.0%} of floor {eager / us:7.2f}x eager PyTorch"
    line += against_target(eager / us, graph.target)
    figures = {"us": us, "eager_us": eager, "speedup": eager / us, "floor_us": floor}
    return result(graph.name, line, relative_error=error, target=graph.target, **figures)


def _against_peers(device: Device, graph: Graph, name: str, row: Result) -> Result:
    tensors = _inputs(device, graph)
    expected = graph.expected(tensors)
    peers: dict[str, Pass | None] = {
        "cuSPARSE, int32": graph.as_sparse_product(tensors, torch.int32),
        "cuSPARSE, int64": graph.as_sparse_product(tensors, torch.int64),
        "torch.compile": device.compile(graph.run_in_pytorch),
    }
    times, errors = {"eager": row["eager_us"]}, {}
    for peer, call in peers.items():
        if call is None:
            continue
        try:
            relative_error(call(*tensors), expected, PEER_ERROR)
            # PyTorch does not promise that its sparse calls can be captured.
            times[peer] = time_us(device, call, [tensors], graph=peer == "torch.compile")
        except Exception as error:  # no Triton, no C compiler, a type that the peer lacks, a wrong result
            errors[peer] = f"{type(error).__name__}: {error}"[:500]
    best = min(times, key=times.__getitem__)
    speedup = times[best] / row["us"]
    line = f"{row['us']:8.1f} us {speedup:7.2f}x {best}"
    # The peer that did not run may be the fastest.
    line += (
        f"  no verdict without {'; '.join(errors)}" if errors else against_target(speedup, graph.peer_target)
    )
    figures = {"us": row["us"], "peers_us": times, "speedup": speedup, "target": graph.peer_target}
    return result(name, line, "skipped" if errors else "passed", errors=errors, **figures)


def against_pytorch(kernels: Kernels, device: Device) -> Iterator[Result]:
    bandwidth = copy_bandwidth(device)
    yield copy_row(bandwidth)
    rows = []
    for graph in GRAPHS:
        rows.append(attempt(graph.name, partial(_against_eager, kernels, device, graph, bandwidth)))
        yield rows[-1]
    # Last, so that a compiler that hangs or crashes costs none of the rows above.
    for graph, row in zip(GRAPHS, rows, strict=True):
        if row["status"] == "passed":
            name = f"{graph.name}, best peer"
            yield attempt(name, partial(_against_peers, device, graph, name, row))
