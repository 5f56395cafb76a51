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
        terms = b.op("Where", b.op("Less", sources, 0), 0, earlier)
        if target.has_integer_reduce:
            values = b.reduce("ReduceSum", terms, 2)
        else:
            values = _added_in_pairs(b, terms, len(distances), length)
    return values


def _added_in_pairs(b: Builder, terms: ir.Value, count: int, length: Dim) -> ir.Value:
    """Not a float ReduceSum, which a build with the FP16 flag may run in half precision."""
    while count > 1:
        count //= 2
        terms = b.op("Add", b.slice(terms, 2, 0, count), b.slice(terms, 2, count))
    total = b.op("Squeeze", terms, b.constant([2]))
    # A scatter that moves nothing keeps the builder from fusing the levels into one huge expression.
    positions = b.op("Expand", b.arange(length), b.op("Shape", total))
    return b.op("ScatterElements", total, positions, total, axis=1)
