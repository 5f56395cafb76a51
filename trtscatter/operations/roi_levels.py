"""The loop of multi-scale RoIAlign over the levels of a feature pyramid, as one PoolRegions.

    for level, (features, scale) in enumerate(pyramid):
        rows = torch.where(levels == level)[0]
        result[rows] = roi_align(features, rois[rows], ...)

Padding would make room for every region at every level, and so pool each that many times.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains.folding import plain_attributes
from trtscatter.analysis.facts import Facts
from trtscatter.emit.builder import BOOL, INT32, Builder
from trtscatter.ir import dims
from trtscatter.ir.checks import Assumption
from trtscatter.ir.nodes import attribute, operand, operator, opset, optional_operand, producer_of
from trtscatter.ir.operators import RESHAPES
from trtscatter.operations.roi_align import ROI_ALIGN, RegionPooling, images_exist, obstacle
from trtscatter.options import Settings
from trtscatter.passes.replacement import Matches, Moment, Replacement

_SCATTERS = ("ScatterElements", "ScatterND")
_COLUMN_STEPS = ("Cast", "Gather", "Identity", "Slice", "Squeeze", "Transpose")


@dataclass(frozen=True)
class _Columns:
    """A tensor that `steps` make from the selected rows of `table`, each row by itself."""

    table: ir.Value
    steps: Sequence[ir.Node]

    def recipe(self, facts: Facts) -> Hashable:
        """Return a key that is equal for two levels if they make the same columns of the same table."""
        return self.table, *(
            (step.op_type, repr(plain_attributes(step)), *(facts[each].number for each in step.inputs[1:]))
            for step in self.steps
        )

    def of_all_rows(self, b: Builder) -> ir.Value:
        value = self.table
        for step in self.steps:
            value = b.op(step.op_type, value, *filter(None, step.inputs[1:]), **plain_attributes(step))
        return value


@dataclass(frozen=True)
class _PyramidLevel:
    """One round of the loop."""

    scatter: ir.Node
    align: ir.Node
    pooling: RegionPooling
    mask: ir.Value
    boxes: _Columns
    images: _Columns

    def recipe(self, facts: Facts) -> Hashable:
        return self.pooling.grid, self.boxes.recipe(facts), self.images.recipe(facts)


def _mask_behind(index: ir.Value, facts: Facts) -> ir.Value | None:
    """Return the vector whose true places `index` lists in order along its first axis, or None."""

    def volume(value: ir.Value | None) -> dims.Dim | None:
        return None if (shape := facts[value].shape) is None else dims.product(shape)

    if (count := volume(index)) is None or facts[index].sizes[:1] != (count,):
        return None
    while (view := producer_of(index, *RESHAPES, "Slice", "Split", "Transpose")) is not None:
        if volume(index := operand(view, 0)) != count:
            return None
    nonzero = producer_of(index, "NonZero")
    return operand(nonzero, 0) if nonzero is not None and facts[nonzero.inputs[0]].rank == 1 else None


def _columns(value: ir.Value, mask: ir.Value, facts: Facts) -> _Columns | None:
    """Trace a tensor back to `table[mask]`, through steps that only pick or cast columns."""
    rows, steps = facts[value].sizes[:1], list[ir.Node]()
    while (node := producer_of(value, "GatherND", *_COLUMN_STEPS)) is not None:
        value, others = operand(node, 0), node.inputs[1:]
        if node.op_type.startswith("Gather") and not attribute(node, "axis", 0):
            is_whole = (facts[value].shape or ())[:1] == facts[mask].shape
            takes_rows = facts[others[0]].rank == (2 if node.op_type == "GatherND" else 1)
            takes_rows &= not attribute(node, "batch_dims") and _mask_behind(operand(node, 1), facts) is mask
            return _Columns(value, steps[::-1]) if is_whole and takes_rows else None
        if (facts[value].shape or ())[:1] != rows or any(facts[each].tensor is None for each in others):
            return None
        steps.append(node)
    return None


def _written_rows(scatter: ir.Node, facts: Facts) -> ir.Value | None:
    """Return the index of a scatter that overwrites whole rows, with one element for each row; else None."""
    data, index, updates = (facts[optional_operand(scatter, at)].shape or () for at in range(3))
    if attribute(scatter, "reduction", "none") != "none" or len(data) != 4 or data[1:] != updates[1:]:
        return None
    if operator(scatter) == "ScatterND":
        return operand(scatter, 1) if len(index) == 2 else None
    expand = producer_of(operand(scatter, 1), "Expand")
    is_by_rows = attribute(scatter, "axis", 0) == 0 and index[1:] == updates[1:]
    return operand(expand, 0) if expand and is_by_rows and facts[expand.inputs[0]].rank == 4 else None


def _level(scatter: ir.Node | None, facts: Facts, settings: Settings, version: int) -> _PyramidLevel | None:
    if scatter is None or (index := _written_rows(scatter, facts)) is None:
        return None
    pooled, target = operand(scatter, 2), settings.target
    while (cast := producer_of(pooled, "Cast")) and facts[cast.inputs[0]].dtype == facts[pooled].dtype:
        pooled = operand(cast, 0)
    align, mask = producer_of(pooled, ROI_ALIGN), _mask_behind(index, facts)
    if align is None or mask is None or obstacle(align, facts, target):
        return None
    pooling = RegionPooling.of(align, version)
    boxes, images = (_columns(value, mask, facts) for value in (pooling.boxes, pooling.images))
    if boxes is None or images is None or facts[scatter.inputs[0]].sizes[:1] != facts[mask].shape:
        return None
    return _PyramidLevel(scatter, align, pooling, mask, boxes, images)


def _levels(last: ir.Node, facts: Facts, settings: Settings, version: int) -> list[_PyramidLevel]:
    """Return the rounds that lead up to this scatter and pool the same boxes alike, in order."""
    found, scatter = list[_PyramidLevel](), producer_of(last.outputs[0], *_SCATTERS)
    while (level := _level(scatter, facts, settings, version)) is not None:
        if found and level.recipe(facts) != found[0].recipe(facts):
            break
        found.insert(0, level)
        data = operand(level.scatter, 0)
        is_private = len(data.uses()) == 1 and not data.is_graph_output()
        scatter = producer_of(data, *_SCATTERS) if is_private else None
    return found


def _match(analysis: Analysis, settings: Settings) -> Matches:
    if ROI_ALIGN not in settings.target.missing_operators:
        return {}
    lasts, inner = list[ir.Node](), set[ir.Node]()
    for scatter in reversed(analysis.nodes_of(*_SCATTERS)):
        if scatter not in inner and (
            found := _levels(scatter, analysis.facts, settings, opset(analysis.model))
        ):
            lasts.insert(0, scatter)
            inner.update(level.scatter for level in found)
    return dict.fromkeys(lasts)


def _emit(b: Builder, last: ir.Node) -> list[ir.Value]:
    found = _levels(last, b.facts, b.settings, b.opset)
    masks = [b.cast(level.mask, BOOL) for level in found]
    boxes, images = found[0].boxes.of_all_rows(b), found[0].images.of_all_rows(b)
    numbers = b.constant(0, INT32)
    for number, (level, mask) in enumerate(zip(found, masks, strict=True)):
        exists = b.is_between(images, -1, b.facts[level.align.inputs[0]].sizes[0])
        assumption = Assumption.about(level.align, images_exist(level.align))
        b.check(b.op("Or", exists, b.op("Not", mask)), assumption)
        numbers = b.op("Where", mask, b.constant(number, INT32), numbers) if number else numbers
    maps = [level.pooling.maps[0] for level in found]
    pooling = RegionPooling(found[0].pooling.grid, maps, boxes, images, numbers if found[1:] else None)
    before = operand(found[0].scatter, 0)
    unwritten = before if (fill := b.facts[before].uniform) is None else b.constant(fill, b.dtype(before))
    return [b.op("Where", b.unsqueeze(b.chain("Or", masks), 1, 2, 3), pooling.as_own_node(b), unwritten)]


AT_ALL_LEVELS = Replacement(
    name="regions",
    summary="each region pooled once, from its own level",
    moment=Moment.FIRST,
    operators={ROI_ALIGN},
    match=_match,
    emit=_emit,
    waits_for_rules=True,
)
