"""Floats as keys without NaN, for TensorRT's own layers that rank: they leave the place of a NaN open."""

import math
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from trtscatter.emit.builder import Builder
from trtscatter.emit.element_types import widened
from trtscatter.ir.nodes import attribute, operand


class NanKeys(NamedTuple):
    """Three adjacent floats at one end of a type: the keys of a NaN, of the infinity and of the last number.

    Any other number is its own key. To make room, the few from `last` on share that one.
    """

    nan: float
    infinity: float
    last: float

    @staticmethod
    def ending_at(nan: float, dtype: ir.DataType) -> "NanKeys":
        """Return the keys in which a NaN becomes `nan`, whose sign says at which end it ranks."""
        number = dtype.numpy().type
        infinity = np.nextafter(number(nan), number(0))
        return NanKeys(nan, float(infinity), float(np.nextafter(infinity, number(0))))

    def encode(self, b: Builder, values: ir.Value) -> ir.Value:
        is_infinite = b.op("Equal", values, math.copysign(math.inf, self.nan))
        ends = b.op("Where", is_infinite, b.scalar(self.infinity, b.dtype(values)), self.last)
        ends = b.op("Where", b.op("IsNaN", values), self.nan, ends)
        return b.op("Where", b.op("Less" if self.nan > 0 else "Greater", values, self.last), values, ends)


def top_k_with_nans(b: Builder, node: ir.Node, data: ir.Value) -> list[ir.Value]:
    """Emit a TopK like `node` on `data`, with NaN as the largest value, as in PyTorch."""
    wide, k, axis = widened(b, data), operand(node, 1), attribute(node, "axis", -1)
    keys = NanKeys.ending_at(math.inf, b.dtype(wide)).encode(b, wide)
    _, positions = b.node("TopK", [keys, k], dict(node.attributes), [b.dtype(keys), ir.DataType.INT64])
    return [b.op("GatherElements", data, positions, axis=axis), positions]
