"""`x[mask] = number` for a mask of fewer axes than `x`, as TorchScript's exporter writes it.

It writes the nodes of `masked_fill`. But an index addresses the first axes, and `Where` broadcasts its
condition against the last.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains.interval_math import is_made_of_input_sizes
from trtscatter.analysis.facts import Facts
from trtscatter.emit.builder import BOOL, Builder
from trtscatter.ir import dims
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
        if (shapes := _mask_and_data(node, analysis.facts)) is not None:
            is_first = _is_for_first_axes(*shapes)
            if is_first is not False:
                (found.certain if is_first else found.ambiguous).append(node)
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


def _is_for_first_axes(mask: Shape, data: Shape) -> bool | None:
    """Return whether the mask is meant for the data's first axes, or None if it may be for either end."""
    first, last = data[: len(mask)], data[-len(mask) :]
    if all(size == 1 for size in mask) or any(map(_differ, mask, first)):
        return False
    if any(_differ(a, b) and 1 not in (a, b) for a, b in zip(mask, last, strict=True)):
        return True
    pins_last = any(map(_pins, mask, last))
    if mask == first:
        return pins_last or None
    if first == last:
        return None
    # The names of the axes do not settle it. An axis may be declared dynamic and still have only one size.
    shares_last = any(a == b and not isinstance(a, int) for a, b in zip(mask, last, strict=True))
    if shares_last or any(map(_pins, mask, first)):
        return False
    fits_first = all(a == b for pair in zip(mask, first, strict=True) for a, b in _seen(pair))
    fits_last = all(a in (1, b) or b == 1 for pair in zip(mask, last, strict=True) for a, b in _seen(pair))
    corners = dims.corners(*mask, *data)
    if fits_first != fits_last and corners:
        return fits_first
    if fits_first and any(max(sizes[: len(mask)]) > 1 for sizes in corners.values()):
        return None
    return None if pins_last else False


def _seen(sizes: tuple[Dim, Dim]) -> Iterable[tuple[int, ...]]:
    """Return the two sizes at the profile's and the given shapes."""
    return dims.corners(*sizes).values()


def _differ(a: Dim, b: Dim) -> bool:
    return isinstance(a, int) and isinstance(b, int) and a != b


def _pins(mask: Dim, data: Dim) -> bool:
    """Return whether a dynamic axis of an input would have to keep one size for the two to meet."""
    return isinstance(data, int) and data != 1 and not isinstance(mask, int) and is_made_of_input_sizes(mask)
