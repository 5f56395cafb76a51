"""Our GroupedMatMul, which every form of a mixture of experts becomes.

    trtscatter::GroupedMatMul(rows, matrices, groups) -> products

`rows` is (R, K), `matrices` is (E, K, N) with a static E above 0, and `groups` is (R,), in any order. Row r
of the result is `rows[r] @ matrices[groups[r]]`, or zeros if that group is E or more. No group is negative.
"""

from typing import Any

import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import Inputs
from trtscatter.analysis.transfer import OUTLINES, Outline
from trtscatter.emit.builder import INT32, Builder
from trtscatter.emit.own_operations import EXPANSIONS, Expansion
from trtscatter.emit.torch_operators import FROM_TORCH, Exporter
from trtscatter.ir import dims
from trtscatter.ir.nodes import operand
from trtscatter.ir.operators import Trait, declare_own
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import PADDING, Step
from trtscatter.primitives.grouped_product import Blocking, grouped_product
from trtscatter.primitives.sort import SortKey

GROUPED_MATMUL = declare_own("GroupedMatMul", Trait.HOLDS_PRODUCTS)
SUMMARY = "rows sorted by expert and multiplied by blocks"


@FROM_TORCH.of("trtscatter.grouped_matmul.default")
def _from_torch(t: Exporter, rows: Any, matrices: Any, groups: Any) -> Any:
    """Translate the operator of `pytorch.substitutes.grouped_products`."""
    return t.own(GROUPED_MATMUL, rows, matrices, groups)


@OUTLINES.of(GROUPED_MATMUL)
def _outlines(node: ir.Node, inputs: Inputs) -> list[Outline]:
    rows, matrices, _ = inputs
    return [(rows.dtype, [(rows.shape or [None])[0], (matrices.shape or [None])[-1]])]


@PADDING.of(GROUPED_MATMUL)
def _padded(s: Step) -> list[Padded]:
    rows, matrices, groups = s.inputs()
    s.require_whole(matrices, range(3))
    s.require_whole(rows, [1])
    s.require_equal(groups.shape[0], rows.shape[0])
    in_no_group = s.cleared(s.fitted(groups, 0, rows.shape[0]), matrices.shape[0])
    return [Padded(s.copy([rows.value, matrices.value, in_no_group])[0], (rows.shape[0], matrices.shape[2]))]


def _expand(b: Builder, node: ir.Node) -> list[ir.Value]:
    rows, matrices, groups = (operand(node, position) for position in range(3))
    count, width, columns = b.facts[matrices].sizes
    sizes, known = Blocking(b.facts[rows].sizes[0], dims.largest(count), width, columns), b.facts[groups]
    largest = sizes.groups - (im.static(im.of(known))[1] < sizes.groups)
    # The Max keeps every index inside its tensor after a failed check.
    keys = b.cast(b.op("Max", b.op("Min", groups, largest), 0), INT32)
    key = SortKey(b.reshape(keys, (1, sizes.rows)), largest)
    return [grouped_product(b, rows, matrices, key, sizes, is_sorted=0 in known.order.axes)]


EXPANSIONS.add({GROUPED_MATMUL: Expansion(name="experts", summary=SUMMARY, emit=_expand)})
