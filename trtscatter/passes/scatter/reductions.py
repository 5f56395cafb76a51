"""The arithmetic of each reduction, as PyTorch does it."""

import onnx_ir as ir

from trtscatter.emit.builder import Builder, Operand
from trtscatter.emit.element_types import wrapped
from trtscatter.passes.scatter.normal_form import Scatter
from trtscatter.primitives.reduce import combine


def finished(b: Builder, scatter: Scatter, data: ir.Value, reduced: ir.Value, count: Operand) -> ir.Value:
    """Return the new value of `data`, given the `count` updates that reached it, reduced to `reduced`."""
    total = combine(b, scatter.reduction, data, reduced) if scatter.include_self else reduced
    if scatter.reduction in ("add", "mul", "mean"):
        total = wrapped(b, total, scatter.site.dtype)
    if scatter.reduction != "mean":
        return total
    divisor = b.op("Add", count, 1) if scatter.include_self else b.op("Max", count, 1)
    divisor = b.cast(divisor, dtype := b.dtype(total))
    quotient = b.op("Div", total, divisor)
    if dtype.is_floating_point():
        return quotient
    # Integers round down in PyTorch and toward zero in Div.
    return b.op("Sub", quotient, b.cast(b.op("Greater", b.op("Mul", quotient, divisor), total), dtype))
