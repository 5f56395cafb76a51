"""Scalars, empty tensors and other rare arguments of operators that the exporter otherwise gets right."""

from functools import partial
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode, has_proxy_slot
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true

from trtscatter.pytorch.assertions import assume
from trtscatter.pytorch.substitutes.spellings import in_every_spelling
from trtscatter.pytorch.values.views import gathered_views


def _gather(input: Any, dim: int, index: Any, **_: Any) -> Any:
    """PyTorch takes an empty index of any rank and type."""
    return input.new_zeros(index.shape) if statically_known_true(index.numel() == 0) else NotImplemented


def _nonzero(input: Any, *, as_tuple: bool = False) -> Any:
    if input.dim():
        return NotImplemented
    found = input[None].nonzero()
    return (found[:, 0],) if as_tuple else found[:, :0]


def _arg_extreme(input: Any, *_: Any, **__: Any) -> Any:
    return NotImplemented if input.dim() else input.new_zeros([], dtype=torch.int64)


def _extreme(input: Any, dim: Any = (), keepdim: bool = False, *, by: Any) -> Any:
    """Name every axis where the call names none, which the exporter cannot translate."""
    if dim not in (None, (), []):
        return NotImplemented
    return by(input, list(range(input.dim())), keepdim) if input.dim() else input.clone()


def _topk(input: Any, *_: Any, **__: Any) -> Any:
    return NotImplemented if input.dim() else torch.return_types.topk((input.clone(), _arg_extreme(input)))


def _flip(input: Any, *axes: Any, dims: Any = None) -> Any:
    has_no_axes = (axes[0] if axes else dims) in ((), [])
    return input.clone() if has_no_axes or statically_known_true(input.numel() == 0) else NotImplemented


def _roll(input: Any, shifts: Any, dims: Any = ()) -> Any:
    """Gather where a length depends on values: the exporter's two slices would have sizes with no bound."""
    if not free_unbacked_symbols(input.shape):
        return NotImplemented
    shifts, axes = ([x] if isinstance(x, int | torch.SymInt) else list(x or ()) for x in (shifts, dims))
    if not axes:
        return _roll(input.flatten(), shifts, 0).view(input.shape)
    for shift, axis in zip(shifts, axes, strict=True):
        places = torch.arange(input.shape[axis], device=input.device)
        input = input.index_select(axis, (places - shift) % places.new_full([], places.shape[0]).clamp(min=1))
    return input


def _accumulated(input: Any, dim: int, *, dtype: Any = None, by: Any) -> Any:
    """Scan halves in float32 and round each result, as PyTorch does. The exporter would return float32."""
    if (dtype := dtype or input.dtype) not in (torch.float16, torch.bfloat16):
        return NotImplemented
    return by(input.to(dtype).float(), dim).to(dtype)


def _narrow(input: Any, dim: int, start: Any, length: Any) -> Any:
    """Gather where the start is a tensor, so that the result's size does not depend on its value."""
    if not torch.is_tensor(start) or torch.is_tensor(length):
        return NotImplemented
    first = torch.where(start < 0, start + input.shape[dim], start).long()
    assume((first >= 0) & (first + length <= input.shape[dim]), "narrow stays inside its axis", "index")
    return gathered_views(input, dim, [first + torch.arange(length, device=input.device)])[0]


def _as_strided(input: Any, size: Any, stride: Any, storage_offset: Any = None) -> Any:
    """Start from a tensor whose elements are in the order of the storage, as the exporter assumes."""
    whole, mode = input._base, get_proxy_mode()
    # A base that was made inside an operator, as by `linear`, is not in the graph.
    if whole is None or mode is None or not has_proxy_slot(whole, mode.tracer) or whole.dtype != input.dtype:
        whole = input
    elif storage_offset is None:
        storage_offset = input.storage_offset()
    return whole.permute(whole.dim_order()).as_strided(size, stride, storage_offset)


def _as_strided_scatter(input: Any, src: Any, size: Any, stride: Any, storage_offset: Any = None) -> Any:
    """Scatter into the flat input. One that is not contiguous is left to the exporter to refuse."""
    if not input.is_contiguous() or input.storage_offset():
        return NotImplemented
    places = input.new_full([], storage_offset or 0, dtype=torch.int64)
    for length, step in zip(size, stride, strict=True):
        places = places[..., None] + torch.arange(length, device=input.device) * step
    return input.flatten().index_copy(0, places.flatten(), src.flatten()).view(input.shape)


def _fill_diagonal(input: Any, fill_value: Any, wrap: bool = False) -> Any:
    """Write through `diagonal`, where PyTorch writes through `as_strided`."""
    if input.dim() != 2 or wrap:
        return NotImplemented
    if free_unbacked_symbols(input.shape):  # PyTorch would assert that a diagonal's selection has rows.
        rows, columns = (torch.arange(size, device=input.device) for size in input.shape)
        return input.masked_fill_(rows[:, None] == columns, fill_value)
    input.diagonal().fill_(fill_value)
    return input


TABLE = in_every_spelling(
    {
        "amax": partial(_extreme, by=torch.amax),
        "amin": partial(_extreme, by=torch.amin),
        "argmax": _arg_extreme,
        "argmin": _arg_extreme,
        "argwhere": _nonzero,
        "as_strided": _as_strided,
        "as_strided_scatter": _as_strided_scatter,
        "cumprod": partial(_accumulated, by=torch.cumprod),
        "cumsum": partial(_accumulated, by=torch.cumsum),
        "fill_diagonal_": _fill_diagonal,
        "flip": _flip,
        "gather": _gather,
        "narrow": _narrow,
        "nonzero": _nonzero,
        "roll": _roll,
        "topk": _topk,
    }
)
