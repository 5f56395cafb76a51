"""`searchsorted`, `bucketize` and `repeat_interleave`, as one binary search."""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from trtscatter.pytorch.assertions import assume


def searchsorted(
    sorted_sequence: Any,
    input: Any = None,
    *,
    self: Any = None,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Any = None,
    out: Any = None,
) -> Any:
    """Stand in for `torch.searchsorted`, which names the values `self` when they are a single number."""
    values = self if input is None else input
    dtype = torch.result_type(sorted_sequence, values)
    values = (
        values.to(dtype) if torch.is_tensor(values) else sorted_sequence.new_full([], values, dtype=dtype)
    )
    ascending = sorted_sequence if sorter is None else sorted_sequence.gather(-1, sorter)
    found = torch.ops.aten.searchsorted.Tensor(
        ascending.detach().to(dtype), values.detach(), right=right or side == "right"
    )
    found = found.int() if out_int32 else found
    return found if out is None else out.resize_(found.shape).copy_(found)


@torch.library.custom_op("trtscatter::search_ascending", mutates_args=())
def _search_ascending(ascending: torch.Tensor, values: torch.Tensor, right: bool) -> torch.Tensor:
    return torch.searchsorted(ascending.contiguous(), values.contiguous(), right=right)


@_search_ascending.register_fake
def _positions(ascending: Any, values: Any, right: bool) -> Any:
    return values.new_empty(values.shape, dtype=torch.int64)


def search_ascending(ascending: Any, values: Any, *, right: bool = False) -> Any:
    """`searchsorted` in half the layers, for int32 or int64 that are proved or checked to ascend."""
    return torch.ops.trtscatter.search_ascending(ascending, values, right)


def offsets_passed(offsets: Any, length: Any) -> Any:
    """For each of `length` positions, how many of the ascending `offsets` (..., any) are at or before it."""
    positions = torch.arange(length, dtype=offsets.dtype, device=offsets.device)
    # TensorRT does not see through an Expand that changes nothing, and every later size would carry it.
    positions = positions.expand(*offsets.shape[:-1], length) if offsets.dim() > 1 else positions
    return search_ascending(offsets, positions, right=True)


def assume_valid_offsets(offsets: Any, length: Any) -> None:
    """Have the engine check that the offsets (..., any) of segments ascend and lie in [0, `length`]."""
    before = torch.cat([offsets.new_zeros(*offsets.shape[:-1], 1), offsets], -1)
    after = torch.cat([offsets, offsets.new_full([*offsets.shape[:-1], 1], length)], -1)
    assume(before <= after, "the offsets of the segments ascend and lie inside the data")


def _bucketize(input: Any = None, boundaries: Any = None, **options: Any) -> Any:
    return searchsorted(boundaries, input, **options)


def _repeat_interleave(*args: Any, **kwargs: Any) -> Any:
    """Repeat by a binary search of the summed counts. The exporter compares each place with each count."""
    given = {**dict(zip(("input", "repeats", "dim"), args, strict=False)), **kwargs}
    has_data = "input" in given and "repeats" in given
    counts: Any = given.get("repeats", given.get("input"))
    if not torch.is_tensor(counts) or statically_known_true(counts.numel() == 1):
        return torch.repeat_interleave(*args, **kwargs)
    length, ends = given.get("output_size"), counts.cumsum(0)
    assume(counts >= 0, "no count of repeat_interleave is negative")
    if length is not None:
        assume(counts.sum() == length, "the counts of repeat_interleave add up to its output_size")
    else:
        length = counts.sum().item()
    # The clamp keeps the gather inside the data if a check fails.
    index = offsets_passed(ends, length).clamp(max=counts.shape[0] - 1)
    if not has_data:
        return index.to(counts.dtype)
    data, dim = given["input"], given.get("dim")
    return data.flatten().index_select(0, index) if dim is None else data.index_select(dim, index)


TABLE: dict[Any, Any] = {
    torch.searchsorted: searchsorted,
    torch.bucketize: _bucketize,
    torch.repeat_interleave: _repeat_interleave,
    torch.Tensor.repeat_interleave: _repeat_interleave,
}
