"""An exporter's loop over the bags of `embedding_bag`, as one gather and one scatter of rows."""

from dataclasses import replace

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.bags import Bags, find_bags, read_bags
from trtscatter.emit.builder import INT32, INT64, Builder
from trtscatter.emit.element_types import widen
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.ir.editing import remove_unused
from trtscatter.ir.nodes import label, operand, operator
from trtscatter.operations.search import SEARCH
from trtscatter.operations.segment_reduce import SEGMENT_REDUCE
from trtscatter.options import Settings
from trtscatter.passes.replacement import Matches, Moment, Replacement

# The first opset whose scatters have every reduction. Models are not raised to it, since that would break
# them for TensorRT 8.
_SCATTERING_OPSET = 18


def _refused(analysis: Analysis, settings: Settings) -> list[Bags]:
    return [] if settings.target.takes_varying_loop_shapes else find_bags(analysis.model, analysis.facts)


def _match(analysis: Analysis, settings: Settings) -> Matches:
    return {bags.result: None for bags in _refused(analysis, settings)}


def loop_nodes(analysis: Analysis, settings: Settings) -> dict[ir.Node, str]:
    """Return every node of the bag loops that this pass replaces."""
    return {node: "an embedding_bag" for bags in _refused(analysis, settings) for node in bags.nodes}


def _emit(b: Builder, node: ir.Node) -> list[ir.Value]:
    loop = node if operator(node) == "Loop" else operand(node, 0).producer()
    bags = None if loop is None else read_bags(loop, b.facts)
    assert isinstance(bags, Bags)
    remove_unused(bags.copies)
    shapes = [b.facts[value].shape or () for value in (bags.indices or bags.table, bags.table)]
    length, width, count = shapes[0][0], shapes[1][1], bags.count
    if (weights := bags.weights) is not None:
        # Exporters give the weights a size of their own, which would hide that there is one for each row.
        weights = b.expand(b.slice(b.flatten(weights), 0, 0, length), (length,))
        bags = replace(bags, weights=b.reshape(weights, (length,)))
    given = b.reshape(b.slice(bags.edges, 0, 0, count + 1), (1, count + 1))
    falls = b.op("Less", b.slice(given, 1, 1), b.slice(given, 1, 0, count))
    is_negative = b.op("Less", b.slice(given, 1, 0, count), 0)
    b.check(b.op("Not", b.op("Or", falls, is_negative)), f"the offsets of {label(node)} ascend from zero on")
    edges = longer = b.cast(b.op("Min", b.op("Max", given, 0), length), INT32)
    if bags.last_end is not None:
        end = b.full((1, 1), dims.minimum(bags.last_end, length), INT32)
        longer = b.op("Concat", b.slice(edges, 1, 0, count), end, axis=1)

    def sizes(offsets: ir.Value) -> ir.Value:
        return b.reshape(b.op("Sub", b.slice(offsets, 1, 1), b.slice(offsets, 1, 0, count)), (count, 1))

    members = longer if bags.reduction == "max" else edges
    if b.opset >= _SCATTERING_OPSET or bags.padding is not None:
        result, kept = _scattered(b, bags, members, length, width)
    else:
        result, kept = _in_segments(b, bags, members), None
    if bags.reduction == "mean":
        divisor = sizes(longer) if kept is None else kept
        result = b.op("Div", result, b.cast(b.op("Max", divisor, 1), b.dtype(result)))
    if bags.reduction == "max":
        result = b.op("Where", b.op("Greater", sizes(given) if kept is None else kept, 0), result, 0)
    return [b.cast(result, b.dtype(bags.table))]


def _looked_up(b: Builder, bags: Bags) -> ir.Value:
    """Gather the table's row for every index. The Gather stays the user's, to be checked and counted."""
    lookup, indices = bags.lookup, bags.indices
    assert lookup is not None and indices is not None
    if lookup not in bags.nodes:
        return lookup.outputs[0]
    [rows] = b.node("Gather", [bags.table, indices], {}, [b.dtype(bags.table)], salt=lookup)
    if (made := rows.producer()) is not None:
        made.name, made.doc_string = label(lookup), lookup.doc_string
        made.metadata_props.update(lookup.metadata_props)
    return rows


def _rows(b: Builder, bags: Bags) -> ir.Value:
    """Return the weighted table row of each index."""
    rows = bags.table if bags.indices is None else _looked_up(b, bags)
    return rows if bags.weights is None else b.op("Mul", rows, b.unsqueeze(bags.weights, -1))


def _scattered(
    b: Builder, bags: Bags, edges: ir.Value, length: Dim, width: Dim
) -> tuple[ir.Value, ir.Value | None]:
    """Reduce the bags with one ScatterND. A row that is in no bag goes to a spare one.

    Also return how many rows each bag keeps, if there is a padding index and the reduction needs that.
    """
    count = bags.count
    (slots,) = b.node(
        SEARCH, [b.reshape(edges, (count + 1,)), b.arange(length)], {"right": 1, "sorted": 1}, [INT64]
    )
    if (padding := bags.padding) is not None:
        words = b.reshape(padding.words, (length,))
        words = b.from_end(words, padding.vocabulary)
        slots = b.op("Where", b.op("Equal", words, padding.word), 0, slots)

    def reduced(rows: ir.Value, width: Dim, reduction: str) -> ir.Value:
        start = b.full((count + 2, width), float("-inf") if reduction == "max" else 0, b.dtype(rows))
        everything = b.op("ScatterND", start, b.unsqueeze(slots, 1), rows, reduction=reduction)
        return b.slice(everything, 0, 1, count + 1)

    rows = widen(b, _rows(b, bags)) if bags.reduction == "mean" else _rows(b, bags)
    result = reduced(rows, width, "max" if bags.reduction == "max" else "add")
    needs_counts = padding is not None and bags.reduction != "add"
    return result, reduced(b.full((length, 1), 1, INT32), 1, "add") if needs_counts else None


def _in_segments(b: Builder, bags: Bags, edges: ir.Value) -> ir.Value:
    rows, reduction = widen(b, _rows(b, bags)), "max" if bags.reduction == "max" else "add"
    offsets = b.reshape(edges, (bags.count + 1,))
    return b.node(SEGMENT_REDUCE, [rows, offsets], {"reduction": reduction}, [b.dtype(rows)])[0]


REDUCE_BAGS = Replacement(
    name="bags",
    summary="all bags reduced at once",
    moment=Moment.FIRST,
    match=_match,
    emit=_emit,
    parts=loop_nodes,
    waits_for_rules=True,
)
