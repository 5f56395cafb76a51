"""Working in pieces where a tensor has more elements than the target takes, be it the user's or a lowering's.

`analysis/pieces.py` finds the pieces. Their bounds are constants, so at a small shape some are empty.
"""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.pieces import Cut, OperandCuts, Tiler, Tiling
from trtscatter.emit.builder import Builder
from trtscatter.emit.respelling import copied
from trtscatter.ir import dims
from trtscatter.ir.dims import Shape
from trtscatter.ir.nodes import attribute, is_read, operand, operator, opset
from trtscatter.ir.operators import RESHAPES
from trtscatter.ir.upgrade import OLDEST_OPSET
from trtscatter.options import Settings
from trtscatter.passes.replacement import Matches, Moment, Replacement
from trtscatter.primitives.reduce import REDUCERS, combine

_REDUCTIONS = {op_type: reduction for reduction, op_type in REDUCERS.items()}


def _match(analysis: Analysis, settings: Settings) -> Matches:
    # An older model has been raised by now if pieces can repair it.
    return _readers(analysis, settings) if opset(analysis.model) >= OLDEST_OPSET else {}


def _readers(analysis: Analysis, settings: Settings) -> Matches:
    """Match the nodes that read a large tensor and give none. The large ones go away with them."""
    if (limit := settings.target.largest_volume) is None:
        return {}
    tiler, found = Tiler(analysis.facts, limit), dict[ir.Node, str | None]()
    for node in analysis.nodes:
        if (
            any(map(tiler.is_large, node.inputs))
            and not any(map(tiler.is_large, node.outputs))
            and is_read(node)
        ):
            is_size = operator(node) == "Shape" and tiler.is_computable(analysis.facts[node.inputs[0]].sizes)
            found[node] = None if is_size or tiler.tiling(node) else "no axis of it can be cut into pieces"
    return found


def _parts(analysis: Analysis, settings: Settings) -> dict[ir.Node, str]:
    """Return the nodes of the large tensors that nothing reads whole any more."""
    matches = _readers(analysis, settings)
    if None not in matches.values() or (limit := settings.target.largest_volume) is None:
        return {}
    tiler, gone = Tiler(analysis.facts, limit), dict[ir.Node, str]()
    for node in reversed(analysis.nodes):
        is_inner = any(map(tiler.is_large, node.outputs)) and not any(
            v.is_graph_output() for v in node.outputs
        )
        if is_inner and all(user in gone or matches.get(user, "") is None for user in node.successors()):
            gone[node] = ""
    return gone


def _emit(b: Builder, node: ir.Node) -> list[ir.Value]:
    if operator(node) == "Shape":
        return [b.sizes(b.facts[operand(node, 0)].sizes[attribute(node, "start") : attribute(node, "end")])]
    assert b.target.largest_volume is not None
    tiling = Tiler(b.facts, b.target.largest_volume).tiling(node)
    assert tiling is not None
    pieces = [_Tile(b, tiling, number).of(node) for number in range(tiling.count)]
    if tiling.axis is None:
        (total,), *others = pieces
        for (other,) in others:
            total = combine(b, _REDUCTIONS[node.op_type], total, other)
        return [total]
    # The Reshape changes nothing, but tells the fixed model's analysis what the pieces add up to.
    return [
        b.reshape(b.op("Concat", *parts, axis=tiling.axis), b.facts[old].sizes)
        for old, parts in zip(node.outputs, zip(*pieces, strict=True), strict=True)
    ]


class _Tile:
    """One piece of a tiling."""

    def __init__(self, b: Builder, tiling: Tiling, number: int) -> None:
        self._b, self._tiling, self._number = b, tiling, number
        self._made: dict[Cut, ir.Value] = {}

    def of(self, node: ir.Node) -> Sequence[ir.Value]:
        for cut, operands in self._tiling.inner.items():
            self._made[cut] = self._computed(cut, operands)[cut.value.index() or 0]
        if self._tiling.axis is None:
            return copied(self._b, node, self._operands(node, self._tiling.operands))
        return self._computed(Cut(node.outputs[0], self._tiling.axis), self._tiling.operands)

    def _computed(self, cut: Cut, cuts: OperandCuts) -> Sequence[ir.Value]:
        b, node = self._b, cut.value.producer()
        assert node is not None
        operands = self._operands(node, cuts)
        if node.op_type == "ConstantOfShape":
            return copied(b, node, [b.sizes(self._shape(cut))])
        if node.op_type == "Expand":
            return copied(b, node, [operands[0], b.sizes(self._shape(cut))])
        if node.op_type in RESHAPES:
            return [b.op("Reshape", operands[0], b.sizes(self._shape(cut)), allowzero=1)]
        return copied(b, node, operands)

    def _operands(self, node: ir.Node, cuts: OperandCuts) -> list[Any]:
        return [self._sliced(cuts[at]) if at in cuts else value for at, value in enumerate(node.inputs)]

    def _sliced(self, cut: Cut) -> ir.Value:
        return self._made.get(cut) or self._b.slice(cut.value, cut.axis, *self._bounds(cut))

    def _bounds(self, cut: Cut) -> tuple[int, int]:
        step, is_last = self._tiling.step * cut.scale, self._number == self._tiling.count - 1
        return self._number * step, dims.MAX_SIZE if is_last else (self._number + 1) * step

    def _shape(self, cut: Cut) -> Shape:
        shape, (start, end) = self._b.facts[cut.value].sizes, self._bounds(cut)
        # In the form in which the analysis writes the length of a Slice.
        size = shape[cut.axis]
        last = size if end == dims.MAX_SIZE else dims.minimum(end, size)
        return dims.with_size(shape, cut.axis, dims.maximum(last - dims.minimum(start, size), 0))


IN_PIECES = Replacement(
    name="pieces",
    summary="computed in pieces of fewer than 2^31 elements",
    moment=Moment.LAST,
    match=_match,
    emit=_emit,
    parts=_parts,
)
