"""PyTorch's scatters in plain NumPy, one element at a time. A bad index is dropped."""

import numpy as np

_COMBINE = {"add": np.add, "mean": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def scatter_elements(data, index, updates, axis=0, reduction="none", include_self=True):
    size = data.shape[axis]
    writes = []
    for position in np.ndindex(index.shape):
        if -size <= int(index[position]) < size:
            target = list(position)
            target[axis] = int(index[position]) % size
            writes.append((tuple(target), position))
    return _apply(data, updates, writes, reduction, include_self)


def scatter_nd(data, index, updates, reduction="none"):
    writes = []
    for position in np.ndindex(index.shape[:-1]):
        point = [(int(at), size) for at, size in zip(index[position], data.shape, strict=False)]
        if all(-size <= at < size for at, size in point):
            writes.append((tuple(at % size for at, size in point), position))
    return _apply(data, updates, writes, reduction, True)


def _apply(data, updates, writes, reduction, include_self):
    is_float = data.dtype.kind not in "biu"
    result = data.astype(np.float64) if is_float else data.copy()
    counts = np.full(data.shape, int(include_self))
    with np.errstate(all="ignore"):
        for target, source in writes:
            value = updates[source].astype(result.dtype)
            is_first = reduction == "none" or not np.any(counts[target])
            result[target] = value if is_first else _COMBINE[reduction](result[target], value)
            counts[target] += 1
        if reduction == "mean":
            divisors = np.maximum(counts, 1)
            result = result / divisors if is_float else result.astype(np.int64) // divisors
        return result.astype(data.dtype)


def assert_marked(outputs, message=""):
    """Each output shows a failed check: it is all NaN, or all the least integer of its type."""
    for output in outputs:
        assert output.size, message
        is_mark = output == np.iinfo(output.dtype).min if output.dtype.kind == "i" else output != output
        assert is_mark.all(), f"{message} {output}"


def assert_close(actual, expected, message=""):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), message
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected, err_msg=message)
    else:
        tolerance = {"float16": 2e-3, "bfloat16": 1.6e-2}.get(expected.dtype.name, 1e-4)
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=message)
