"""Layers for which PyTorch's exporter writes invalid ONNX, or none."""

from typing import Any

import torch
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


TABLE: dict[Any, Any] = {torch.conv3d: _conv3d, torch.cdist: _cdist}
