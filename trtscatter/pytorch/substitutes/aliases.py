"""`Tensor.data`, through which older code updates its buffers. Tracing would not see such a write."""

from typing import Any

import torch

_DATA = vars(torch._C.TensorBase)["data"]


def _assign(tensor: Any, value: Any) -> None:
    if tensor.dtype == value.dtype and tensor.shape == value.shape:
        tensor.detach().copy_(value.detach())
    else:
        _DATA.__set__(tensor, value)


TABLE: dict[Any, Any] = {_DATA.__get__: torch.Tensor.detach, _DATA.__set__: _assign}
