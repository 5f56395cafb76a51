"""Values that are hard to order or to take apart: ties, neighbours and the ends of their type."""

import numpy as np


def hard_values(random, dtype, shape):
    dtype = np.dtype(dtype)
    if dtype == np.bool_:
        return random.random(shape) < 0.5
    count, bits = max(int(np.prod(shape)) // 12, 4), np.dtype(f"uint{8 * dtype.itemsize}")
    drawn = random.integers(0, np.iinfo(bits).max, count, bits, endpoint=True)
    powers = (bits.type(1) << random.integers(0, 8 * dtype.itemsize, count).astype(bits)).astype(bits)
    pool = np.concatenate([drawn, drawn + 1, drawn ^ powers, powers, powers - 1, ~powers]).view(dtype)
    if dtype.kind in "iu":
        ends = [0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).min + 1]
    else:
        ends = [sign * end for sign in (1, -1) for end in (0.0, 1.0, 2.0, np.inf, np.nan)]
        ends += list((np.array([np.inf, -np.inf], dtype).view(bits) - 1).view(dtype))
    is_end = random.random(shape) < 0.2
    return np.where(is_end, random.choice(np.array(ends, dtype), shape), random.choice(pool, shape))
