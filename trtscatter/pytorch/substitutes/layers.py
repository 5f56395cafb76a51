"""Layers for which PyTorch's exporter writes invalid or too lenient ONNX, or none."""

import math
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx.experimental.symbolic_shapes import guard_or_false

# Above this many rows on either side, PyTorch computes Euclidean distances by a matrix product.
_MOST_ROWS_BY_DIFFERENCES = 25
_BY_PRODUCT, _BY_SIZE = "use_mm_for_euclid_dist", "use_mm_for_euclid_dist_if_necessary"


def _conv3d(input: Any, weight: Any, bias: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Give a bias of zeros: the exporter's own has two axes."""
    bias = weight.new_zeros(weight.shape[0]) if bias is None else bias
    return torch.conv3d(input, weight, bias, *args, **kwargs)


def _cdist(x1: Any, x2: Any, p: float = 2.0, compute_mode: str = _BY_SIZE) -> Any:
    """Take differences where PyTorch would, or might: it has no ONNX for that kernel."""
    is_long = any(guard_or_false(x.shape[-2] > _MOST_ROWS_BY_DIFFERENCES) for x in (x1, x2))
    if p == 2 and (compute_mode == _BY_PRODUCT or (compute_mode == _BY_SIZE and is_long)):
        return torch.cdist(x1, x2, p, _BY_PRODUCT)
    return torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)


def _attention(query: Any, key: Any, value: Any, attn_mask: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Give the operands four axes, the only number that the exporter takes."""
    operands = [query, key, value, attn_mask]
    if query.dim() == key.dim() == value.dim() == 4:
        return F.scaled_dot_product_attention(*operands, *args, **kwargs)
    rank = max(x.dim() for x in operands[:3])
    batch = torch.broadcast_shapes(*(x.shape[:-3] for x in operands[:3]))

    def with_one_batch_axis(x: Any) -> Any:
        x = x[(None,) * (max(rank, 4) - x.dim())]
        return x.expand(*batch, *x.shape[-3:]).flatten(0, -4) if batch else x

    operands = [x if x is None else with_one_batch_axis(x) for x in operands]
    result = F.scaled_dot_product_attention(*operands, *args, **kwargs)
    return result.unflatten(0, batch) if batch else result[(0,) * (4 - rank)]


def _max_unpool(function: Any, rank: int, input: Any, indices: Any, *args: Any, **kwargs: Any) -> Any:
    """Make an index that leaves its plane a bad one for the exporter's scatter, which spans all planes.

    It stays out of range when the plane's offset is added, and when it is counted from the end.
    """
    shape = function(input, indices, *args, **kwargs).shape
    is_valid = (indices >= 0) & (indices < math.prod(shape[-rank:]))
    return function(input, torch.where(is_valid, indices, -2 * math.prod(shape)), *args, **kwargs)


TABLE: dict[Any, Any] = {
    torch.conv3d: _conv3d,
    torch.cdist: _cdist,
    F.max_unpool1d: partial(_max_unpool, F.max_unpool1d, 1),
    F.max_unpool2d: partial(_max_unpool, F.max_unpool2d, 2),
    F.max_unpool3d: partial(_max_unpool, F.max_unpool3d, 3),
    F.scaled_dot_product_attention: _attention,
}
