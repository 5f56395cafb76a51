"""Our Scan: the running sum, product, maximum or minimum along an axis.

    trtscatter::Scan(data; axis, reduction, exclusive, reverse) -> running

`reduction` is "add", "mul", "max", "min" or "logaddexp", and the other attributes are CumSum's. As in
PyTorch a NaN wins a maximum or minimum, and integers overflow.
"""

from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import Along, Fact, Inputs, Interval
from trtscatter.analysis.transfer import OUTLINES, PROPERTIES, Outline, Properties
from trtscatter.emit.builder import Builder
from trtscatter.emit.element_types import widen, wrapped
from trtscatter.emit.own_operations import EXPANSIONS, Expansion
from trtscatter.emit.torch_operators import FROM_TORCH, Exporter
from trtscatter.ir import dims
from trtscatter.ir.nodes import attribute, operand
from trtscatter.ir.operators import Trait, declare_own
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import PADDING, Step
from trtscatter.primitives.scan import identity_of_scan, running

SCAN = declare_own("Scan", Trait.OVERFLOWS)


@dataclass(frozen=True)
class ScanOptions:
    """The attributes of a Scan."""

    # Not negative.
    axis: int
    reduction: str
    exclusive: int = 0
    reverse: int = 0

    @staticmethod
    def of(node: ir.Node) -> "ScanOptions":
        return ScanOptions(**{name: attribute(node, name) for name in node.attributes})


@FROM_TORCH.of("trtscatter.running.default")
def _from_substitute(t: Exporter, terms: Any, dim: int, reduction: str) -> Any:
    return t.own(SCAN, terms, axis=dim, reduction=reduction)


@FROM_TORCH.of("aten.logcumsumexp.default", "aten._logcumsumexp.default")
def _from_logcumsumexp(t: Exporter, self: Any, dim: int) -> Any:
    """Replace the exporter's form, in which a row's maximum makes all terms far below it underflow."""
    return _from_substitute(t, self, dim % t.rank(self), "logaddexp") if t.rank(self) else t.op.Identity(self)


@OUTLINES.of(SCAN)
def _outlines(node: ir.Node, inputs: Inputs) -> list[Outline]:
    return [(inputs[0].dtype, inputs[0].shape)]


@PROPERTIES.of(SCAN)
def _properties(node: ir.Node, inputs: Inputs, position: int, output: Fact) -> Properties:
    scan, terms = ScanOptions.of(node), im.of(inputs[0])
    ascending = Along() if scan.reverse else Along(False, frozenset({scan.axis}))
    if scan.reduction in ("max", "min") and not scan.exclusive:
        return Properties(terms, order=ascending if scan.reduction == "max" else Along())
    if scan.reduction != "add" or output.dtype is None:
        return Properties()
    sums = im.multiply(terms, Interval(0, output.sizes[scan.axis]))
    if sums is None or not im.fits(sums, output.dtype):
        return Properties()
    return Properties(sums, order=ascending if dims.at_most(0, terms.low) else Along())


@PADDING.of(SCAN)
def _padded(s: Step) -> list[Padded]:
    scan, source = ScanOptions.of(s.node), s.input(0)
    cleared = s.cleared(source, identity_of_scan(scan.reduction, s.b.dtype(source.value)), [scan.axis])
    return [Padded(s.copy([cleared])[0], source.shape)]


def _expand(b: Builder, node: ir.Node) -> list[ir.Value]:
    return [scanned(b, operand(node, 0), ScanOptions.of(node))]


def scanned(b: Builder, data: ir.Value, scan: ScanOptions) -> ir.Value:
    """Emit the scan in standard layers."""
    shape = b.facts[data].sizes
    outer, length, inner = (
        dims.product(shape[: scan.axis]),
        shape[scan.axis],
        dims.product(shape[scan.axis + 1 :]),
    )

    def flipped(rows: ir.Value) -> ir.Value:
        return (
            b.op("Gather", rows, b.op("Sub", length - 1, b.arange(length)), axis=1) if scan.reverse else rows
        )

    def swapped(rows: ir.Value, *sizes: dims.Dim) -> ir.Value:
        return rows if inner == 1 else b.op("Transpose", b.reshape(rows, (outer, *sizes)), perm=[0, 2, 1])

    rows = flipped(b.reshape(swapped(widen(b, data), length, inner), (outer * inner, length)))
    rows = flipped(running(b, rows, outer * inner, length, scan.reduction, exclusive=bool(scan.exclusive)))
    result = b.reshape(swapped(rows, inner, length), shape)
    return b.cast(wrapped(b, result, b.dtype(data)), b.dtype(data))


EXPANSIONS.add({SCAN: Expansion(name="scan", summary="a scan by blocks", emit=_expand)})
