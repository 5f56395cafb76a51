"""`x[mask] = number` for a mask of fewer axes than `x`, as TorchScript's exporter writes it.

It writes the nodes of `masked_fill`. But an index addresses the first axes, and `Where` broadcasts its
condition against the last.
"""

from dataclasses import dataclass, field

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains.interval_math import is_made_of_input_sizes
from trtscatter.analysis.facts import Facts
from trtscatter.emit.builder import BOOL, Builder
from trtscatter.ir.dims import Dim, Shape
from trtscatter.ir.nodes import is_from_dynamo, is_own, operand, producer_of
from trtscatter.options import Settings
from trtscatter.passes.base import PassResult, WorkingCopy, rewritten


@dataclass(frozen=True)
class RowMasks:
    # The Where nodes whose mask fits only the first axes.
    certain: list[ir.Node] = field(default_factory=list)
    # Those whose mask fits the first axes, and may fit the last too.
    ambiguous: list[ir.Node] = field(default_factory=list)


def find_row_masks(analysis: Analysis, _: Settings) -> RowMasks:
    found = RowMasks()
    for node in analysis.nodes_of("Where") if analysis.model.producer_name == "pytorch" else ():
        if (shapes := _mask_and_data(node, analysis.facts)) is None:
            continue
        mask, data = shapes
        first, last = data[: len(mask)], data[-len(mask) :]
        if any(map(_cannot_broadcast, mask, last)):
            if not any(map(_differ, mask, first)):
                found.certain.append(node)
        elif mask == first and any(size != 1 for size in mask):
            found.ambiguous.append(node)
    return found


def restore_row_masks(copy: WorkingCopy) -> PassResult:
    """Give each mask that fits only the first axes the further axes that make it broadcast so."""
    if nodes := copy.matched(find_row_masks).certain:
        b = Builder(copy.model, copy.analysis.facts, copy.settings)
        for node in nodes:
            b.before(node)
            mask, data = (b.facts[node.inputs[at]].sizes for at in (0, 2))
            node.replace_input_with(0, b.unsqueeze(operand(node, 0), *range(len(mask), len(data))))
        b.finish()
    return rewritten(nodes, "reindex", "the mask put on the first axes")


def _mask_and_data(node: ir.Node, facts: Facts) -> tuple[Shape, Shape] | None:
    """Return the two shapes if the node fills with one number, under a mask of fewer axes than the data."""
    if len(node.inputs) != 3 or None in node.inputs or is_from_dynamo(node) or is_own(node):
        return None
    # `torch.where` is exported without this needless cast.
    cast = producer_of(operand(node, 0), "Cast")
    mask, number, data = (facts[value] for value in node.inputs)
    if cast is None or facts[cast.inputs[0]].dtype != BOOL or number.shape != ():
        return None
    if not mask.shape or data.shape is None or len(mask.shape) >= len(data.shape):
        return None
    return mask.shape, data.shape


def _differ(a: Dim, b: Dim) -> bool:
    return isinstance(a, int) and isinstance(b, int) and a != b


def _cannot_broadcast(mask: Dim, data: Dim) -> bool:
    """Return whether the sizes differ, or a dynamic axis of an input would have to keep one size."""
    return isinstance(data, int) and 1 not in (mask, data) and mask != data and is_made_of_input_sizes(mask)
