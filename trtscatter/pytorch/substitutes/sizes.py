"""Functions whose sizes PyTorch mishandles."""

from functools import partial
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from trtscatter.pytorch.substitutes.spellings import in_every_spelling


def _take_along_dim(input: Any, indices: Any, dim: int | None = None, *, out: Any = None) -> Any:
    """Gather with explicit broadcasting, since PyTorch's `take_along_dim` makes every axis static."""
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
    """Make a tensor of a symbolic divisor, since the exporter cannot translate `index % size` otherwise."""
    if isinstance(other, torch.SymInt):
        other = input.new_full([], other, dtype=torch.result_type(input, 1))
    return torch.remainder(input, other, **options)


def _unique_consecutive(
    input: Any, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Normalise a negative axis, for which tracing gives the result a wrong rank."""
    axis = None if dim is None else dim % input.dim()
    values, inverse, counts = torch.ops.aten.unique_consecutive(input, return_inverse, return_counts, axis)
    asked = [inverse] * return_inverse + [counts] * return_counts
    return (values, *asked) if asked else values


def _squeeze(input: Any, *axes: Any, dim: Any = None, tests_every_axis: bool) -> Any:
    """Test a dynamic axis for 1, which leaves a guard. The exporter drops a named axis of any length."""
    given = axes or ([] if dim is None else [dim])
    named = given[0] if given and isinstance(given[0], list | tuple) else given
    tested = (named if given else range(input.dim() * tests_every_axis)) if input.dim() else ()
    sizes = [input.shape[axis] for axis in tested]
    if all(isinstance(n, int) and (n == 1 or not given) for n in sizes) or free_unbacked_symbols(sizes):
        return NotImplemented
    dropped = {axis % input.dim() for axis in tested if input.shape[axis] == 1}
    return input.view([size for axis, size in enumerate(input.shape) if axis not in dropped])


def squeezes(tests_every_axis: bool) -> dict[Any, Any]:
    return in_every_spelling({"squeeze": partial(_squeeze, tests_every_axis=tests_every_axis)})


TABLE: dict[Any, Any] = {
    torch.remainder: _remainder,
    torch.Tensor.remainder: _remainder,
    torch.Tensor.__mod__: _remainder,
    torch.take_along_dim: _take_along_dim,
    torch.Tensor.take_along_dim: _take_along_dim,
    torch.unique_consecutive: _unique_consecutive,
    torch.Tensor.unique_consecutive: _unique_consecutive,
}
