"""Reductions of consecutive rows, as scatters."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from trtscatter.pytorch.assertions import assume
from trtscatter.pytorch.substitutes.search import assume_valid_offsets, offsets_passed

_NEUTRAL = {"sum": 0, "prod": 1, "amax": -math.inf, "amin": math.inf}
_SPELLINGS = {"max": "amax", "min": "amin", "mean": "sum"}


def with_rank_of(x: Any, data: Any) -> Any:
    return x[(...,) + (None,) * (data.dim() - x.dim())]


def resized(data: Any, axis: int, length: Any) -> list[Any]:
    return [*data.shape[:axis], length, *data.shape[axis + 1 :]]


@dataclass(frozen=True)
class TorchSegments:
    """Consecutive rows of `data`, split at `offsets`. Rows outside them go to a spare bin at either end."""

    # (..., segments + 1). Its last axis is the data's axis of rows.
    offsets: Any
    data: Any

    def __post_init__(self) -> None:
        assume_valid_offsets(self.offsets, self.data.shape[self.axis])

    @property
    def axis(self) -> int:
        return int(self.offsets.dim()) - 1

    @property
    def count(self) -> Any:
        return self.offsets.shape[-1] - 1

    def bins(self) -> Any:
        """Return the bin of each element, in the shape of the data."""
        passed = offsets_passed(self.offsets, self.data.shape[self.axis])
        return with_rank_of(passed, self.data).expand_as(self.data)

    def lengths(self) -> Any:
        """Return the number of rows in each segment, in a shape that broadcasts to the result."""
        starts, ends = (self.offsets.narrow(-1, first, self.count) for first in (0, 1))
        return with_rank_of(ends - starts, self.data)

    def filled(self, value: Any) -> Any:
        return self.data.new_full(resized(self.data, self.axis, self.count + 2), value)

    def without_spares(self, result: Any) -> Any:
        return result.narrow(self.axis, 1, self.count)

    def reduced(self, reduction: str, initial: Any) -> Any:
        result = self.filled(initial).scatter_reduce(self.axis, self.bins(), self.data, reduction)
        return self.without_spares(result)


def _segment_reduce(
    data: Any,
    reduce: str,
    *,
    lengths: Any = None,
    indices: Any = None,
    offsets: Any = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: Any = None,
) -> Any:
    """Stand in for `torch.segment_reduce`.

    `axis` is unused: PyTorch takes only the last axis of the lengths or offsets.
    """
    if offsets is None:
        offsets = torch.cat([lengths.new_zeros(*lengths.shape[:-1], 1), lengths], -1).cumsum(-1)
        if not unsafe:
            assume(
                lengths.sum(-1) == data.shape[lengths.dim() - 1], "the segments' lengths add up to the data's"
            )
    segments, reduction = TorchSegments(offsets, data), _SPELLINGS.get(reduce, reduce)
    result = segments.reduced(reduction, _NEUTRAL[reduction] if initial is None else initial)
    if reduce != "mean":
        return result
    # The mean of no rows is NaN, or `initial` if there is one.
    counts = segments.lengths() if initial is None else segments.lengths().clamp(min=1)
    return mean(result, counts)


def mean(total: Any, counts: Any) -> Any:
    """Divide sums by counts. Floats divide in at least float32, since a half cannot hold every count."""
    if not total.is_floating_point():
        return total.div(counts, rounding_mode="trunc").to(total.dtype)
    return (total.to(torch.promote_types(total.dtype, torch.float32)) / counts).to(total.dtype)


TABLE: dict[Any, Any] = {torch.segment_reduce: _segment_reduce}
