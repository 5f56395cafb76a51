"""Our Scan as an operator that a substitute can call, and `cummax` and `cummin`, which are two scans."""

from functools import partial
from typing import Any

import torch

from trtscatter.pytorch.substitutes.spellings import in_every_spelling


@torch.library.custom_op("trtscatter::running", mutates_args=())
def _running(terms: torch.Tensor, dim: int, reduction: str) -> torch.Tensor:
    if reduction == "add":
        return terms.cumsum(dim, dtype=terms.dtype).contiguous()
    return (terms.cummax if reduction == "max" else terms.cummin)(dim).values.contiguous()


@_running.register_fake
def _result(terms: Any, *_: Any) -> Any:
    return terms.new_empty(terms.shape)


def running(terms: Any, dim: int, reduction: str) -> Any:
    """Return the running "add", "max" or "min" of `terms` in their own type, with no gradient.

    PyTorch's own `cummax` tests the size of its input, which may depend on the data, and its `cumsum` becomes
    a layer that is serial along a row.
    """
    return torch.ops.trtscatter.running(terms.detach(), dim % terms.dim(), reduction)


def widened(x: Any) -> Any:
    """Cast bool and small integers to int32, since TensorRT computes in none of them."""
    return x.int() if x.dtype in (torch.bool, torch.uint8, torch.int8, torch.int16) else x


def _running_extreme(input: Any, dim: int, *, reduction: str) -> Any:
    """Stand in for `cummax` or `cummin`. The last of equal values wins, and so does the last NaN."""
    result = getattr(torch.return_types, f"cum{reduction}")
    if not input.dim():
        return result((input.clone(), input.new_zeros([], dtype=torch.int64)))
    terms, dim = widened(input), dim % input.dim()
    values = running(terms, dim, reduction)
    is_record = (terms == values) | terms.isnan() if terms.is_floating_point() else terms == values
    places = torch.arange(terms.shape[dim], dtype=torch.int32, device=terms.device)
    places = places.view([terms.shape[dim], *[1] * (terms.dim() - 1 - dim)])
    indices = running(torch.where(is_record, places, 0), dim, "max").long()
    return result((terms.gather(dim, indices) if terms.requires_grad else values.to(input.dtype), indices))


TABLE = in_every_spelling({f"cum{end}": partial(_running_extreme, reduction=end) for end in ("max", "min")})
