"""The kernels against PyTorch."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

import torch

from .binding import REDUCTIONS, Kernels
from .cases import KERNELS, Case, listed_cases, random_cases
from .device import Device, Host
from .message_cases import MESSAGE_KERNELS, MessageCase, listed_message_cases, random_message_cases
from .reference import expected_messages, expected_order, expected_scatter
from .results import Result, result

AnyCase = TypeVar("AnyCase", Case, MessageCase)


def _assert_equal(actual: torch.Tensor, expected: torch.Tensor, what: object) -> None:
    torch.testing.assert_close(
        actual, expected, rtol=0, atol=0, equal_nan=True, msg=lambda text: f"{what}: {text}"
    )


def _on_device(device: Device, tensor: torch.Tensor, unaligned: bool = False) -> torch.Tensor:
    memory = torch.empty(tensor.numel() + unaligned, dtype=tensor.dtype, device=device.name)
    return memory[int(unaligned) :].view(tensor.shape).copy_(tensor)


def _run_cases(
    kernels: Kernels, device: Device, cases: Iterable[Case], spoil_workspace: bool = True
) -> dict[str, int]:
    ran: Counter[str] = Counter()
    for case in cases:
        tensors = case.tensors()
        data, index, updates = (_on_device(device, tensor, case.unaligned) for tensor in tensors)
        output = (
            data if case.in_place else _on_device(device, torch.full_like(tensors[0], 77), case.unaligned)
        )
        bad_count = _on_device(device, torch.tensor([77], dtype=torch.int32))
        problem, tuning = case.problem(), case.geometry.tuning
        size = kernels.workspace_size(problem, tuning)
        workspace = torch.empty(size + case.unaligned, dtype=torch.uint8, device=device.name)[
            int(case.unaligned) :
        ]
        if spoil_workspace:
            workspace.fill_(0x7B)
        kernels.launch(problem, (data, index, updates, output, bad_count), workspace, tuning)
        expected, bad = expected_scatter(*tensors, case.reduction, case.geometry.axis, case.include_self)
        _assert_equal(output.cpu(), expected, case)
        assert bad_count.item() == bad, f"{case}: {bad_count.item()} bad indices counted, not {bad}"
        ran[kernels.last_kernel] += 1
    assert set(ran) == KERNELS, f"no case ran {KERNELS - set(ran)}"
    return dict(ran)


def _run_message_cases(kernels: Kernels, device: Device, cases: Iterable[MessageCase]) -> dict[str, int]:
    ran: Counter[str] = Counter()
    for case in cases:
        tensors = case.tensors()
        data, index, *edges = (_on_device(device, tensor, case.unaligned) for tensor in tensors)
        order = kernels.order(index, len(data))
        for actual, expected in zip(order, expected_order(tensors[1], len(data)), strict=True):
            _assert_equal(actual.cpu(), expected, case)
        output = kernels.pass_messages(
            data,
            *order,
            *edges,
            case.reduction,
            include_self=case.include_self,
            tuning=case.graph.tuning,
            output=data if case.in_place else torch.full_like(data, 77),
        )
        _assert_equal(output.cpu(), expected_messages(*tensors, case.reduction, case.include_self), case)
        ran[kernels.last_kernel] += 1
    assert set(ran) == MESSAGE_KERNELS, f"no case ran {MESSAGE_KERNELS - set(ran)}"
    return dict(ran)


def _thinned(cases: Iterable[AnyCase], device: Device, count: int = 600) -> Iterable[AnyCase]:
    """The host tests run them all."""
    return itertools.islice(cases, 0, count, 11) if isinstance(device, Host) else cases


def small_cases(kernels: Kernels, device: Device) -> Iterator[Result]:
    """Every reduction and type, with NaN, negative and bad indices, unaligned pointers and in place."""
    cases = itertools.chain(*map(listed_cases, range(3)), random_cases(1500))
    yield result("small cases, by kernel", _run_cases(kernels, device, _thinned(cases, device)))
    passes = itertools.chain(*map(listed_message_cases, range(3)), random_message_cases(500))
    yield result(
        "message passes, by kernel", _run_message_cases(kernels, device, _thinned(passes, device, 150))
    )


def watched_cases(kernels: Kernels, device: Device) -> Iterator[Result]:
    """What compute-sanitizer watches. The workspace stays unwritten, for initcheck."""
    ran = _run_cases(kernels, device, _thinned(listed_cases(), device), spoil_workspace=False)
    yield result("watched cases, by kernel", ran)
    ran = _run_message_cases(kernels, device, _thinned(listed_message_cases(), device))
    yield result("watched message passes, by kernel", ran)


# (bins, length, width, updates sent to 3 hot bins): many blocks contend, under the default thresholds.
_FULL_SIZE = (
    (20, 1 << 21, 1, 0),
    (3000, 1 << 21, 1, 0),
    (50_000, 1 << 20, 1, 0),
    (50_000, 1 << 18, 16, 4000),
    (100, 1 << 16, 70, 0),
    (50_000, 1 << 20, 64, 900_000),
    (50_000, 1 << 20, 3, 500_000),
    (4_000_000, 5000, 4, 2000),
)


def _inputs(device: Device, *sizes: int) -> tuple[torch.Tensor, ...]:
    bins, length, width, hot = map(device.size, sizes)
    index = torch.randint(-bins, bins, (length, 1), device=device.name)
    index[torch.randperm(length, device=device.name)[:hot]] %= 3
    return torch.randn(bins, width, device=device.name), index, torch.randn(length, width, device=device.name)


def _expected_rows(
    data: torch.Tensor, index: torch.Tensor, updates: torch.Tensor, reduction: str
) -> torch.Tensor:
    """Mostly from the CPU: on a GPU, PyTorch's overwrite has no order and its max crawls on hot bins."""
    if reduction == "overwrite":
        positions = torch.arange(len(index))[:, None]
        last = expected_scatter(torch.full((len(data), 1), -1), index.cpu(), positions, reduction)[0].to(
            data.device
        )
        return torch.where(last < 0, data, updates[last[:, 0]])
    if reduction in ("add", "mean"):
        return expected_scatter(data, index, updates, reduction)[0]
    return expected_scatter(data.cpu(), index.cpu(), updates.cpu(), reduction)[0].to(data.device)


def graph_replays(kernels: Kernels, device: Device) -> Iterator[Result]:
    """A captured launch, replayed twice on inputs other than those it was captured with."""
    ran: Counter[str] = Counter()
    for sizes, reduction in itertools.product(_FULL_SIZE, REDUCTIONS):
        data, index, updates = _inputs(device, *sizes)
        index[::1000] = len(data)
        if reduction in ("add", "mean"):
            data, updates = data.round(), updates.round()
        elif reduction == "mul":
            updates = torch.where(updates < 0, -1.0, 1.0)
        expected = _expected_rows(data, index, updates, reduction)
        for deterministic in (False, True):
            captured = [torch.zeros_like(tensor) for tensor in (data, index, updates)]
            bad_count = torch.ones(1, dtype=torch.int32, device=device.name)
            output = torch.empty_like(data)
            options = {"deterministic": deterministic, "bad_count": bad_count, "output": output}
            replay = device.capture(partial(kernels.scatter, *captured, reduction, **options))
            for target, source in zip(captured, (data, index, updates), strict=True):
                target.copy_(source)
            replay()
            replay()
            _assert_equal(output, expected, (sizes, reduction, deterministic))
            assert bad_count.item() == len(index[::1000]), f"{sizes}: {bad_count.item()} bad indices counted"
            ran[kernels.last_kernel] += 1
    yield result("graph replays, by kernel", dict(ran))


def message_replays(kernels: Kernels, device: Device) -> Iterator[Result]:
    """The same for an order with its message pass, whose bits must not depend on where the tensors lie."""
    ran: Counter[str] = Counter()

    def run(
        reduction: str, output: torch.Tensor, data: torch.Tensor, index: torch.Tensor, *edges: Any
    ) -> None:
        kernels.pass_messages(data, *kernels.order(index, len(data)), *edges, reduction, output=output)

    for sizes, reduction in itertools.product(
        (*_FULL_SIZE, (200_000, 1 << 20, 128, 0)), ("add", "mean", "max")
    ):
        data, index, _ = _inputs(device, *sizes)
        rows = torch.randn_like(data)
        sources = torch.randint_like(index[:, 0], -len(rows), len(rows) + 1)
        tensors = data, index[:, 0], rows, sources, torch.rand(len(index), 1, device=device.name)
        captured, output = [torch.zeros_like(tensor) for tensor in tensors], torch.empty_like(data)
        replay = device.capture(partial(run, reduction, output, *captured))
        for target, source in zip(captured, tensors, strict=True):
            target.copy_(source)
        replay()
        on_cpu = reduction == "max"
        expected = expected_messages(*(tensor.cpu() if on_cpu else tensor for tensor in tensors), reduction)
        torch.testing.assert_close(output.cpu(), expected.cpu(), rtol=1e-4, atol=1e-3)
        again = torch.empty_like(data)
        run(reduction, again, *(_on_device(device, tensor, unaligned=True) for tensor in tensors))
        _assert_equal(again.view(torch.int32), output.view(torch.int32), (sizes, reduction))
        ran[kernels.last_kernel] += 1
    yield result("message replays, by kernel", dict(ran))


def equal_bits(kernels: Kernels, device: Device) -> Iterator[Result]:
    """Sums that round give the same bits in every run, wherever the tensors lie."""
    ran: Counter[str] = Counter()
    for sizes, reduction in itertools.product((*_FULL_SIZE, (5, 32, 4096, 0)), ("add", "mean")):
        tensors = _inputs(device, *sizes)
        first = kernels.scatter(*tensors, reduction, deterministic=True)
        torch.testing.assert_close(first, expected_scatter(*tensors, reduction)[0], rtol=1e-4, atol=1e-3)
        for unaligned in (False, True) * 3:
            moved = [_on_device(device, tensor, unaligned) for tensor in tensors]
            again = kernels.scatter(*moved, reduction, deterministic=True)
            _assert_equal(again.view(torch.int32), first.view(torch.int32), (sizes, reduction))
            ran[kernels.last_kernel] += 1
    yield result("equal bits, by kernel", dict(ran))


_HUGE_BYTES = 64 << 30


def huge_tensors(kernels: Kernels, device: Device) -> Iterator[Result]:
    """More than 2^31 elements: of the data, of rows of updates, and along the axis."""
    if device.free_bytes() < _HUGE_BYTES:
        yield result("huge tensors", f"needs {_HUGE_BYTES >> 30} GiB of free GPU memory", "skipped")
        return
    ran: Counter[str] = Counter()
    size, many, few = map(device.size, ((1 << 31) + (1 << 20), 1 << 20, 4096))

    def compare(expected: torch.Tensor, *arguments: Any, **options: Any) -> None:
        assert torch.equal(kernels.scatter(*arguments, **options), expected), (
            f"{kernels.last_kernel}, {options}"
        )
        ran[kernels.last_kernel] += 1
        torch.cuda.empty_cache()

    def small_integers(*shape: int) -> torch.Tensor:
        return torch.randint(-3, 4, shape, dtype=torch.float16, device=device.name)

    for width in (1, 128):
        data, updates = small_integers(max(few, size // width), width), small_integers(few, width)
        index = len(data) - 1 - torch.randperm(few, device=device.name)[:, None] * (len(data) // few)
        compare(data.index_copy(0, index[:, 0], updates), data, index, updates, "overwrite")
        summed = data.index_add(0, index[:, 0], updates)
        for deterministic in (False, True):
            compare(summed, data, index, updates, deterministic=deterministic)
        if width > 1:
            rows = torch.cat([data[few:], updates])
            sources = torch.arange(len(rows) - few, len(rows), device=device.name)
            order = kernels.order(index[:, 0], len(data))
            passed = kernels.pass_messages(data, *order, rows, sources, data.new_ones(1, 1))
            assert torch.equal(passed, summed), "a message pass"
            del rows, passed
    del data, summed

    for bins, width in ((20, 1), (many, 1), (many, 8), (many, 128)):
        data, updates = small_integers(bins, width), small_integers(size // width, width)
        index = torch.randint(bins, (len(updates), 1), dtype=torch.int32, device=device.name)
        # In slices, so that PyTorch's side needs no large offsets; spread out, so that it need not contend.
        spread = many // bins
        total = torch.zeros(bins * spread, width, device=device.name)
        for rows, values in zip(index.split(1 << 22), updates.split(1 << 22), strict=True):
            copy = torch.arange(len(rows), device=device.name) % spread
            total.index_add_(0, rows[:, 0] * spread + copy, values.float())
        summed = (data + total.view(bins, spread, width).sum(1)).half()
        compare(summed, data, index, updates)
        if width == 1:
            compare(summed, data, index, updates, deterministic=True)
            index[-bins:, 0] = torch.arange(bins, device=device.name)
            compare(updates[-bins:], data, index, updates, "overwrite")
            bad_count = torch.zeros(1, dtype=torch.int32, device=device.name)
            compare(data, data, index.fill_(bins), updates, bad_count=bad_count)
            assert bad_count.item() == min(size, (1 << 31) - 1), f"{bad_count.item()} bad indices counted"
        del index, updates
    yield result("huge tensors, by kernel", dict(ran))
