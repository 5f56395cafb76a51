"""`int(index.max()) + 1 if index.numel() > 0 else 0`, in one graph that holds for an empty index too.

Tracing cannot take both sides of that test. If the maximum of nothing is -1, the first is right for both.
"""

import linecache
import re
from types import FrameType
from typing import Any

import torch

_IDIOM = re.compile(r"int\((.+)\.max\(\)\) \+ 1 if \1\.numel\(\)( > 0)? else 0[\s,)]")
# The function of torch_scatter that spreads the idiom over several lines.
_LIBRARY_FUNCTION = ("torch_scatter.scatter", "scatter_sum")


def bin_count(index: Any) -> Any:
    """Return the largest index plus one as a traced size, or 0 for an empty index."""
    return (_largest(index) + 1).item()


def _largest(index: Any) -> Any:
    for axis in reversed(range(index.dim())):
        size, stride = index.shape[axis], index.stride(axis)
        if isinstance(size, int) and isinstance(stride, int) and size and not stride:
            index = index.select(axis, 0)
    return torch.cat([index.flatten(), index.new_full([1], -1)]).max()


TABLE = {torch.Tensor.max: _largest, torch.Tensor.numel: lambda index: 1}


def is_counting_bins(caller: FrameType, index: Any) -> bool:
    """Whether a function of `TABLE` is called as a part of the idiom, on an index that may be empty."""
    if index.dtype not in (torch.int32, torch.int64) or all(isinstance(size, int) for size in index.shape):
        return False
    if (caller.f_globals.get("__name__"), caller.f_code.co_name) == _LIBRARY_FUNCTION:
        return True
    line = linecache.getline(caller.f_code.co_filename, caller.f_lineno)
    return line.count(".max(") == line.count(".numel(") == 1 and bool(_IDIOM.search(line))
