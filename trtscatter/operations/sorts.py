"""TopK, and our Sort, which stands for each TopK that the target refuses and for PyTorch's stable sort.

    trtscatter::Sort(data, k; axis, largest) -> values, positions

Sort has TopK's operands, but takes any K, type and axis. Equal values keep their order, and NaN counts as the
largest, as in PyTorch.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains import float_bounds
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.extremes import (
    at_corners,
    at_smallest_sizes,
    is_read_from_values,
    is_selected_count,
    largest_attained,
)
from trtscatter.analysis.fact import Along, Fact, Inputs, Interval, type_name
from trtscatter.analysis.facts import Facts
from trtscatter.analysis.site_search import identity_of
from trtscatter.analysis.transfer import OUTLINES, PROPERTIES, Outline, Properties
from trtscatter.emit.builder import FLOAT, INT64, Builder
from trtscatter.emit.cpu_corrections import CORRECTIONS, Correction
from trtscatter.emit.element_types import type_obstacle, widen, widened, work_type
from trtscatter.emit.own_operations import EXPANSIONS, Expansion
from trtscatter.emit.torch_operators import FROM_TORCH, Exporter
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim, with_size
from trtscatter.ir.nodes import (
    attribute,
    behind,
    fed_inputs,
    follows_pytorch,
    is_own,
    is_read,
    is_used,
    label,
    nodes_of,
    operand,
    operator,
    optional_operand,
    producer_of,
)
from trtscatter.ir.operators import Trait, declare, declare_own
from trtscatter.options import Settings
from trtscatter.passes.padding.counts import Blocked
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.reductions import real_position
from trtscatter.passes.padding.step import PADDING, Step
from trtscatter.passes.replacement import Matches, Moment, Replacement
from trtscatter.passes.restating import Restatement
from trtscatter.primitives.blocks import lengthened
from trtscatter.primitives.nan_keys import NanKeys, top_k_with_nans
from trtscatter.primitives.sort_keys import argsort
from trtscatter.profiles.signature import PROFILE_CORNERS
from trtscatter.rules.rule import Context, Problem, Repair, Rule, each_node, replaceable
from trtscatter.target import Target

_TRAITS = Trait.SORTS | Trait.EXACT | Trait.DISCONTINUOUS
TOP_K = declare("TopK", _TRAITS, shape=(1,))
SORT = declare_own("Sort", _TRAITS, shape=(1,))
_SUMMARY = "a stable sort of the whole axis"


@dataclass(frozen=True)
class Ranking:
    """The operands of a TopK or a Sort."""

    node: ir.Node
    data: Fact
    # None if the node's K is no tensor: before opset 10 it was an attribute.
    given_k: Fact | None

    @staticmethod
    def of(node: ir.Node, facts: Facts) -> "Ranking":
        k = optional_operand(node, 1)
        return Ranking(node, facts[optional_operand(node, 0)], None if k is None else facts[k])

    @property
    def axis(self) -> int:
        return int(attribute(self.node, "axis", -1))

    @property
    def is_descending(self) -> bool:
        return bool(attribute(self.node, "largest", 1))

    @property
    def k(self) -> Dim:
        given = None if self.given_k is None else self.given_k.elements
        k: Dim = attribute(self.node, "k", 0) if given is None or given.size != 1 else given.flat[0]
        return k

    @property
    def length(self) -> Dim | None:
        """The size of the sorted axis, or None if the shape is unknown or lacks that axis."""
        shape = self.data.shape or ()
        return shape[self.axis] if -len(shape) <= self.axis < len(shape) else None

    @property
    def must_be_stable(self) -> bool:
        """Whether the order of equal values is promised, and shows because the positions are read."""
        return operator(self.node) == SORT and any(map(is_used, self.node.outputs[1:]))


@FROM_TORCH.of("aten.sort.default", "aten.sort.stable")
def _from_torch(
    t: Exporter, self: Any, dim: int = -1, descending: bool = False, *, stable: Any = None
) -> Any:
    if not t.rank(self):
        return t.op.Identity(self), t.scalar(0, INT64)
    axis = dim % t.rank(self)
    operands, options = (t.widened(self), t.ints([t.size(self, axis)])), {"axis": axis, "largest": descending}
    values, order = (
        t.own(SORT, *operands, outputs=2, **options) if stable else t.op.TopK(*operands, **options)
    )
    return values if t.work_type(self.dtype) == self.dtype else t.op.Cast(values, to=self.dtype), order


# Analysis.


@OUTLINES.of(TOP_K, SORT)
def _outlines(node: ir.Node, inputs: Inputs) -> list[Outline]:
    ranking, shape = Ranking(node, inputs[0], inputs[1] if inputs[1:] else None), None
    if ranking.data.shape is not None:
        shape = list[Dim | None](ranking.data.shape)
        is_given = ranking.given_k is None or ranking.given_k.elements is not None
        is_known = is_given and dims.at_most(0, ranking.k)
        shape[ranking.axis] = ranking.k if is_known else None
    return [(ranking.data.dtype, shape), (INT64, shape)]


@PROPERTIES.of(TOP_K, SORT)
def _properties(node: ir.Node, inputs: Inputs, position: int, output: Fact) -> Properties:
    ranking = Ranking(node, inputs[0], None)
    if ranking.length is None or output.rank is None:
        return Properties(Interval(0, dims.MAX_SIZE) if position else im.of(ranking.data))
    along, distinct = frozenset({ranking.axis % output.rank}), ranking.data.distinct
    if position:
        return Properties(Interval(0, ranking.length - 1), distinct=Along(False, along))
    ascends = attribute(node, "sorted", 1) and not ranking.is_descending
    kept = Along(distinct.everywhere, distinct.axes & along)
    return Properties(im.of(ranking.data), kept, Along(False, along) if ascends else Along())


# Padding.


@PADDING.of(TOP_K, SORT)
def _padded(s: Step) -> list[Padded]:
    ranking, source, (count,) = Ranking.of(s.node, s.facts), s.input(0), s.sizes(1)
    axis, room = s.axis(source.rank, -1), s.room(source.shape)
    wanted = s.counts.capacity(count)
    taken = dims.minimum(wanted, room[axis]) if s.counts.varies(count) else wanted
    value = s.cleared(source, _sorting_last(s, ranking), [axis])
    if not attribute(s.node, "sorted", 1) and s.counts.varies(count):
        raise Blocked("returns them in no set order", "use topk with sorted=True")
    s.require_at_most(count, source.shape[axis], "has at least K selected rows")
    is_long = any(k > s.b.target.largest_top_k for (k,) in dims.corners(taken).values())
    if is_long or ranking.must_be_stable:
        # This becomes a stable sort, which keeps the padding behind equal values and real NaNs.
        ends_in_nan = not ranking.is_descending and s.b.dtype(value).is_floating_point()
        value = s.cleared(source, np.nan, [axis]) if ends_in_nan else value
        values, positions = s.copy([value, s.b.sizes([taken])])
    elif s.counts.varies(source.shape[axis]) and (keys := _keys(s, ranking, source, axis)) is not None:
        operands, named = [keys, s.b.sizes([taken])], dict(s.node.attributes)
        _, positions = s.b.node(operator(s.node), operands, named, [s.b.dtype(keys), INT64], salt=s.node)
        s.stand_for(s.node, positions)
        values = s.b.op("GatherElements", value, positions, axis=axis)
    else:
        values, positions = s.copy([value, s.b.sizes([taken])])
    room, shape = with_size(room, axis, taken), with_size(source.shape, axis, count)
    results = values, real_position(s, positions, source, axis)
    return [Padded(s.resized(found, room, axis, wanted), shape) for found in results]


def _sorting_last(s: Step, ranking: Ranking) -> float:
    """Return a fill value that TopK ranks last.

    For integers it is the nearest such value, since a long sort takes a pass for every few bits of its keys.
    """
    end = identity_of("max" if ranking.is_descending else "min", s.b.dtype(s.input(0).value))
    if (bounds := s.bounds(0)) is None:
        return end
    low, high = bounds
    return max(low - 1, end) if ranking.is_descending else min(high + 1, end)


def _keys(s: Step, ranking: Ranking, source: Padded, axis: int) -> ir.Value | None:
    """Return keys for TopK under which no real value loses a tie to the padding; None to use the values."""
    b, dtype, last = s.b, s.b.dtype(source.value), _sorting_last(s, ranking)
    if dtype.is_floating_point() and not ranking.is_descending:
        return _ascending_keys(s, source, axis)
    if not any(map(is_used, s.node.outputs[1:])):
        return None
    if dtype.is_floating_point():
        return _descending_keys(s, source, axis)
    if last not in (s.bounds(0) or im.static(im.of(ranking.data))):
        return None
    if dtype != work_type(dtype):
        beyond = last - 1 if ranking.is_descending else last + 1
        return s.cleared(Padded(s.widened(source.value), source.shape), beyond, [axis])
    is_other = b.op("Not", b.op("Equal", s.cleared(source, 0), last))
    s.check(is_other, f"sorts no selected value of {last}, which stands for the padding")
    return None


def _descending_keys(s: Step, source: Padded, axis: int) -> ir.Value:
    """Return keys in which only the padding is -inf: a real -inf and the least float each move up a step."""
    b, value, least = s.b, widened(s.b, source.value), np.finfo(np.float32).min
    following = np.nextafter(least, 0, dtype=np.float32)
    keys = b.op("Where", b.op("LessOrEqual", value, float(least)), float(following), value)
    keys = b.op("Where", b.op("Equal", value, -np.inf), float(least), keys)
    return s.cleared(Padded(keys, source.shape), -np.inf, [axis])


def _ascending_keys(s: Step, source: Padded, axis: int) -> ir.Value:
    """Return keys in which only the padding is +inf.

    A NaN sorts after infinity, which leaves no value for the padding, so both become large finite floats.
    """
    # An engine has no float64, and its constants are clamped to float32.
    keys = NanKeys.ending_at(float(np.finfo(np.float32).max), FLOAT).encode(s.b, widened(s.b, source.value))
    return s.cleared(Padded(keys, source.shape), np.inf, [axis])


# Rewriting.


def _refusal(ranking: Ranking, facts: Facts, target: Target) -> str | None:
    """Return why the target's own TopK will not do, as a phrase to follow the target's name; else None."""
    data, k = ranking.data, optional_operand(ranking.node, 1)
    # The builder drops a node that nothing reads before it looks at K.
    if not is_read(ranking.node):
        return None
    if excess := _excess(ranking, facts, target.largest_top_k):
        return f"takes TopK up to K = {target.largest_top_k}, and K {excess}"
    if data.dtype is not None and type_name(data.dtype) not in target.top_k_types:
        return f"has no TopK for {type_name(data.dtype)}"
    if k is not None and not target.takes_computed_k and not _is_stored(k):
        return "takes TopK only with a constant K"
    if data.rank and data.rank - ranking.axis % data.rank > target.top_k_axes:
        return f"takes TopK only along the last {target.top_k_axes} axes"
    if ranking.must_be_stable:
        return "promises no order of equal values in TopK, and this sort is stable"
    return None


def _is_stored(value: ir.Value) -> bool:
    value = behind(value, "Identity")
    return value.const_value is not None or producer_of(value, "Constant") is not None


def _excess(ranking: Ranking, facts: Facts, limit: int) -> str | None:
    """Say how far K can exceed `limit`, or return None if it is not known to. No K exceeds its axis."""
    if dims.at_most(ranking.k, limit) or (ranking.length is not None and dims.at_most(ranking.length, limit)):
        return None
    for corner, (count,) in at_corners(facts, ranking.k).items():
        if count > limit:
            return f"is {count}" + (corner and f" at {corner}")
    most = largest_attained(ranking.k, facts)
    length = None if ranking.length is None else largest_attained(ranking.length, facts)
    if most is None and ranking.k == ranking.length and is_read_from_values(ranking.k, facts):
        return "is a length that is read from values, with no bound"
    if most is None or (most := most if length is None else min(most, length)) <= limit:
        return None
    is_selected = any(map(is_selected_count, im.roots(ranking.k)))
    when = "if the mask selects all rows" if is_selected else "within the profile and the value ranges"
    return f"reaches {most} {when}"


def _obstacle(ranking: Ranking, target: Target) -> str | None:
    if ranking.data.shape is not None and ranking.length is None:
        return "its axis does not exist"
    if ranking.given_k is None and "k" not in ranking.node.attributes:
        return "it has no K"
    return type_obstacle(ranking.data, target)


def _match(analysis: Analysis, settings: Settings) -> Matches:
    facts, target = analysis.facts, settings.target
    rankings = [Ranking.of(node, facts) for node in nodes_of(analysis.model, TOP_K)]
    return {each.node: _obstacle(each, target) for each in rankings if _refusal(each, facts, target)}


def _copy_as(name: str, b: Builder, node: ir.Node) -> list[ir.Value]:
    ranking, data = Ranking.of(node, b.facts), operand(node, 0)
    options = {"axis": ranking.axis, "largest": int(ranking.is_descending)}
    return list(b.node(name, [data, operand(node, 1)], options, [b.dtype(data), INT64]))


def _as_sorted(b: Builder, node: ir.Node) -> list[ir.Value]:
    return _copy_as(TOP_K, b, node)


def _expand(b: Builder, node: ir.Node) -> list[ir.Value]:
    ranking = Ranking.of(node, b.facts)
    # Only the exporter's Sort can suit the target's TopK, or be beyond repair, which TS112 has reported.
    if _obstacle(ranking, b.target):
        return _copy_as(TOP_K, b, node)
    if is_own(node) or _refusal(ranking, b.facts, b.target):
        return _sorted(b, node)
    may_be_nan = float_bounds.may_be_nan(ranking.data)
    return top_k_with_nans(b, node, operand(node, 0)) if may_be_nan else _copy_as(TOP_K, b, node)


def _sorted(b: Builder, node: ir.Node) -> list[ir.Value]:
    """Emit a TopK or a Sort as a stable sort in standard layers."""
    ranking, data = Ranking.of(node, b.facts), operand(node, 0)
    fact, axis = ranking.data, ranking.axis % len(ranking.data.sizes)
    before, length, after = fact.sizes[:axis], fact.sizes[axis], fact.sizes[axis + 1 :]
    outer, inner = dims.product(before), dims.product(after)
    # Half-precision floats are not widened: their keys take fewer sort passes.
    wide = rows = widen(b, data) if fact.is_integer else data
    if inner != 1:
        rows = b.op("Transpose", b.reshape(rows, (outer, length, inner)), perm=[0, 2, 1])
    shape, interval = (outer * inner, length), im.of(fact) if fact.is_integer else None
    order = argsort(b, b.reshape(rows, shape), *shape, descending=ranking.is_descending, interval=interval)
    # The Min changes no value, but lets `check` and `validate` bound the positions in the fixed file.
    order = b.op("Min", order, length - 1)
    if im.only_value(b.facts[node.inputs[1]]) != length:
        order = b.op("Slice", order, b.constant([0]), operand(node, 1), b.constant([1]))
    if inner != 1:
        order = b.op("Transpose", _shaped(b, order, [outer, inner, operand(node, 1)]), perm=[0, 2, 1])
    # This Reshape fails, as TopK does, if K exceeds the length of the axis.
    order = _shaped(b, order, [*before, operand(node, 1), *after])
    return [b.cast(b.op("GatherElements", wide, order, axis=axis), b.dtype(data)), b.cast(order, INT64)]


def _shaped(b: Builder, value: ir.Value, sizes: list[Dim | ir.Value]) -> ir.Value:
    parts = [b.reshape(size, (1,)) if isinstance(size, ir.Value) else b.sizes([size]) for size in sizes]
    return b.op("Reshape", value, b.op("Concat", *parts, axis=0), allowzero=1)


def _shortfall(node: ir.Node, analysis: Analysis) -> str | None:
    """Say where in the profile a TopK's K exceeds its axis, or return None if it is not known to."""
    ranking = Ranking.of(node, analysis.facts)
    k, length = ranking.k, ranking.length
    if length is None or not is_read(node) or dims.at_most(k, length):
        return None
    # How many rows a mask selects depends on the data, and not on the profile.
    if any(map(is_selected_count, im.roots(k, length))):
        return None
    for corner, (wanted, available) in at_corners(analysis.facts, k, length).items():
        if wanted > available:
            return f"{label(node)} asks for the best {wanted} of {available} values" + (
                corner and f" at {corner}"
            )
    if (excess := _excess_between_corners(node, k, length, analysis)) > 0:
        limits = "within the profile and the value ranges"
        return f"{label(node)} asks for up to {excess} more values than its axis has, {limits}"
    return None


def _excess_between_corners(node: ir.Node, k: Dim, length: Dim, analysis: Analysis) -> int:
    """Return how far K is known to exceed its axis at shapes other than the profile's ends.

    The bounds of a computed K are no evidence if it follows the axis, as `(n * 0.5).ceil()` does, so that
    one is computed at each of the shortest lengths.
    """
    facts, profile = analysis.facts, analysis.profile
    if all(symbol.recipe[1].producer() is None for symbol in im.roots(k, length)):
        return largest_attained(k - length, facts) or 0
    if (given := optional_operand(node, 1)) is None:
        return 0
    if _sizes_behind(operand(node, 0), analysis) & _sizes_behind(given, analysis):
        tried = at_smallest_sizes(given, length, facts)
        short = itertools.takewhile(lambda pair: pair[1] < dims.largest(k), tried)
        return max((asked - held for asked, held in short), default=0)
    wanted, available = ([size for (size,) in at_corners(facts, each).values()] for each in (k, length))
    read = analysis.value_origins[given]
    if read and read <= {*profile.value_ranges, *profile.shape_values}:
        wanted.append(largest_attained(k, facts) or 0)
    return max(wanted) - min(available) if wanted and available else 0


def _sizes_behind(value: ir.Value, analysis: Analysis) -> set[Dim]:
    """Return the dynamic sizes of the inputs that a tensor is computed from."""
    inputs = fed_inputs(analysis.model)
    shapes = (analysis.facts[inputs[name]].shape or () for name in analysis.origins[value])
    return {size for shape in shapes for size in shape if not isinstance(size, int)}


def _may_not_run(node: ir.Node, analysis: Analysis) -> bool:
    """Return whether a TopK with too large a K may run only at the shapes that suit it.

    That holds in a branch or a loop, and where only a min shape that nobody gave is too short.
    """
    ranking, shapes = Ranking.of(node, analysis.facts), analysis.profile.shapes
    sizes = ranking.k, ranking.length or 0
    if node.graph is not analysis.model.graph:
        return not dims.is_static(sizes)
    if all(shapes[name].is_min_given for name in shapes.keys() & analysis.origins[operand(node, 0)]):
        return False
    short = [corner for corner, (k, length) in at_corners(analysis.facts, *sizes).items() if k > length]
    return short == [PROFILE_CORNERS["min"]]


def _match_short(analysis: Analysis, _: Settings) -> Matches:
    nodes = [node for node in nodes_of(analysis.model, TOP_K) if _shortfall(node, analysis)]
    return {node: None for node in nodes if _may_not_run(node, analysis)}


def _emit_checked(b: Builder, node: ir.Node) -> list[ir.Value]:
    """Emit the TopK on an axis that is lengthened to hold K values, and check that it had no need to be."""
    ranking, data = Ranking.of(node, b.facts), operand(node, 0)
    shape, axis = ranking.data.sizes, ranking.axis % len(ranking.data.sizes)
    b.check(b.op("LessOrEqual", b.scalar(ranking.k), shape[axis]), f"{label(node)} has at least K values")
    longer = lengthened(b, data, shape, axis, dims.maximum(shape[axis], ranking.k), 0)
    if follows_pytorch(node) and float_bounds.may_be_nan(ranking.data):
        return top_k_with_nans(b, node, longer)
    return list(b.node(TOP_K, [longer, operand(node, 1)], dict(node.attributes), [b.dtype(data), INT64]))


WITH_CHECKED_K = Replacement(
    name="check",
    summary="K checked against the length of its axis",
    moment=Moment.BEFORE_PADDING,
    operators={TOP_K},
    match=_match_short,
    emit=_emit_checked,
    waits_for_rules=True,
)
AS_SORT = Replacement(
    name="sort",
    summary=_SUMMARY,
    moment=Moment.AFTER_PADDING,
    operators={TOP_K},
    match=_match,
    emit=lambda b, node: _copy_as(SORT, b, node),
    waits_for_rules=True,
)
EXACT_RANKING = Restatement(
    limits={"rounded top k"},
    summary=_SUMMARY,
    emit=lambda b, use: _sorted(b, use.node),
    obstacle=lambda found: _obstacle(Ranking.of(found.node, found.use.analysis.facts), found.use.target),
)
# ONNX's TopK is stable.
EXPANSIONS.add({SORT: Expansion(name="sort", summary=_SUMMARY, emit=_expand, on_cpu=_as_sorted)})
# TensorRT and our rewrite sort even with `sorted=0`, and onnxruntime does not.
CORRECTIONS.add({TOP_K: Correction(_as_sorted, lambda node: not attribute(node, "sorted", 1))})


# Findings.


@each_node
def _check_refused(node: ir.Node, context: Context) -> Problem | None:
    if operator(node) not in (TOP_K, SORT):
        return None
    ranking, target = Ranking.of(node, context.analysis.facts), context.target
    reason = _refusal(ranking, context.analysis.facts, target)
    return None if reason is None else replaceable(f"{target.title} {reason}", _obstacle(ranking, target))


@each_node
def _check_short(node: ir.Node, context: Context) -> Problem | None:
    if operator(node) != TOP_K or (shortfall := _shortfall(node, context.analysis)) is None:
        return None
    effect = "PyTorch and onnxruntime stop there. TensorRT may build the engine all the same."
    if _may_not_run(node, context.analysis):
        return Problem(
            "warning", shortfall, (effect,), Repair.NODE, "`trtscatter fix` has the engine check K"
        )
    return Problem("error", shortfall, (effect,))


REFUSED = Rule(
    code="TS112",
    title="refused TopK or sort",
    explanation="""
    TensorRT limits the K of TopK. `torch.sort` and `torch.argsort` export as a TopK of the whole
    axis, so sorting a vocabulary, as top-p sampling does, exceeds it. It is an error if any shape of
    the profile, or any number of rows that a mask can select, makes K too large: the builder checks
    only the opt shapes, and the engine then fails when it runs. So is a sort whose length is read from
    values and has no bound. Some releases also refuse integers, a
    computed K or an early axis. None promises an order of equal values, which `trtscatter export` keeps for a
    sort with `stable=True`. `trtscatter fix` sorts the whole axis with standard layers: equal
    values keep their order, and NaN counts as the largest, as in PyTorch.
    """,
    help="declare the type and shape of what it sorts, or keep the best candidates with `torch.topk`",
    check=_check_refused,
)

SHORT = Rule(
    code="TS122",
    title="K larger than its axis",
    explanation="""
    TopK cannot give more values than its axis has. The builder checks that only at the profile's opt
    shapes, so an engine can build and then fail, or give unspecified values, at the others. This holds
    for every target. A branch or a loop may not run at those shapes, so there the engine checks K. It also
    does for a file that was written without min shapes, if only its least shapes are too short.
    """,
    help="raise --trt-min-shapes until the axis holds K values, or use `min(k, x.shape[dim])` in the model",
    check=_check_short,
)
