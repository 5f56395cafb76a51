"""Selections by a mask that the exporter refuses, or for which it compares all pairs."""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from trtscatter.pytorch.substitutes.scans import running, widened
from trtscatter.pytorch.substitutes.search import searchsorted
from trtscatter.pytorch.substitutes.spellings import in_every_spelling


def _masked_select(input: Any, mask: Any) -> Any:
    values, mask = torch.broadcast_tensors(input, mask)
    return values[mask] if mask.dim() else values[None][mask[None]]


def _nonzero_static(input: Any, *, size: Any, fill_value: int = -1) -> Any:
    """Find the n-th true element where the running count of true elements reaches n."""
    if not input.dim() or statically_known_true(input.numel() * size == 0):
        return input.new_full([size, input.dim()], fill_value, dtype=torch.int64)
    is_true = input if input.dtype == torch.bool else widened(input) != 0
    counts = running(is_true.int().reshape([input.numel()]), 0, "add")
    rest = searchsorted(counts, torch.arange(size, dtype=torch.int32, device=input.device), right=True)
    is_found, coordinates = rest < input.numel(), []
    for length in reversed(input.shape[1:]):
        divisor = rest.new_full([], length).clamp(min=1)
        quotient = rest.div(divisor, rounding_mode="trunc")
        coordinates.append(rest - quotient * divisor)
        rest = quotient
    return torch.where(is_found[:, None], torch.stack([rest, *reversed(coordinates)], 1), fill_value)


TABLE = in_every_spelling({"masked_select": _masked_select, "nonzero_static": _nonzero_static})
