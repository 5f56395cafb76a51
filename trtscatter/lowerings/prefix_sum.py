"""Running totals of int32 values along the second of two axes."""

import numpy as np
import onnx_ir as ir

from trtscatter.graph.builder import INT32, Builder
from trtscatter.graph.dims import Dim
from trtscatter.target import Target

_RADIX_BITS = 3


def prefix_sum(b: Builder, values: ir.Value, length: Dim, bits: int, target: Target) -> ir.Value:
    """Inclusive, for a `length` of at most 2^bits."""
    if target.has_fast_integer_cumsum:
        return b.op("CumSum", values, b.constant(1, INT32))
    # CumSum is a sequential loop there. Each level here adds up eight of the level before.
    positions = b.unsqueeze(b.arange(length), 1)
    for shift in range(0, bits, _RADIX_BITS):
        distances = np.arange(1 << min(_RADIX_BITS, bits - shift)) << shift
        sources = b.op("Sub", positions, b.constant(distances, INT32))
        earlier = b.op("Gather", values, b.op("Max", sources, 0), axis=1)
        values = b.reduce("ReduceSum", b.op("Where", b.op("Less", sources, 0), 0, earlier), 2)
    return values
