"""The arithmetic of each reduction, as PyTorch does it."""

import onnx_ir as ir

from trtscatter.emit.builder import Builder, Operand
from trtscatter.emit.element_types import wrapped
from trtscatter.passes.scatter.normal_form import Scatter
from trtscatter.primitives.reduce import combine


def finished(b: Builder, scatter: Scatter, data: ir.Value, reduced: ir.Value, count: Operand) -> ir.Value:
    """The new value of an element that `count` updates reached, which together gave `reduced`."""
    total = combine(b, scatter.reduction, data, reduced) if scatter.include_self else reduced
    if scatter.reduction in ("add", "mul", "mean"):
        total = wrapped(b, total, scatter.site.dtype)
    if scatter.reduction != "mean":
        return total
    divisor = b.op("Add", count, 1) if scatter.include_self else b.op("Max", count, 1)
    return divide(b, total, b.cast(divisor, b.dtype(total)))


def divide(b: Builder, total: ir.Value, count: ir.Value) -> ir.Value:
    """Integers round down in PyTorch and toward zero in Div."""
    quotient = b.op("Div", total, count)
    if b.dtype(total).is_floating_point():
        return quotient
    rounded_up = b.op("Greater", b.op("Mul", quotient, count), total)
    return b.op("Sub", quotient, b.cast(rounded_up, b.dtype(total)))
