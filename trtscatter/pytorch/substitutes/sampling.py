"""`torch.multinomial`. The exporter draws with replacement whatever was asked, and only a static number."""

from typing import Any

import torch

from trtscatter.operations.multinomial import LEAST_SHARE
from trtscatter.pytorch.assertions import assume
from trtscatter.pytorch.substitutes.scans import running
from trtscatter.pytorch.substitutes.search import searchsorted
from trtscatter.pytorch.substitutes.spellings import in_every_spelling

# The largest float32 below 1.
_NEARLY_ONE = 1 - 2.0**-24


def _multinomial(input: Any, num_samples: Any, replacement: bool = False, *, generator: Any = None) -> Any:
    if input.dim() == 1:
        return _multinomial(input[None], num_samples, replacement)[0]
    weights = input.detach().to(torch.promote_types(input.dtype, torch.float32))
    assume(
        (weights >= 0) & (weights < torch.inf), "each probability of multinomial is finite and not negative"
    )
    possible = (weights > 0).sum(-1)
    if replacement or (isinstance(num_samples, int) and num_samples == 1):
        assume(possible > 0, "each row of multinomial has a probability above zero")
        return _with_replacement(weights, num_samples)
    assume(possible >= num_samples, "each row of multinomial has a probability above zero for each sample")
    # The Gumbel trick: the classes with the largest noisy logits are a draw without replacement, in order.
    uniform = torch.rand_like(weights).clamp(LEAST_SHARE, _NEARLY_ONE)
    return (weights.log() - (-uniform.log()).log()).topk(num_samples).indices


def _with_replacement(weights: Any, count: Any) -> Any:
    """Draw as `operations.multinomial` does, which has the reasons."""
    likeliest = weights.argmax(-1, keepdim=True)
    bounds = running(weights / weights.gather(-1, likeliest), -1, "add")
    uniform = torch.rand_like(weights.new_zeros([*weights.shape[:-1], count])).clamp(min=LEAST_SHARE)
    last = likeliest.new_full(likeliest.shape, weights.shape[-1] - 1)
    drawn = searchsorted(bounds, uniform * bounds.gather(-1, last)).minimum(last)
    return torch.where(weights.gather(-1, drawn) > 0, drawn, likeliest)


TABLE = in_every_spelling({"multinomial": _multinomial})
