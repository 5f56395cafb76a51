"""RoiAlign, and our PoolRegions, which also stands for its loop over the levels of a feature pyramid.

    trtscatter::PoolRegions(boxes, images, maps..., levels; scales, and the fields of BinGrid) -> pooled

Each box is pooled from the map that `levels` names, at that map's scale. With one map there are no `levels`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.axis_indices import INDEX_OPERANDS, AxisIndex
from trtscatter.analysis.fact import Inputs
from trtscatter.analysis.facts import Facts
from trtscatter.analysis.sites import Coordinate
from trtscatter.analysis.transfer import OUTLINES, Outline
from trtscatter.emit.builder import Builder
from trtscatter.emit.element_types import type_obstacle
from trtscatter.emit.own_operations import EXPANSIONS, Expansion
from trtscatter.ir.checks import Assumption
from trtscatter.ir.nodes import attribute, label, operand, operator, optional_operand
from trtscatter.ir.operators import Trait, declare, declare_own
from trtscatter.legality.use import Use
from trtscatter.options import Settings
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import PADDING, Step
from trtscatter.passes.replacement import Matches, Moment, Replacement
from trtscatter.passes.restating import restates
from trtscatter.primitives.regions import BinGrid, pooled_regions
from trtscatter.target import Target

ROI_ALIGN = declare("RoiAlign", Trait.INTERPOLATES)
POOL_REGIONS = declare_own("PoolRegions")
SUMMARY = "weighted gathers of each bin's cells"
_COORDINATES = "coordinate_transformation_mode"


@dataclass(frozen=True)
class RegionPooling:
    """The operands of a RoiAlign or a PoolRegions."""

    grid: BinGrid
    # Each feature map, with the factor from a box's coordinates to the map's.
    maps: Sequence[tuple[ir.Value, float]]
    boxes: ir.Value
    images: ir.Value
    levels: ir.Value | None = None

    @staticmethod
    def of(node: ir.Node, version: int) -> "RegionPooling":
        """Read a node of a model whose opset is `version`."""
        if operator(node) == POOL_REGIONS:
            maps = [(operand(node, 2 + at), scale) for at, scale in enumerate(attribute(node, "scales"))]
            grid = BinGrid(*(attribute(node, field.name) for field in fields(BinGrid)))
            levels = optional_operand(node, 2 + len(maps))
            return RegionPooling(grid, maps, operand(node, 0), operand(node, 1), levels)
        grid = BinGrid(
            height=attribute(node, "output_height", 1),
            width=attribute(node, "output_width", 1),
            ratio=max(attribute(node, "sampling_ratio", 0), 0),
            is_aligned=version >= 16 and attribute(node, _COORDINATES, "half_pixel") == "half_pixel",
            is_max=attribute(node, "mode", "avg") == "max",
        )
        maps = [(operand(node, 0), attribute(node, "spatial_scale", 1.0))]
        return RegionPooling(grid, maps, operand(node, 1), operand(node, 2))

    def as_own_node(self, b: Builder) -> ir.Value:
        values, scales = zip(*self.maps, strict=True)
        operands = [self.boxes, self.images, *values, *filter(None, [self.levels])]
        options = {"scales": list(scales), **{name: int(each) for name, each in vars(self.grid).items()}}
        return b.node(POOL_REGIONS, operands, options, [b.dtype(values[0])])[0]


def images_exist(node: ir.Node) -> str:
    return f"the batch indices of {label(node)} are in range"


@INDEX_OPERANDS.of(ROI_ALIGN)
def _batch_indices(node: ir.Node, analysis: Analysis) -> AxisIndex | None:
    features, images = (analysis.facts[optional_operand(node, at)] for at in (0, 2))
    if not features.shape or not images.is_integer:
        return None
    coordinate = Coordinate(0, features.shape[0], images.interval, wraps=False)
    assumption = Assumption.about(node, images_exist(node))
    return AxisIndex(node, operand(node, 2), coordinate, assumption, unsafe_operand=2)


@OUTLINES.of(POOL_REGIONS)
def _outlines(node: ir.Node, inputs: Inputs) -> list[Outline]:
    bins = attribute(node, "height"), attribute(node, "width")
    return [(inputs[2].dtype, [inputs[0].sizes[0], inputs[2].sizes[1], *bins])]


@PADDING.of(ROI_ALIGN, POOL_REGIONS)
def _padded(s: Step) -> list[Padded]:
    """Pool the padding as empty boxes in the first image, which is cheap and stays inside every buffer."""
    pooling = RegionPooling.of(s.node, s.b.opset)
    count, new = s.tensor(pooling.boxes).shape[0], {}
    for value in filter(None, (pooling.boxes, pooling.images, pooling.levels)):
        rows = s.tensor(value)
        if s.counts.varies(count) or s.counts.varies(rows.shape[0]):
            s.require_equal(rows.shape[0], count)
            s.require_whole(rows, range(1, rows.rank))
            rows = s.fitted(rows, 0, count)
        new[value] = s.cleared(rows, 0)
    for value, _ in pooling.maps:
        features = s.tensor(value)
        s.require_whole(features, [1, 2, 3])
        if s.counts.varies(features.shape[0]):
            is_real = Padded(s.b.op("Less", new[pooling.images], features.shape[0]), (count,))
            s.check(s.cleared(is_real, True), "names only selected images")
        new[value] = features.value
    return s.results(s.copy([new[value] for value in filter(None, s.node.inputs)]), {0: count})


def obstacle(node: ir.Node, facts: Facts, target: Target) -> str | None:
    """Return why the RoiAlign cannot be rewritten, or None if it can."""
    features, boxes, images = (facts[optional_operand(node, at)] for at in range(3))
    for fact in (features, boxes, images):
        if (found := type_obstacle(fact, target)) is not None:
            return found
    widths = [size for size in boxes.sizes[1:] if isinstance(size, int)]
    if (features.rank, boxes.rank, images.rank) != (4, 2, 1) or widths not in ([], [4]):
        return "it needs a map of four axes, boxes of four coordinates, and one batch index for each box"
    if features.is_integer or not images.is_integer:
        return "it needs a map of floats, and batch indices that are integers"
    is_known = attribute(node, "mode", "avg") in ("avg", "max")
    is_known &= attribute(node, _COORDINATES, "half_pixel") in ("half_pixel", "output_half_pixel")
    has_bins = min(attribute(node, name, 1) for name in ("output_height", "output_width")) > 0
    return None if is_known and has_bins else "its mode or its output size is not valid"


def _match(analysis: Analysis, settings: Settings) -> Matches:
    nodes = analysis.nodes_of(*settings.target.missing_operators & {ROI_ALIGN})
    return {node: obstacle(node, analysis.facts, settings.target) for node in nodes}


def _emit(b: Builder, node: ir.Node) -> list[ir.Value]:
    pooling = RegionPooling.of(node, b.opset)
    b.check(b.is_between(pooling.images, -1, b.facts[operand(node, 0)].sizes[0]), images_exist(node))
    return [pooling.as_own_node(b)]


def _expand(b: Builder, node: ir.Node) -> list[ir.Value]:
    return [pooled_regions(b, **vars(RegionPooling.of(node, b.opset)))]


@restates("empty region", summary="zeros for its boxes of no area")
def with_zeros_for_empty_boxes(b: Builder, use: Use) -> list[ir.Value]:
    """Keep NVIDIA's plugin, which divides by the number of samples where ONNX and torchvision give zero."""
    node, pooling = use.node, RegionPooling.of(use.node, b.opset)
    ((features, scale),) = pooling.maps
    (pooled,) = b.node(
        ROI_ALIGN, [features, pooling.boxes, pooling.images], dict(node.attributes), [b.dtype(features)]
    )
    corners = b.op("Sub", b.op("Mul", pooling.boxes, scale), 0.5)
    is_flat = b.op("LessOrEqual", b.slice(corners, 1, 2), b.slice(corners, 1, 0, 2))
    is_empty = b.op("Or", b.slice(is_flat, 1, 0, 1), b.slice(is_flat, 1, 1))
    return [b.op("Where", b.unsqueeze(is_empty, 2, 3), 0, pooled)]


AS_GATHERS = Replacement(
    name="regions",
    summary=SUMMARY,
    moment=Moment.AFTER_PADDING,
    operators={ROI_ALIGN},
    match=_match,
    emit=_emit,
    waits_for_rules=True,
)
EXPANSIONS.add({POOL_REGIONS: Expansion(name="regions", summary=SUMMARY, emit=_expand)})
