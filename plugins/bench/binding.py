"""The kernels' C interface, called on PyTorch tensors."""

import ctypes
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

REDUCTIONS = ("overwrite", "add", "mul", "max", "min", "mean")
DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.int64)

_Shape = ctypes.c_int64 * 8


class ProblemStruct(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int32) for name in ("rank", "axis")),
        *((name, _Shape) for name in ("data_shape", "index_shape", "updates_shape")),
        *((name, ctypes.c_int32) for name in ("value_type", "index_type", "reduction")),
        *((name, ctypes.c_int32) for name in ("include_self", "deterministic")),
    )


class Tuning(ctypes.Structure):
    _fields_ = (
        ("longest_run", ctypes.c_int64),
        ("busy_threads", ctypes.c_int64),
        ("serial_length", ctypes.c_int64),
        ("bin_blocks", ctypes.c_int64),
        ("bin_block_updates", ctypes.c_int64),
        ("sort_min_width", ctypes.c_int64),
        ("sort_min_updates", ctypes.c_int64),
        ("adjacent_threads", ctypes.c_int64),
        ("hot_min_length", ctypes.c_int64),
        ("dense_bytes", ctypes.c_int64),
        ("cached_bytes", ctypes.c_int64),
    )


class MessageProblem(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("bins", "width", "rows", "edges", "weight_rows", "heads")),
        *((name, ctypes.c_int32) for name in ("value_type", "index_type", "source_type")),
        *((name, ctypes.c_int32) for name in ("reduction", "include_self")),
    )


class _OrderProblem(ctypes.Structure):
    _fields_ = (("bins", ctypes.c_int64), ("edges", ctypes.c_int64), ("index_type", ctypes.c_int32))


def make_problem(
    data: Sequence[int],
    index: Sequence[int],
    updates: Sequence[int],
    axis: int = 0,
    reduction: str = "add",
    dtype: torch.dtype = torch.float32,
    index_dtype: torch.dtype = torch.int64,
    include_self: bool = True,
    deterministic: bool = False,
) -> ProblemStruct:
    shapes = (_Shape(*shape) for shape in (data, index, updates))
    codes = DTYPES.index(dtype), DTYPES.index(index_dtype), REDUCTIONS.index(reduction)
    return ProblemStruct(len(data), axis, *shapes, *codes, include_self, deterministic)


def make_message_problem(
    data: torch.Tensor,
    index: torch.Tensor,
    rows: torch.Tensor,
    sources: torch.Tensor,
    weights: torch.Tensor,
    reduction: str = "add",
    include_self: bool = True,
) -> MessageProblem:
    types = (DTYPES.index(tensor.dtype) for tensor in (data, index, sources))
    sizes = *data.shape, len(rows), len(index), *weights.shape
    return MessageProblem(*sizes, *types, REDUCTIONS.index(reduction), include_self)


def _buffers(
    tensors: Sequence[torch.Tensor | None], workspace: torch.Tensor
) -> ctypes.Array[ctypes.c_size_t]:
    """Every struct of buffers is pointers to tensors, then the workspace and its size."""
    words = [0 if tensor is None else tensor.data_ptr() for tensor in (*tensors, workspace)]
    return (ctypes.c_size_t * (len(words) + 1))(*words, workspace.numel())


def _stream(tensor: torch.Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(torch.cuda.current_stream().cuda_stream if tensor.is_cuda else None)


def _check(status: int) -> None:
    if status:
        raise RuntimeError(f"the launch returned status {status}")


class Kernels:
    def __init__(self, library: Path) -> None:
        self._library = ctypes.CDLL(str(library))
        for name in ("probe_workspace_size", "probe_order_workspace", "probe_message_workspace"):
            getattr(self._library, name).restype = ctypes.c_size_t
        self.last_kernel = ""

    def default_tuning(self, **changes: int) -> Tuning:
        tuning = Tuning()
        self._library.probe_default_tuning(ctypes.byref(tuning))
        for name, value in changes.items():
            setattr(tuning, name, value)
        return tuning

    def workspace_size(self, problem: ProblemStruct, tuning: Tuning | None = None) -> int:
        return self._library.probe_workspace_size(ctypes.byref(problem), tuning and ctypes.byref(tuning))

    def launch(
        self,
        problem: ProblemStruct,
        tensors: Sequence[torch.Tensor | None],
        workspace: torch.Tensor,
        tuning: Tuning | None = None,
    ) -> None:
        """`tensors` are data, index, updates, output and the count of bad indices."""
        self._launch(self._library.probe_launch, problem, tensors, workspace, tuning)

    def _launch(
        self,
        function: Callable[..., int],
        problem: ctypes.Structure,
        tensors: Sequence[torch.Tensor | None],
        workspace: torch.Tensor,
        tuning: Tuning | None,
    ) -> None:
        kernel = ctypes.c_char_p()
        status = function(
            ctypes.byref(problem),
            tuning and ctypes.byref(tuning),
            _buffers(tensors, workspace),
            _stream(workspace),
            ctypes.byref(kernel),
        )
        _check(status)
        self.last_kernel = (kernel.value or b"").decode()

    def scatter(
        self,
        data: torch.Tensor,
        index: torch.Tensor,
        updates: torch.Tensor,
        reduction: str = "add",
        *,
        axis: int = 0,
        include_self: bool = True,
        deterministic: bool = False,
        bad_count: torch.Tensor | None = None,
        tuning: Tuning | None = None,
        output: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Out of place, with the output and the workspace from PyTorch's allocator."""
        shapes = data.shape, index.shape, updates.shape
        problem = make_problem(*shapes, axis, reduction, data.dtype, index.dtype, include_self, deterministic)
        workspace = torch.empty(self.workspace_size(problem, tuning), dtype=torch.uint8, device=data.device)
        output = torch.empty_like(data) if output is None else output
        self.launch(problem, (data, index, updates, output, bad_count), workspace, tuning)
        return output

    def order(self, index: torch.Tensor, bins: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The sorted bins, and where each stood."""
        problem = _OrderProblem(bins, len(index), DTYPES.index(index.dtype))
        workspace = index.new_empty(
            self._library.probe_order_workspace(ctypes.byref(problem)), dtype=torch.uint8
        )
        sorted_index, order = (torch.empty_like(index, dtype=torch.int32) for _ in range(2))
        buffers = _buffers((index, sorted_index, order), workspace)
        _check(self._library.probe_order(ctypes.byref(problem), buffers, _stream(index)))
        return sorted_index, order

    def pass_messages(
        self,
        data: torch.Tensor,
        sorted_index: torch.Tensor,
        order: torch.Tensor,
        rows: torch.Tensor,
        sources: torch.Tensor,
        weights: torch.Tensor,
        reduction: str = "add",
        *,
        include_self: bool = True,
        tuning: Tuning | None = None,
        output: torch.Tensor | None = None,
    ) -> torch.Tensor:
        problem = make_message_problem(data, sorted_index, rows, sources, weights, reduction, include_self)
        size = self._library.probe_message_workspace(ctypes.byref(problem), tuning and ctypes.byref(tuning))
        output = torch.empty_like(data) if output is None else output
        tensors = data, sorted_index, order, rows, sources, weights, output
        self._launch(
            self._library.probe_messages, problem, tensors, data.new_empty(size, dtype=torch.uint8), tuning
        )
        return output

    def baseline(
        self, data: torch.Tensor, index: torch.Tensor, updates: torch.Tensor, reduction: str
    ) -> torch.Tensor:
        """One atomic for each element: float32, on axis 0, with a valid int64 index of the updates' shape."""
        problem = make_problem(data.shape, index.shape, updates.shape, 0, reduction)
        output = torch.empty_like(data)
        pointers = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (data, index, updates, output))
        _check(self._library.probe_baseline(ctypes.byref(problem), *pointers, _stream(data)))
        return output
