"""Functions that are replaced while the module is traced, since PyTorch mishandles their sizes."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class Substitutes(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _TABLE.get(function, function)(*args, **(kwargs or {}))


def _bincount(input: Any, weights: Any = None, minlength: Any = 0) -> Any:
    """PyTorch's has a length that depends on the values even with a `minlength`."""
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


def _take_along_dim(input: Any, indices: Any, dim: int | None = None, *, out: Any = None) -> Any:
    """PyTorch's makes every axis static."""
    if dim is None:
        return torch.gather(input.reshape(-1), 0, indices.reshape(-1), out=out)
    data_shape, index_shape = list(input.shape), list(indices.shape)
    data_shape[dim] = index_shape[dim] = 1
    data_shape = list(torch.broadcast_shapes(data_shape, index_shape))
    index_shape = data_shape.copy()
    data_shape[dim], index_shape[dim] = input.shape[dim], indices.shape[dim]
    # As in eager PyTorch, any index wraps around.
    wrapped = _remainder(indices, input.shape[dim])
    return torch.gather(input.expand(data_shape), dim, wrapped.expand(index_shape), out=out)


def _remainder(input: Any, other: Any, **options: Any) -> Any:
    """The exporter cannot translate `index % size` for a dynamic size."""
    if isinstance(other, torch.SymInt):
        other = input.new_full([], other, dtype=torch.result_type(input, 1))
    return torch.remainder(input, other, **options)


_TABLE: dict[Any, Any] = {
    torch.remainder: _remainder,
    torch.Tensor.remainder: _remainder,
    torch.Tensor.__mod__: _remainder,
    torch.bincount: _bincount,
    torch.Tensor.bincount: _bincount,
    torch.take_along_dim: _take_along_dim,
    torch.Tensor.take_along_dim: _take_along_dim,
}
