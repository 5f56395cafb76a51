"""A `split` or `chunk` whose sizes depend on values, and a `cat` that joins the parts again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, sym_or

from trtscatter.pytorch.sizes.expressions import expression
from trtscatter.pytorch.substitutes.search import offsets_passed
from trtscatter.pytorch.values.following import Follower
from trtscatter.pytorch.values.views import Views

_SPLITS = (torch.split, torch.Tensor.split, torch.split_with_sizes, torch.Tensor.split_with_sizes)
_JOINS = (torch.cat, torch.concat)
_ON_ROWS: Any = [((), {}), ((0,), {}), ((), {"dim": 0})]


@dataclass(frozen=True)
class _Split:
    length: Any
    # The positions that each part has taken.
    places: Sequence[Any]
    # How many tests for an empty selection the trace had met by then.
    skips: int


class Splits:
    def __init__(self, follower: Follower, views: Views) -> None:
        self._follower, self._views = follower, views
        # By the lengths of their parts.
        self._made: dict[tuple[Any, ...], _Split] = {}

    def table(self) -> dict[Any, Callable[..., Any]]:
        return {
            **{function: partial(self._split, function) for function in _SPLITS},
            **{function: partial(self._join, function) for function in _JOINS},
            **dict.fromkeys((torch.chunk, torch.Tensor.chunk), self._chunk),
        }

    @property
    def _skips(self) -> int:
        return len(self._follower.path.skips) if self._follower.path else 0

    def _split(self, function: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        """Select each part by a mask if the sizes are read from a tensor, so no shape depends on them."""
        given = [*args, *(value for name, value in kwargs.items() if name != "dim")]
        sizes, axis = given[0], kwargs.get("dim", args[1] if args[1:] else 0)
        if type(sizes) is int and sizes > 0 and free_unbacked_symbols(length := tensor.shape[axis]):
            return _slices(tensor, axis, sizes, int(torch.sym_max((length + sizes - 1) // sizes, 1)))
        if not isinstance(sizes, list | tuple) or not any(map(self._follower.is_read, sizes)):
            return function(tensor, *args, **kwargs)
        lengths = [tensor.new_full([], size, dtype=torch.int64) for size in sizes]
        ends = torch.stack(lengths).cumsum(0)
        self._follower.require((torch.stack(lengths) >= 0) & (ends[-1] == tensor.shape[axis]))
        parts = offsets_passed(ends, tensor.shape[axis])
        # The last term shows a test of the size for 0 that the part is empty.
        places = [((parts == at) & (n > 0)).nonzero()[:, 0] for at, n in enumerate(lengths)]
        self._made[_lengths(places)] = _Split(tensor.shape[axis], places, self._skips)
        return tuple(self._views.gather(tensor, axis, places))

    def _chunk(self, input: Any, chunks: int, dim: int = 0) -> Any:
        """Take slices. PyTorch returns fewer chunks of a short axis, so their number is an assumption."""
        if not input.dim() or chunks < 1 or not free_unbacked_symbols(length := input.shape[dim]):
            return torch.chunk(input, chunks, dim)
        size = (length + chunks - 1) // chunks
        while chunks > 1 and not self._follower.decide(sym_or(length == 0, size * (chunks - 1) < length)):
            chunks -= 1
        return _slices(input, dim, size, chunks)

    def _join(self, function: Any, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        """Write the rows of all parts back to their places, so the result has the length that was split.

        After a test for an empty part, another trace may join only some, and the two must stay comparable.
        """
        is_plain = self._made and (args, kwargs) in _ON_ROWS and all(x.dim() for x in tensors)
        split = self._made.get(_lengths(tensors)) if is_plain else None
        if split is None or split.skips != self._skips or len({x.dtype for x in tensors}) > 1:
            return function(tensors, *args, **kwargs)
        result = tensors[0].new_zeros(split.length, *tensors[0].shape[1:])
        for places, rows in zip(split.places, tensors, strict=True):
            result = result.index_copy(0, places, rows)
        return result


def _slices(tensor: Any, axis: int, size: Any, count: int) -> tuple[Any, ...]:
    return tuple(torch.ops.aten.slice(tensor, axis, at * size, (at + 1) * size) for at in range(count))


def _lengths(parts: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(expression(part.shape[0]) for part in parts)
