"""What a TrtScatter layer must give, computed by PyTorch, and seeded inputs for it."""

import ml_dtypes
import numpy as np
import torch

REDUCTIONS = ("none", "add", "mul", "max", "min", "mean")
VALUE_TYPES = (np.float32, np.float16, ml_dtypes.bfloat16, np.int32, np.int64)
_TORCH_NAMES = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}


def expected(data, indices, updates, *, axis, reduction, include_self=1):
    """The output and the count of bad indices, which go to a slice that is appended and cut off again."""
    size = data.shape[axis]
    bad = (indices < -size) | (indices >= size)
    targets = np.where(bad, size, np.where(indices < 0, indices + size, indices)).astype(np.int64)
    wide = np.int64 if data.dtype.kind == "i" else np.float32
    padding = [(0, int(d == axis % data.ndim)) for d in range(data.ndim)]
    output = torch.from_numpy(np.pad(data.astype(wide), padding))
    arguments = axis, torch.from_numpy(targets).expand(updates.shape), torch.from_numpy(updates.astype(wide))
    if reduction == "none":
        output = output.scatter(*arguments)  # on the CPU, the last write wins
    else:
        output = output.scatter_reduce(*arguments, _TORCH_NAMES[reduction], include_self=bool(include_self))
    return output.narrow(axis, 0, size).numpy().astype(data.dtype), np.array([bad.sum()], np.int32)


def draw(rng, shapes, axis, value_type=np.float32, index_type=np.int64, bad=0):
    """Data, indices and updates. Sums and products of these values are exact in any order."""
    data, updates = (rng.choice([-2, -1, 1, 2], shape).astype(value_type) for shape in (shapes[0], shapes[2]))
    reach = shapes[0][axis] + bad
    return data, rng.integers(-reach, max(reach, 1), shapes[1]).astype(index_type), updates


def assert_same(actual, wanted):
    assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
    if wanted.dtype.kind == "i":
        np.testing.assert_array_equal(actual, wanted)
    else:  # a mean's division rounds
        tolerance = float(ml_dtypes.finfo(wanted.dtype).eps)
        np.testing.assert_allclose(actual.astype(np.float64), wanted.astype(np.float64), rtol=tolerance)


def expected_order(indices, bins):
    wrapped = np.where((indices < -bins) | (indices >= bins), bins, indices + bins * (indices < 0))
    order = np.argsort(wrapped, kind="stable")
    return wrapped[order].astype(np.int32), order.astype(np.int32)


def expected_messages(data, indices, rows, sources, weights, **options):
    """`indices` as the model has them, not sorted."""
    padded = np.concatenate([rows, np.zeros((1, rows.shape[1]), rows.dtype)]).astype(np.float32)
    sorted_sources, order = expected_order(sources, len(rows))
    gathered = padded[sorted_sources[np.argsort(order)]]
    messages = gathered * weights.astype(np.float32).repeat(rows.shape[1] // weights.shape[1], 1)
    return expected(data, indices[:, None], messages, axis=0, **options)[0]


def draw_messages(rng, bins, width, rows, edges, weights, value_type=np.float32, index_type=np.int64):
    """Data, indices, rows, sources and weights, with a few bad indices on both sides."""
    data, indices, drawn_weights = draw(rng, ((bins, width), (edges,), weights), 0, value_type, index_type, 1)
    table, sources, _ = draw(rng, ((rows, width), (edges,), (0,)), 0, value_type, index_type, 1)
    return data, indices, table, sources, drawn_weights
