"""PyTorch's `cumprod` and ONNX's CumProd, which no TensorRT has, as our Scan."""

from typing import Any

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.emit.builder import INT64, Builder
from trtscatter.emit.element_types import type_obstacle
from trtscatter.emit.torch_operators import FROM_TORCH, Exporter
from trtscatter.ir.nodes import attribute, operand, optional_operand
from trtscatter.ir.operators import Trait, declare
from trtscatter.operations.scan import SCAN
from trtscatter.options import Settings
from trtscatter.passes.replacement import Matches, Moment, Replacement

CUM_PROD = declare("CumProd", Trait.OVERFLOWS)


@FROM_TORCH.of("aten.cumprod.default")
def _from_torch(t: Exporter, self: Any, dim: int, *, dtype: int | None = None) -> Any:
    usual = self.dtype if self.dtype.is_floating_point() else INT64
    terms = t.op.Cast(self, to=usual if dtype in (None, -1) else dtype)
    return t.own(SCAN, terms, axis=dim % t.rank(self), reduction="mul") if t.rank(self) else terms


def _match(analysis: Analysis, settings: Settings) -> Matches:
    facts, found = analysis.facts, dict[ir.Node, str | None]()
    for node in analysis.nodes_of(CUM_PROD):
        data, axis = facts[optional_operand(node, 0)], facts[optional_operand(node, 1)].ints()
        is_valid = axis and -(data.rank or 0) <= axis[0] < (data.rank or 0)
        found[node] = type_obstacle(data, settings.target) or (None if is_valid else "its axis is not known")
    return found


def _emit(b: Builder, node: ir.Node) -> list[ir.Value]:
    data, axis = operand(node, 0), (b.facts[node.inputs[1]].ints() or [0])[0]
    options = {name: attribute(node, name, 0) for name in ("exclusive", "reverse")}
    options |= {"axis": axis % len(b.facts[data].sizes), "reduction": "mul"}
    return list(b.node(SCAN, [data], options, [b.dtype(data)]))


AS_SCAN = Replacement(
    name="scan",
    summary="a scan by blocks",
    moment=Moment.BEFORE_PADDING,
    operators={CUM_PROD},
    match=_match,
    emit=_emit,
)
