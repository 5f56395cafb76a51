"""`kthvalue`, `median`, `mode`, `quantile` and `isin`, each as one sort.

Only sorted values are read, and no NaN is sorted. So TensorRT's own sort will do wherever it is long enough,
though it promises no order of ties or NaNs.
"""

import math
from functools import partial
from typing import Any

import torch

from trtscatter.pytorch.assertions import assume
from trtscatter.pytorch.substitutes.scans import running, widened
from trtscatter.pytorch.substitutes.search import searchsorted
from trtscatter.pytorch.substitutes.spellings import in_every_spelling

# The longest row in which float32 holds every rank.
_LONGEST_QUANTILE = 2**24


class SortedRows:
    """The values along one axis of a tensor, ranked as by a stable ascending sort with NaN last.

    That axis is the last of every tensor here. With `dim=None` the whole tensor is one row.
    """

    def __init__(self, input: Any, dim: int | None) -> None:
        self._input, self._dim, wide = input, dim if input.dim() else None, widened(input)
        self.rows = rows = wide.reshape([input.numel()]) if self._dim is None else wide.movedim(dim, -1)
        self.length = rows.new_full([*rows.shape[:-1], 1], rows.shape[-1], dtype=torch.int64)
        self._has_nans = rows.is_floating_point()
        # How many values of each row are not NaN.
        self.numbers = (~rows.isnan()).sum(-1, keepdim=True) if self._has_nans else self.length

    def require(self, count: Any, name: str) -> None:
        """Have the engine check that the axis has `count` values. The eager run has checked a static one."""
        if not all(isinstance(each, int) for each in (count, self.rows.shape[-1])):
            wanted = "at least k values" if name == "kthvalue" else "a value"
            assume(self.length >= count, f"the axis of {name} has {wanted}")

    def ascending(self, needed: Any = None) -> Any:
        """Return the sorted rows with infinity for NaN. They may end after the `needed` least values."""
        rows = torch.where(self.rows.isnan(), math.inf, self.rows) if self._has_nans else self.rows
        if isinstance(needed, int) and isinstance(length := rows.shape[-1], int) and needed < length:
            return rows.topk(needed, largest=False).values
        return rows.sort().values if not isinstance(rows.shape[-1], int) or rows.shape[-1] > 1 else rows

    def value_at(self, ascending: Any, rank: Any) -> Any:
        """Return the value of each `rank`. Past a row's end that is NaN, or the least integer."""
        missing = (
            math.nan if self._has_nans else torch.iinfo(self._input.dtype).min if self._is_integer else 0
        )
        rows = torch.cat([ascending, ascending.new_full(self.length.shape, missing)], -1)
        end = rank.new_full([], ascending.shape[-1])
        return rows.gather(-1, torch.where(rank < self.numbers, rank, end).minimum(end).clamp(min=0))

    def with_position(self, name: str, ascending: Any, rank: Any, keepdim: bool) -> Any:
        """Return PyTorch's pair of the value of one `rank` in each row, and its position."""
        rows, value = self.rows, self.value_at(ascending, rank)
        is_equal, is_less = rows == value, rows < value
        if self._has_nans:
            is_equal = is_equal | (rows.isnan() & value.isnan())
            is_less = is_less | (~rows.isnan() & value.isnan())
        earlier_equals = rank - is_less.sum(-1, keepdim=True)
        position = (running(is_equal.int(), -1, "add") <= earlier_equals).sum(-1, keepdim=True)
        pair = self.reduced(value, keepdim).to(self._input.dtype), self.reduced(position, keepdim)
        return getattr(torch.return_types, name)(pair)

    def reduced(self, result: Any, keepdim: bool, leading: int = 0) -> Any:
        """Give one result for each row the shape of a reduction of the input, after `leading` other axes."""
        if not keepdim:
            return result.squeeze(-1)
        if self._dim is None:
            return result.reshape([*result.shape[:leading], *[1] * self._input.dim()])
        return result.movedim(-1, leading + self._dim % self._input.dim())

    @property
    def _is_integer(self) -> bool:
        return not self._has_nans and self._input.dtype != torch.bool


def _kthvalue(input: Any, k: Any, dim: int = -1, keepdim: bool = False) -> Any:
    k, rows = k.item() if torch.is_tensor(k) else k, SortedRows(input, dim)
    rows.require(k, "kthvalue")
    rank = torch.full_like(rows.length, k - 1)
    if not isinstance(k, int):
        assume(rank >= 0, "the k of kthvalue is positive")
    return rows.with_position("kthvalue", rows.ascending(k), rank, keepdim)


def _median(input: Any, dim: int | None = None, keepdim: bool = False, *, name: str) -> Any:
    """Stand in for `median`, which gives the first NaN of a row if there is one, or for `nanmedian`."""
    rows = SortedRows(input, dim)
    rank = (rows.numbers - 1).clamp(min=0).div(2, rounding_mode="trunc")
    if name == "median" and input.is_floating_point():
        rank = torch.where(rows.numbers < rows.length, rows.numbers, rank)
    ascending = rows.ascending((rows.rows.shape[-1] + 1) // 2)
    if dim is None:
        return rows.reduced(rows.value_at(ascending, rank), False).to(input.dtype)
    rows.require(1, name)
    return rows.with_position(name, ascending, rank, keepdim)


def _mode(input: Any, dim: int = -1, keepdim: bool = False) -> Any:
    """Return the least of the most frequent numbers, and its last position."""
    rows = SortedRows(input, dim)
    rows.require(1, "mode")
    ascending = rows.ascending()
    ranks = torch.arange(ascending.shape[-1], dtype=torch.int32, device=input.device)
    repeats = torch.where(
        ranks < rows.numbers, ranks - searchsorted(ascending, ascending, out_int32=True), -1
    )
    is_best = repeats == repeats.amax(-1, keepdim=True)
    rank = torch.where(is_best, ranks, rows.length.int()).amin(-1, keepdim=True)
    return rows.with_position("mode", ascending, rank.long(), keepdim)


def _quantile(
    input: Any,
    q: Any,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
    name: str,
) -> Any:
    rows = SortedRows(input, dim)
    rows.require(1, name)
    if torch.is_tensor(q):
        assume((q >= 0) & (q <= 1), f"each q of {name} is between 0 and 1")
    else:
        q = input.new_full([], q)
    length = rows.rows.shape[-1]
    if input.dtype != torch.float64 and not (isinstance(length, int) and length <= _LONGEST_QUANTILE):
        assume(rows.length <= _LONGEST_QUANTILE, f"{name} ranks at most {_LONGEST_QUANTILE} values")
    # The rank is `place + error`, of which the error decides only where the place is on an edge.
    place, error = _exact_product(q, (rows.numbers - 1).clamp(min=0).to(input.dtype))
    is_whole = place == place.floor()
    below = place.floor() - (is_whole & (error < 0)).to(input.dtype)
    above = place.ceil() + (is_whole & (error > 0)).to(input.dtype)
    ascending = rows.ascending()

    def value_at(rank: Any) -> Any:
        return rows.value_at(ascending, rank.long())

    if interpolation in ("linear", "midpoint"):
        weight = place - below + error if interpolation == "linear" else torch.full_like(place, 0.5)
        result = value_at(below).lerp(value_at(above), weight)
    elif interpolation == "nearest":
        is_near_tie = (place - below == 0.5) & (error != 0)
        result = value_at(torch.where(is_near_tie, torch.where(error > 0, above, below), place.round()))
    else:
        result = value_at(below if interpolation == "lower" else above)
    if name == "quantile":
        result = torch.where(rows.numbers < rows.length, math.nan, result)
    return rows.reduced(result.movedim(-1, 0).unsqueeze(-1) if q.dim() else result, keepdim, q.dim())


def _exact_product(first: Any, second: Any) -> tuple[Any, Any]:
    """Return the rounded product and its rounding error, by Dekker's method.

    PyTorch multiplies q by the last rank in float64, which TensorRT lacks: float32's 0.1 times 10 is above 1.
    """

    def halves(x: Any) -> tuple[Any, Any]:
        scaled = x * (2**12 + 1)
        upper = scaled - (scaled - x)
        return upper, x - upper

    product = first * second
    if product.dtype == torch.float64:
        return product, torch.zeros_like(product)
    (a, b), (c, d) = halves(first.detach()), halves(second)
    return product, a * c - product.detach() + a * d + b * c + b * d


def _isin(
    elements: Any = None,
    test_elements: Any = None,
    *,
    element: Any = None,
    test_element: Any = None,
    assume_unique: bool = False,
    invert: bool = False,
) -> Any:
    """Stand in for `torch.isin`, which names either argument in the singular if it is a number."""
    wanted = element if elements is None else elements
    known = test_element if test_elements is None else test_elements
    if not torch.is_tensor(known):
        return wanted != known if invert else wanted == known
    dtype = torch.result_type(wanted, known)
    wanted = widened(wanted.to(dtype) if torch.is_tensor(wanted) else known.new_full([], wanted, dtype=dtype))
    if isinstance(known.numel(), int) and not known.numel():
        return torch.full_like(wanted, invert, dtype=torch.bool)
    rows = SortedRows(known.to(dtype), None)
    ascending = rows.ascending()
    rank = searchsorted(ascending, wanted.reshape([wanted.numel()]))
    is_in = (rank < rows.numbers).reshape(wanted.shape)
    is_in = is_in & (rows.value_at(ascending, rank).reshape(wanted.shape) == wanted)
    return ~is_in if invert else is_in


TABLE = in_every_spelling(
    {
        "kthvalue": _kthvalue,
        "mode": _mode,
        "isin": _isin,
        **{name: partial(_median, name=name) for name in ("median", "nanmedian")},
        **{name: partial(_quantile, name=name) for name in ("quantile", "nanquantile")},
    }
)
