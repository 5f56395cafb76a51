"""ONNX's NonMaxSuppression and torchvision's `nms` and `batched_nms`, as our Sort and Suppress and a mask."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.fact import Fact, Inputs, Interval
from trtscatter.analysis.facts import Facts
from trtscatter.analysis.transfer import OUTLINES, PROPERTIES, Outline, Properties
from trtscatter.emit.builder import BOOL, FLOAT, INT32, INT64, Builder
from trtscatter.emit.torch_operators import FROM_TORCH, Exporter
from trtscatter.ir import dims
from trtscatter.ir.nodes import attribute, is_read, operand, operator, optional_operand
from trtscatter.ir.operators import Trait, declare
from trtscatter.operations.compaction import NON_ZERO
from trtscatter.operations.scan import SCAN
from trtscatter.operations.sorts import SORT
from trtscatter.operations.suppression import SUPPRESS
from trtscatter.options import Settings
from trtscatter.passes.replacement import Matches, Moment, Replacement
from trtscatter.rules.rule import Context, Problem, Rule, each_node, replaceable

NMS = declare("NonMaxSuppression", Trait.DISCONTINUOUS | Trait.COMPARES_BOXES)

# Standard TensorRT's layer drops all but so many of an image's best candidates (NvInfer.h, INMSLayer).
_MOST_CANDIDATES = 5000


@FROM_TORCH.of("trtscatter.nms.default")
def _from_torch(t: Exporter, boxes: Any, scores: Any, iou_threshold: float) -> Any:
    return _kept_in_torch(t, boxes, boxes.dtype, scores, iou_threshold)


@FROM_TORCH.of("trtscatter.batched_nms.default")
def _batched_from_torch(
    t: Exporter, boxes: Any, scores: Any, classes: Any, threshold: float, few: int
) -> Any:
    """Translate both of torchvision's methods, which round differently, and choose between them as it does.

    Up to `few` coordinates, it moves each class's boxes aside, and then ignores the classes.
    """
    op, dtype = t.op, boxes.dtype
    is_few = op.LessOrEqual(t.scalar(t.product(t.sizes(boxes)), INT64), t.scalar(few, INT64))
    largest = op.ReduceMax(op.Concat(boxes, t.full([1, 4], -np.inf, dtype), axis=0), keepdims=0)
    offsets = op.Mul(op.Cast(classes, to=dtype), op.Add(largest, t.scalar(1, dtype)))
    moved = op.Where(is_few, op.Add(boxes, t.unsqueeze(offsets, [1])), boxes)
    told_apart = op.Where(is_few, t.scalar(0, t.work_type(classes.dtype)), t.widened(classes))
    return _kept_in_torch(t, moved, dtype, scores, threshold, told_apart)


def _kept_in_torch(
    t: Exporter, boxes: Any, dtype: ir.DataType, scores: Any, threshold: float, *classes: Any
) -> Any:
    op, count = t.op, t.size(scores, 0)
    _, order = t.own(SORT, scores, t.ints([count]), outputs=2, axis=0, largest=1)
    ranked, *ranked_classes = (op.Gather(each, order, axis=0) for each in (boxes, *classes))
    # torchvision compares its IoU with a double, which is to compare it with the next float below.
    limit = np.array(threshold, np.float64 if dtype == ir.DataType.DOUBLE else np.float32)
    limit = limit if float(limit) <= threshold else np.nextafter(limit, -np.inf, dtype=limit.dtype)
    operands = ranked, t.full([count], True, BOOL), op.Constant(value=ir.tensor(np.asarray(limit)))
    kept = op.NonZero(t.own(SUPPRESS, *operands, *ranked_classes))
    return op.Gather(order, op.Squeeze(kept, t.ints([0])), axis=0)


@dataclass(frozen=True)
class Detections:
    """The operands of a NonMaxSuppression."""

    node: ir.Node
    # (images, boxes, 4) and (images, classes, boxes).
    boxes: Fact
    scores: Fact
    most_kept: ir.Value | None
    overlap: ir.Value | None
    least_score: ir.Value | None

    @staticmethod
    def of(node: ir.Node, facts: Facts) -> "Detections":
        boxes, scores, most_kept, overlap, least_score = (optional_operand(node, at) for at in range(5))
        return Detections(node, facts[boxes], facts[scores], most_kept, overlap, least_score)


@OUTLINES.of(NMS)
def _outlines(node: ir.Node, inputs: Inputs) -> list[Outline]:
    most = [0] if optional_operand(node, 2) is None else inputs[2].ints()
    return [(INT64, [0 if most and most[0] <= 0 else None, 3])]


@PROPERTIES.of(NMS)
def _properties(node: ir.Node, inputs: Inputs, position: int, output: Fact) -> Properties:
    """Each row holds an image, a class and a box."""
    images, classes, boxes = inputs[1].sizes
    return Properties(Interval(0, dims.maximum(dims.maximum(images, classes), boxes) - 1))


def _refusal(found: Detections, settings: Settings) -> str | None:
    """Return why the target's own layer will not do, as a phrase to follow the target's name; else None."""
    # The builder drops a node that nothing reads.
    if not is_read(found.node):
        return None
    if not settings.target.has_non_max_suppression:
        return "cannot build NonMaxSuppression"
    _, classes, boxes = found.scores.sizes if found.scores.rank == 3 else (1, 1, dims.MAX_SIZE)
    if (count := dims.largest(classes * boxes)) > _MOST_CANDIDATES:
        extent = f"there can be {count:,}" if count < dims.MAX_SIZE else "nothing bounds their number"
        return f"suppresses among only the best {_MOST_CANDIDATES:,} candidates of an image, and {extent}"
    if dims.largest(classes) > 1:
        return "orders the kept boxes by score, where NonMaxSuppression orders them by class first"
    if found.least_score is None:
        return "drops scores of zero and below where NonMaxSuppression has no score threshold"
    return None


def _is_unwanted(found: Detections, settings: Settings) -> bool:
    """Return whether an option asks for sizes that do not depend on the data."""
    return (settings.pad_outputs or settings.remove_nonzero) and is_read(found.node)


def _match(analysis: Analysis, settings: Settings) -> Matches:
    every = [Detections.of(node, analysis.facts) for node in analysis.nodes_of(NMS)]
    return {e.node: _obstacle(e) for e in every if _refusal(e, settings) or _is_unwanted(e, settings)}


def _obstacle(found: Detections) -> str | None:
    if any(each.dtype is None or each.rank is None for each in (found.boxes, found.scores)):
        return "the type or rank of its boxes or scores is unknown; declare it in the model's value_info"
    if (found.boxes.rank, found.scores.rank) != (3, 3) or attribute(found.node, "center_point_box", 0) > 1:
        return "the node is invalid"
    return None


def _emit(b: Builder, node: ir.Node) -> list[ir.Value]:
    found, scores = Detections.of(node, b.facts), operand(node, 1)
    shape = images, classes, count = found.scores.sizes
    ranked, order = b.node(
        SORT, [scores, b.sizes([count])], {"axis": 2, "largest": 1}, [b.dtype(scores), INT64]
    )
    corners = b.expand(b.unsqueeze(_corners(b, node), 1), (*shape, 4))
    corners = b.op("GatherElements", corners, b.expand(b.unsqueeze(order, 3), (*shape, 4)), axis=2)

    def number(value: ir.Value | None, dtype: ir.DataType) -> ir.Value:
        return b.constant(0, dtype) if value is None else b.cast(b.reshape(value, ()), dtype)

    if found.least_score is None:
        candidates = b.full(shape, True, BOOL)
    else:
        candidates = b.op("Greater", ranked, number(found.least_score, b.dtype(scores)))
    given = [0] if found.most_kept is None else b.facts[found.most_kept].ints()
    most = max(given[0], 0) if given else None
    is_limited = most is None or most < dims.largest(count)
    options = {"most": most} if is_limited and most is not None else {}
    (kept,) = b.node(SUPPRESS, [corners, candidates, number(found.overlap, FLOAT)], options, [BOOL])
    if is_limited:
        (place,) = b.node(SCAN, [b.cast(kept, INT32)], {"axis": 2, "reduction": "add"}, [INT32])
        kept = b.op("And", kept, b.op("LessOrEqual", b.cast(place, INT64), number(found.most_kept, INT64)))
    (rows,) = b.node(NON_ZERO, [kept], {}, [INT64])
    if is_limited and most is not None:
        # This cuts nothing off, but gives padding a smaller capacity.
        rows = b.slice(rows, 1, 0, images * classes * most)
    rows = b.op("Transpose", rows, perm=[1, 0])
    return [b.op("Concat", b.slice(rows, 1, 0, 2), b.unsqueeze(b.op("GatherND", order, rows), 1), axis=1)]


def _corners(b: Builder, node: ir.Node) -> ir.Value:
    """Return the boxes as their low corner, then their high one. ONNX takes any two opposite corners."""
    first, second = (b.slice(operand(node, 0), 2, start, start + 2) for start in (0, 2))
    if not attribute(node, "center_point_box", 0):
        return b.op("Concat", b.op("Min", first, second), b.op("Max", first, second), axis=2)
    half = b.op("Mul", second, 0.5)
    return b.op("Concat", b.op("Sub", first, half), b.op("Add", first, half), axis=2)


AS_SUPPRESS = Replacement(
    name="suppress",
    summary="a sort, and greedy suppression by blocks",
    moment=Moment.BEFORE_PADDING,
    operators={NMS},
    match=_match,
    emit=_emit,
    selects=True,
)


@each_node
def _check(node: ir.Node, context: Context) -> Problem | None:
    if operator(node) != NMS or node not in (matches := context.copy.matched(_match)):
        return None
    if reason := _refusal(Detections.of(node, context.analysis.facts), context.settings):
        return replaceable(f"{context.target.title} {reason}", matches[node])
    message = "the size of NonMaxSuppression depends on the data"
    return replaceable(message, matches[node], "warning" if matches[node] else "note")


RULE = Rule(
    code="TS140",
    title="NonMaxSuppression that is missing or inexact",
    explanation="""
    TensorRT-RTX has no NonMaxSuppression. Standard TensorRT's layer looks at only the best 5,000 candidates
    of an image, counting each class of a box, and drops the rest without an error. It also orders several
    classes otherwise than ONNX does, and takes a missing score threshold for zero. `trtscatter fix` gives
    the exact greedy result from standard layers. On TensorRT-RTX the kept rows need --pad-outputs if they
    reach an output.
    """,
    help="declare the types and shapes of its boxes and scores",
    check=_check,
)
