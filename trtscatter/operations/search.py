"""Our Search: PyTorch's `searchsorted`, as a binary search that is unrolled so that TensorRT fuses it.

    trtscatter::Search(ascending, values, length; right, sorted) -> positions

Each row of `values` is looked up in its row of `ascending` or, if that has one axis, all are. Only the first
`length` elements of a row count, or without that operand all. It probes where PyTorch does, so the two agree
even on NaN and on rows that are out of order. `sorted` says that a check rules both out.
"""

from typing import Any

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import Along, Fact, Inputs, Interval
from trtscatter.analysis.transfer import FOLDS, OUTLINES, PROPERTIES, Outline, Properties
from trtscatter.emit.builder import INT32, INT64, Builder
from trtscatter.emit.own_operations import EXPANSIONS, Expansion
from trtscatter.emit.torch_operators import FROM_TORCH, Exporter
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import attribute, operand, optional_operand
from trtscatter.ir.operators import Trait, declare_own
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import PADDING, Step
from trtscatter.primitives.barriers import BY_PROBES, cheap_to_repeat
from trtscatter.primitives.blocks import lengthened, within_profile
from trtscatter.primitives.search import search_sorted, searchable
from trtscatter.primitives.segments import segments_of_guarded_keys

SEARCH = declare_own("Search", Trait.DISCONTINUOUS)


@FROM_TORCH.of("aten.searchsorted.Tensor")
def _from_torch(t: Exporter, ascending: Any, values: Any, *, right: bool = False) -> Any:
    """Translate the one form to which `pytorch.substitutes.search` has reduced all others."""
    return t.own(SEARCH, t.widened(ascending), t.widened(values), right=int(right))


@FROM_TORCH.of("trtscatter.search_ascending.default")
def _from_substitute(t: Exporter, ascending: Any, values: Any, right: bool) -> Any:
    return t.own(SEARCH, ascending, values, right=int(right), sorted=1)


@OUTLINES.of(SEARCH)
def _outlines(node: ir.Node, inputs: Inputs) -> list[Outline]:
    return [(INT64, inputs[1].shape)]


@PROPERTIES.of(SEARCH)
def _properties(node: ir.Node, inputs: Inputs, position: int, output: Fact) -> Properties:
    ascending, values = inputs[:2]
    # Two searches of one row take the same steps until the greater value goes right. So the positions rise
    # with the values, even if the row is out of order.
    last = frozenset({len(output.sizes) - 1})
    order = values.order if ascending.rank == 1 else Along(False, values.order.axes & last)
    return Properties(Interval(0, ascending.sizes[-1]), order=order)


@FOLDS.of(SEARCH)
def _folded(
    node: ir.Node, ascending: np.ndarray, values: np.ndarray, *length: np.ndarray
) -> np.ndarray | None:
    if length or ascending.ndim != 1 or values.dtype.kind != "i" or (ascending[1:] < ascending[:-1]).any():
        return None
    return np.asarray(
        np.searchsorted(ascending, values, "right" if attribute(node, "right") else "left"), np.int64
    )


@PADDING.of(SEARCH)
def _padded(s: Step) -> list[Padded]:
    ascending, values = s.input(0), s.input(1)
    for axis, size in enumerate(values.shape[: ascending.rank - 1]):
        s.require_equal(ascending.shape[axis], size)
        ascending = s.fitted(ascending, axis, size)
    length = ascending.shape[-1]
    operands = [ascending.value, values.value, *([s.b.scalar(length)] if s.counts.varies(length) else [])]
    return [Padded(s.copy(operands)[0], values.shape)]


def _expand(b: Builder, node: ir.Node) -> list[ir.Value]:
    ascending, values, real = operand(node, 0), operand(node, 1), optional_operand(node, 2)
    shape = b.facts[ascending].sizes
    axis, length = len(shape) - 1, shape[-1]
    real = None if real is None else b.cast(real, INT32)
    if attribute(node, "sorted") and not axis:
        if dims.largest(length) >= dims.MAX_SIZE and _counts_from_zero(b.facts[values]):
            return _bounded(b, _passed(b, node, length, real), length, 1)
        # Fewer operations a step, which differ from PyTorch's only on a row that is out of order.
        wanted = b.unsqueeze(b.flatten(b.cast(values, b.dtype(ascending))), 0)
        row = searchable(b, b.unsqueeze(ascending, 0), length)
        found = search_sorted(b, row, 1, length, wanted, right=bool(attribute(node, "right")), real=real)
        return _bounded(b, b.reshape(found, b.facts[node.outputs[0]].sizes), length, b.facts[values].rank)
    # A search that has ended may probe one place past the row.
    rows = lengthened(b, within_profile(b, ascending, shape, axis), shape, axis, length + 1, 0)
    rows = searchable(b, rows, length, axis)
    # The first step is on scalars: TensorRT-RTX cannot fold a filled tensor with a length past 2^24.
    low, high = b.constant(0, INT32), b.scalar(length, INT32) if real is None else real
    for step in range(max(dims.largest(length).bit_length(), 1)):
        middle = b.op("Add", low, b.op("Div", b.op("Sub", high, low), 2))
        places = middle if step else b.op("Expand", middle, b.op("Shape", values))
        probed = b.op("GatherElements" if axis else "Gather", rows, places, axis=axis)
        is_past = b.op("Greater" if attribute(node, "right") else "GreaterOrEqual", probed, values)
        after = b.op("Min", b.op("Add", middle, 1), high)
        low, high = b.op("Where", is_past, low, after), b.op("Where", is_past, middle, high)
    return _bounded(b, low, length, b.facts[values].rank)


def _counts_from_zero(values: Fact) -> bool:
    """Return whether the values are proved to be `arange(n)`."""
    rises = values.order.everywhere and values.distinct.everywhere
    if values.rank != 1 or values.interval is None or not rises:
        return False
    return im.within(values.interval, Interval(0, values.sizes[0] - 1))


def _passed(b: Builder, node: ir.Node, length: Dim, real: ir.Value | None) -> ir.Value:
    """Search for 0, 1, 2 and so on by counting each key's run. With no bound a search would take 31 steps."""
    (count,), keys = b.facts[node.inputs[1]].sizes, operand(node, 0)
    # Each key becomes the first value that counts it, or `count` if none does.
    step = 0 if attribute(node, "right") else 1
    first = b.op("Where", b.op("Less", keys, 0), 0, b.op("Add", keys, step) if step else keys)
    keys = b.cast(b.op("Where", b.op("Less", keys, count), first, count), INT32)
    if real is not None:
        keys = b.op("Where", b.op("Less", b.arange(length), real), keys, count)
    offsets = segments_of_guarded_keys(b, b.unsqueeze(keys, 0), 1, length, count).offsets
    return b.reshape(b.slice(offsets, 1, 1), (count,))


def _bounded(b: Builder, positions: ir.Value, length: Dim, rank: int | None) -> list[ir.Value]:
    # Whatever reads a deep search may repeat it, and a chain of them multiplies their trees.
    positions = cheap_to_repeat(b, positions, 0, BY_PROBES) if rank else positions
    # The clamp changes no value, but lets `check` and `validate` bound the positions in the fixed file.
    return [b.cast(b.op("Min", b.op("Max", positions, 0), length), INT64)]


EXPANSIONS.add({SEARCH: Expansion(name="search", summary="an unrolled binary search", emit=_expand)})
