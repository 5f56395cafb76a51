"""Integer arithmetic that ONNX has no operator for."""

import onnx_ir as ir

from trtscatter.emit.builder import Builder, Operand


def floor_divmod(
    b: Builder, dividend: ir.Value, divisor: Operand, *, may_be_negative: bool = True
) -> tuple[ir.Value, ir.Value]:
    """Python's `divmod`, for a positive divisor. Div rounds toward zero."""
    quotient, rest = b.op("Div", dividend, divisor), b.remainder(dividend, divisor)
    if not may_be_negative:
        return quotient, rest
    borrows = b.op("Less", rest, 0)
    return (
        b.op("Where", borrows, b.op("Sub", quotient, 1), quotient),
        b.op("Where", borrows, b.op("Add", rest, divisor), rest),
    )
