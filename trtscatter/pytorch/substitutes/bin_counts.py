"""Numbers of bins that depend on the largest index, and `bincount`, `histc` and `one_hot`, which fill bins.

Tracing cannot take both sides of `int(index.max()) + 1 if index.numel() > 0 else 0`. If the maximum of
nothing is -1, the first is right for both.
"""

import linecache
import math
import re
from functools import partial
from types import FrameType
from typing import Any

import torch

from trtscatter.pytorch.assertions import assume
from trtscatter.pytorch.minlength import CHECKED
from trtscatter.pytorch.substitutes.spellings import in_every_spelling

_IDIOM = re.compile(r"int\((.+)\.max\(\)\) \+ 1 if \1\.numel\(\)( > 0)? else 0[\s,)]")
# The function of torch_scatter that spreads the idiom over several lines.
_LIBRARY_FUNCTION = ("torch_scatter.scatter", "scatter_sum")


def bin_count(index: Any, least: Any = 0) -> Any:
    """Return the largest index plus one as a traced size, or `least` if that is more."""
    return (_largest(index, least - 1) + 1).item()


def _largest(index: Any, floor: Any = -1) -> Any:
    for axis in reversed(range(index.dim())):
        size, stride = index.shape[axis], index.stride(axis)
        if isinstance(size, int) and isinstance(stride, int) and size and not stride:
            index = index.select(axis, 0)
    return torch.cat([index.flatten(), index.new_full([1], floor)]).max()


TABLE = {torch.Tensor.max: _largest, torch.Tensor.numel: lambda index: 1}


def is_counting_bins(caller: FrameType, index: Any) -> bool:
    """Whether a function of `TABLE` is called as a part of the idiom, on an index that may be empty."""
    if index.dtype not in (torch.int32, torch.int64) or all(isinstance(size, int) for size in index.shape):
        return False
    if (caller.f_globals.get("__name__"), caller.f_code.co_name) == _LIBRARY_FUNCTION:
        return True
    line = linecache.getline(caller.f_code.co_filename, caller.f_lineno)
    return line.count(".max(") == line.count(".numel(") == 1 and bool(_IDIOM.search(line))


def _bincount(input: Any, weights: Any = None, minlength: Any = 0, *, grows: bool) -> Any:
    """Count with `index_add`. Unless the result `grows`, a `minlength` is its length, under a check."""
    index, length = input.long(), minlength.item() if torch.is_tensor(minlength) else minlength
    # The scatter would take a negative value to count from the end.
    assume(index >= 0, "no value of bincount is negative", "index")
    if grows or (isinstance(length, int) and length == 0):
        length = bin_count(index, length)
    else:
        assume(index < length, CHECKED, "index")
    if weights is None:
        weights = torch.ones_like(index)
    elif weights.dtype != torch.float32:
        weights = weights.double()
    return weights.new_zeros([length]).index_add(0, index, weights)


def _one_hot(tensor: Any = None, num_classes: Any = -1, *, input: Any = None) -> Any:
    index = input if tensor is None else tensor
    if not isinstance(num_classes, int) or num_classes != -1:
        return NotImplemented
    assume(index >= 0, "no class of one_hot is negative", "index")
    return (index[..., None] == torch.arange(bin_count(index), device=index.device)).long()


def _histc(input: Any, bins: int = 100, min: Any = 0, max: Any = 0) -> Any:
    """Count with `index_add`. Each step rounds as on PyTorch's CPU, which decides a value on an edge."""
    values = input.detach().reshape([input.numel()])
    if isinstance(values.shape[0], int) and not values.shape[0]:
        return input.new_zeros([bins])
    values = values if values.is_floating_point() else values.float()
    low, high = _range_of(values) if min == max else (values.new_full([], end) for end in (min, max))

    def rounded(x: Any) -> Any:
        """Round by a cast, since a runtime may keep the results of half-precision steps in float32."""
        return x.to(values.dtype).to(wide)

    wide = torch.promote_types(values.dtype, torch.float32)
    offsets, width = (rounded(end.to(wide) - low.to(wide)) for end in (values, high))
    places = rounded(rounded(offsets * values.new_full([], bins).to(wide)) / width).float()
    # A range of one huge value stays empty when it is widened.
    places = torch.where(low == high, bins // 2, places)
    # NaN and the values outside the range go to a spare bin.
    is_inside = (values >= low) & (values <= high)
    index = torch.where(is_inside, places.clamp(max=bins - 1), bins).long().clamp(0, bins)
    ones = torch.ones_like(index, dtype=torch.int32)
    return ones.new_zeros([bins + 1]).index_add(0, index, ones)[:bins].to(input.dtype)


def _range_of(values: Any) -> tuple[Any, Any]:
    """Return the least and the greatest value, each moved out by one if they are equal."""
    assume(values.abs() < math.inf, "each value of a histc without a range is finite")
    low = torch.cat([values, values.new_full([1], math.inf)]).amin(0)
    high = torch.cat([values, values.new_full([1], -math.inf)]).amax(0)
    margin = (low == high).to(values.dtype)
    return low - margin, high + margin


def table(grows_past_minlength: bool) -> dict[Any, Any]:
    bincount = partial(_bincount, grows=grows_past_minlength)
    return in_every_spelling({"bincount": bincount, "histc": _histc, "one_hot": _one_hot})
