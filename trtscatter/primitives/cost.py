"""The units of the cost model, which ranks alternative lowerings and predicts no run time.

A cost is a count of kernels and of four-byte elements read or written, as the builder's log gives
them, and of the steps inside fused kernels, which the log does not show.
"""

from trtscatter.ir import dims
from trtscatter.ir.dims import Dim

KERNEL_LAUNCH = 1_000_000
# A comparison or a cached read that a kernel does without storing it.
FUSED_STEP = 1 / 16
# The size assumed for an unbounded axis.
_TYPICAL_SIZE = 100_000


def typical(size: Dim) -> int:
    """Return the size to assume in a cost: its upper bound, or a default if it has none."""
    bound = dims.largest(size)
    return max(1, bound if bound < dims.MAX_SIZE else _TYPICAL_SIZE)
