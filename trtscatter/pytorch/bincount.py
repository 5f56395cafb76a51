"""`bincount` as an `index_add`. It is replaced during tracing, so that later code sees a known length."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class BincountAsSum(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_bincount = function in (torch.bincount, torch.Tensor.bincount)
        return (_bincount if is_bincount else function)(*args, **(kwargs or {}))


def _bincount(input: Any, weights: Any = None, minlength: Any = 0) -> Any:
    index = input.long()
    if isinstance(minlength, int) and minlength == 0:
        minlength = (torch.cat([index, index.new_full([1], -1)]).max() + 1).item()
    elif torch.is_tensor(minlength):
        minlength = minlength.item()
    if weights is None:
        weights = torch.ones_like(index)
    elif weights.dtype != torch.float32:
        weights = weights.double()
    return weights.new_zeros([minlength]).index_add(0, index, weights)
