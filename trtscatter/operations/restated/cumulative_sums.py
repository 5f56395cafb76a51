"""CumSum, for the releases that loop over its elements and for those that mistake one for another."""

import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.emit.builder import Builder
from trtscatter.emit.element_types import type_obstacle
from trtscatter.emit.respelling import copied
from trtscatter.ir.nodes import operand
from trtscatter.legality.judge import Violation
from trtscatter.legality.use import Use
from trtscatter.legality.value_faults import twin_number
from trtscatter.operations.scan import ScanOptions, scanned
from trtscatter.passes.restating import restates
from trtscatter.primitives.blocks import lengthened


def _axis(use: Use) -> int:
    return (use.fact(1).ints() or [0])[0] % use.rank


def _unknown_axis(violation: Violation) -> str | None:
    return None if violation.use.fact(1).ints() else "its axis is not known before the model runs"


def _scan_obstacle(violation: Violation) -> str | None:
    """The scan's fusion barriers are scatters, so it cannot stand where the target takes none."""
    use = violation.use
    if use.node.outputs[0] in use.analysis.shape_tensors:
        return "it computes a shape"
    if not (use.target.scatters_selected_rows or im.is_made_of_input_sizes(*use.shape)):
        return "its size may depend on the data; give --remove-nonzero"
    return type_obstacle(use.fact(0), use.target)


@restates("long loop", summary="a scan by blocks", obstacle=_scan_obstacle)
def sum_by_blocks(b: Builder, use: Use) -> list[ir.Value]:
    options = ScanOptions(_axis(use), "add", use.get("exclusive", 0), use.get("reverse", 0))
    return [scanned(b, operand(use.node, 0), options)]


@restates("twin sums", summary="a sum of a longer copy, cut back", obstacle=_unknown_axis)
def sum_longer_copy(b: Builder, use: Use) -> list[ir.Value]:
    """Append zeros, another number for each twin. The builder sees through a copy of the same shape."""
    axis, length = _axis(use), use.shape[_axis(use)]
    longer = lengthened(b, operand(use.node, 0), use.shape, axis, length + twin_number(use), 0)
    (sums,) = copied(b, use.node, [longer, operand(use.node, 1)])
    return [b.slice(sums, axis, 0, length)]
