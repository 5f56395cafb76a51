"""torch_scatter's operators as loops over elements. Like the library's own, they cannot be traced."""

import functools

import numpy as np
import torch


def _spread(index, data, axis):
    index = index.numpy().reshape([1] * axis * (index.dim() == 1) + list(index.shape))
    return index.reshape(index.shape + (1,) * (data.dim() - index.ndim))


def _at(place, axis, position):
    return (*place[:axis], position, *place[axis + 1 :])


def _reduce(how, src, bins, axis, out, count, rounding):
    values = src.numpy()
    shape, limits = _at(values.shape, axis, count), (np.finfo if src.is_floating_point() else np.iinfo)
    initial = {"mul": 1, "min": limits(values.dtype).max, "max": limits(values.dtype).min}.get(how, 0)
    result = np.full(shape, initial, values.dtype) if out is None else out.numpy()
    positions, counts = np.full(result.shape, values.shape[axis]), np.zeros(result.shape, np.int64)
    for place, value in np.ndenumerate(values):
        target = _at(place, axis, np.broadcast_to(bins, values.shape)[place])
        if not 0 <= target[axis] < result.shape[axis]:
            continue
        counts[target] += 1
        if how not in ("min", "max"):
            result[target] = result[target] * value if how == "mul" else result[target] + value
        elif value < result[target] if how == "min" else value > result[target]:
            result[target], positions[target] = value, place[axis]
    if how == "mean":
        quotient = result / counts.clip(1)
        result[...] = quotient if src.is_floating_point() else rounding(quotient)
    if how not in ("min", "max"):
        return torch.from_numpy(result)
    if out is None:
        result[result == initial] = 0
    return torch.from_numpy(result), torch.from_numpy(positions)


def scatter(how, src, index, dim, out, dim_size, rounding=np.floor):
    axis, count = dim % src.dim(), index.numpy().max(initial=-1) + 1 if dim_size is None else dim_size
    return _reduce(how, src, _spread(index, src, axis), axis, out, count, rounding)


def segment_coo(how, src, index, out, dim_size):
    return scatter(how, src, index, index.dim() - 1, out, dim_size, np.trunc)


def _segment_of_each(indptr, length):
    return torch.from_numpy((indptr.numpy()[..., None] <= np.arange(length)).sum(-2) - 1)


def segment_csr(how, src, indptr, out):
    index = _segment_of_each(indptr, src.shape[indptr.dim() - 1])
    return segment_coo(how, src, index, None, indptr.shape[-1] - 1)


def gather_coo(src, index, out):
    axis = index.dim() - 1
    return torch.from_numpy(np.take_along_axis(src.numpy(), _spread(index, src, axis), axis))


def gather_csr(src, indptr, out):
    return gather_coo(src, _segment_of_each(indptr, indptr.numpy().max()), None)


def _family(name, hows, arguments, function):
    for how in hows.split():
        results = "(Tensor, Tensor)" if how in ("min", "max") else "Tensor"
        yield (
            name.format(how),
            (f"(Tensor a, Tensor b, {arguments}) -> {results}", functools.partial(function, how)),
        )


# By name, the schema and the loop.
OPERATORS = dict(
    [
        *_family("scatter_{}", "sum mul mean min max", "int c, Tensor? d, int? e", scatter),
        *_family("segment_{}_coo", "sum mean min max", "Tensor? c, int? d", segment_coo),
        *_family("segment_{}_csr", "sum mean min max", "Tensor? c", segment_csr),
        ("gather_coo", ("(Tensor a, Tensor b, Tensor? c) -> Tensor", gather_coo)),
        ("gather_csr", ("(Tensor a, Tensor b, Tensor? c) -> Tensor", gather_csr)),
    ]
)
