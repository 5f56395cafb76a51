"""torch_scatter's compiled operators, which read their tensors' memory and so cannot be traced.

They take their arguments by position only. Its other functions are Python, and end in these or in PyTorch's.
"""

import math
from functools import partial
from typing import Any

import torch

from trtscatter.pytorch.substitutes.bin_counts import bin_count
from trtscatter.pytorch.substitutes.search import assume_valid_offsets, offsets_passed
from trtscatter.pytorch.substitutes.segments import TorchSegments, mean, resized, with_rank_of


def _scatter(reduce: str, src: Any, index: Any, dim: int, out: Any, dim_size: Any) -> Any:
    axis = dim % src.dim()
    index = with_rank_of(index[(None,) * axis] if index.dim() == 1 else index, src)
    start = out
    if out is None:
        shape = resized(src, axis, bin_count(index) if dim_size is None else dim_size)
        start = src.new_full(shape, _initial(reduce, src.dtype))
    if reduce in ("min", "max"):
        best, positions = _extremes(reduce, start, axis, index.expand_as(src), src)
        if out is None:
            best = best.masked_fill(best == _initial(reduce, src.dtype), 0)
        return _stored(best, out), positions
    reduction = "prod" if reduce == "mul" else "sum"
    return _stored(start.scatter_reduce(axis, index.expand_as(src), src, reduction), out)


def _scatter_mean(src: Any, index: Any, dim: int, out: Any, dim_size: Any) -> Any:
    axis, total = dim % src.dim(), _scatter("sum", src, index, dim, out, dim_size)
    counts = _counts(index[(None,) * axis] if index.dim() == 1 else index, axis, total)
    result = mean(total, counts) if src.is_floating_point() else total.div(counts, rounding_mode="floor")
    return _stored(result.to(src.dtype), out)


def _segment_coo(reduce: str, src: Any, index: Any, out: Any, dim_size: Any) -> Any:
    axis = index.dim() - 1
    if reduce != "mean":
        return _scatter(reduce, src, index, axis, out, dim_size)
    total = _scatter("sum", src, index, axis, out, dim_size)
    return _stored(mean(total, _counts(index, axis, total)), out)


def _segment_csr(reduce: str, src: Any, indptr: Any, out: Any) -> Any:
    segments = TorchSegments(indptr, src)
    if reduce in ("min", "max"):
        start = segments.filled(_initial(reduce, src.dtype))
        found = _extremes(reduce, start, segments.axis, segments.bins(), src)
        best, positions = (segments.without_spares(each) for each in found)
        return _stored(best.masked_fill(segments.lengths() == 0, 0), out), positions
    total = segments.reduced("sum", 0)
    return _stored(mean(total, segments.lengths().clamp(min=1)) if reduce == "mean" else total, out)


def _gather_coo(src: Any, index: Any, out: Any) -> Any:
    return _stored(_rows(src, index), out)


def _gather_csr(src: Any, indptr: Any, out: Any) -> Any:
    """Repeat each row over its segment.

    Places outside the offsets keep what `out` holds; without `out` the library leaves them unset.
    """
    axis = indptr.dim() - 1
    length = indptr.flatten()[-1].item() if out is None else out.shape[axis]
    assume_valid_offsets(indptr, length)
    passed = offsets_passed(indptr, length)
    spare = src.new_zeros(resized(src, axis, 1))
    rows = _rows(torch.cat([spare, src, spare], axis), passed)
    if out is None:
        return rows
    is_inside = (passed > 0) & (passed < indptr.shape[-1])
    return out.copy_(torch.where(with_rank_of(is_inside, src), rows, out))


def _rows(src: Any, index: Any) -> Any:
    axis = index.dim() - 1
    if not axis:
        return src.index_select(0, index)
    return src.gather(axis, with_rank_of(index, src).expand(resized(src, axis, index.shape[-1])))


def _initial(reduce: str, dtype: Any) -> Any:
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    return {"sum": 0, "mul": 1, "min": limits.max, "max": limits.min}[reduce]


def _extremes(reduce: str, start: Any, axis: int, index: Any, src: Any) -> tuple[Any, Any]:
    """Return each bin's minimum or maximum, and the first position in `src` that has it.

    The position is the length of `src` where no value beats `start`. A NaN never does.
    """
    length, is_max = src.shape[axis], reduce == "max"
    rivals = src.detach()
    if src.is_floating_point():
        rivals = rivals.masked_fill(rivals.isnan(), -math.inf if is_max else math.inf)
    best = start.scatter_reduce(axis, index, rivals, f"a{reduce}")
    places = torch.arange(length, dtype=torch.int32, device=src.device)[(None,) * axis]
    nowhere = places.new_full([], length)
    candidates = torch.where(rivals == best.gather(axis, index), with_rank_of(places, src), nowhere)
    first = nowhere.expand(best.shape).scatter_reduce(axis, index, candidates, "amin")
    positions = torch.where(best > start if is_max else best < start, first, nowhere).long()
    if src.requires_grad and torch.is_grad_enabled():
        # Gather the result, so that the whole gradient goes to that one position even among ties.
        padded = torch.cat([src, src.new_zeros(resized(src, axis, 1))], axis)
        best = torch.where(positions < nowhere, padded.gather(axis, positions), best)
    return best, positions


def _counts(index: Any, axis: int, total: Any) -> Any:
    """Return the number of updates to each bin, at least 1, in a shape that broadcasts to `total`."""
    index = with_rank_of(index, total)
    ones = torch.ones_like(index, dtype=torch.int32)
    return ones.new_zeros(resized(index, axis, total.shape[axis])).scatter_add(axis, index, ones).clamp(min=1)


def _stored(result: Any, out: Any) -> Any:
    return result if out is None else out.copy_(result)


_SUBSTITUTES = {
    **{f"scatter_{reduce}": partial(_scatter, reduce) for reduce in ("sum", "mul", "min", "max")},
    **{f"segment_{reduce}_coo": partial(_segment_coo, reduce) for reduce in ("sum", "mean", "min", "max")},
    **{f"segment_{reduce}_csr": partial(_segment_csr, reduce) for reduce in ("sum", "mean", "min", "max")},
    "scatter_mean": _scatter_mean,
    "gather_coo": _gather_coo,
    "gather_csr": _gather_csr,
}


def operators() -> dict[Any, str]:
    """Return torch_scatter's operators with their names; none until the model has imported the library."""
    packets = {name: getattr(torch.ops.torch_scatter, name, None) for name in _SUBSTITUTES}
    return {each: name for name, packet in packets.items() if packet for each in (packet, packet.default)}


def table() -> dict[Any, Any]:
    return {operator: _SUBSTITUTES[name] for operator, name in operators().items()}
