"""Masks as rows, and their number of true elements as a size."""

import onnx_ir as ir

from trtscatter.emit.builder import BOOL
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import operand, producer_of
from trtscatter.ir.operators import RESHAPES
from trtscatter.passes.padding.step import Step
from trtscatter.primitives.compact import count_true


def count_of(s: Step, mask: ir.Value) -> Dim:
    """Return the number of true elements as a size. Equivalent forms of one mask get the same symbol."""
    flat, rows, width = row_mask(s, mask)
    return s.counts.new(count_true(s.b, flat, rows), rows) * width


def row_mask(s: Step, value: ir.Value) -> tuple[ir.Value, Dim, Dim]:
    """Return the mask flattened, its length, and how many consecutive elements each value stands for.

    Exporters expand a mask of rows to every element. Counting the rows is cheaper by their width.
    """
    width: Dim = 1
    while value not in s.state.tensors and (node := producer_of(value, "Cast", "Expand", *RESHAPES)):
        source = operand(node, 0)
        if source in s.state.tensors or s.facts[source].dtype != BOOL or s.facts[source].shape is None:
            break
        if node.op_type == "Expand":
            if (repeats := _trailing_repeats(s.tensor(source).shape, s.tensor(value).shape)) is None:
                break
            width *= repeats
        value = source
    mask = s.tensor(value)
    truth, rows = s.b.cast(mask.value, BOOL), dims.product(s.room(mask.shape))
    if (real := s.is_real(mask.shape)) is not None:
        truth = s.b.op("And", truth, real)
    return s.reshaped(truth, [rows]), rows, width


def _trailing_repeats(before: dims.Shape, after: dims.Shape) -> Dim | None:
    kept = [1] * (len(after) - len(before)) + list(before)
    while kept and kept[-1] == 1:
        kept.pop()
    return dims.product(after[len(kept) :]) if tuple(kept) == after[: len(kept)] else None
