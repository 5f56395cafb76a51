"""Turning the checks into standard layers: one flag that marks the outputs, or counts of bad indices."""

from collections import defaultdict
from collections.abc import Sequence

import onnx_ir as ir

from trtscatter import bad_indices
from trtscatter.emit.builder import BOOL, FLOAT, INT32, Builder
from trtscatter.findings import Rewrite
from trtscatter.ir import checks, dims, hoisting, marks
from trtscatter.ir.checks import Assumption
from trtscatter.ir.dims import Dim, Symbol
from trtscatter.ir.editing import placeholder, remove_unused
from trtscatter.ir.nodes import operand
from trtscatter.passes.base import PassResult, Preserved, WorkingCopy
from trtscatter.passes.checks import failures, records
from trtscatter.passes.checks.indices import is_counting
from trtscatter.primitives.reduce import reduce_in_blocks

_FLAG = "checks"


def lower_checks(copy: WorkingCopy) -> PassResult:
    model, settings = copy.model, copy.settings
    nodes, earlier = checks.check_nodes(model), records.recorded(model)
    model.opset_imports.pop(checks.DOMAIN, None)
    is_counted, is_stripped = is_counting(model, settings), bool(settings.unchecked and earlier)
    if not (nodes or is_counted or is_stripped):
        return PassResult()

    b = Builder(model, copy.last_analysis.facts, settings)
    counted = [node for node in nodes if is_counted and Assumption.of(node).kind != "value"]
    flagged = [node for node in nodes if node not in counted]
    earlier_flag = marks.unmark(model)
    if is_stripped and earlier_flag is not None:
        remove_unused(filter(None, [earlier_flag.producer()]))
        earlier, earlier_flag = [], None
    copy.assumptions = [*earlier, *map(Assumption.of, flagged)]

    rewrites = []
    if is_counted:
        needs_carrier = bool(flagged) and not any(map(marks.can_carry_mark, model.graph.outputs))
        _output_counts(b, counted, has_spare_count=needs_carrier)
        summary = "an output that counts bad indices"
        rewrites.append(Rewrite(node=bad_indices.OUTPUT, lowering="count", summary=summary))
    if (flagged or earlier_flag) and any(map(marks.can_carry_mark, model.graph.outputs)):
        marks.mark(model, _flag(b, flagged, earlier_flag))
        records.record(model, copy.assumptions)
    else:
        records.record(model, [])
    for node in nodes:
        checks.discard(node)
    b.finish()
    if not (rewrites or copy.rewrites) and (flagged or is_stripped):
        summary = "removed (--unchecked)" if is_stripped else "a flag that marks the outputs"
        rewrites.append(Rewrite(node=_FLAG, lowering="check", summary=summary))
    return PassResult(rewrites, preserved=Preserved.TYPES)


def _flag(b: Builder, nodes: Sequence[ir.Node], earlier: ir.Value | None) -> ir.Value:
    """Emit a boolean scalar that is true if any check fails. The checks of one graph share one reduction."""
    by_graph = defaultdict[ir.Graph | None, dict[ir.Value, Dim | None]](dict)
    for node in nodes:
        by_graph[node.graph][operand(node, 0)] = _elements(b, node)
    totals = []
    for graph, conditions in by_graph.items():
        assert graph is not None
        with placeholder(graph, _FLAG) as end:
            b.before(end)
            parts = {each: b.cast(b.flatten(b.op("Not", each)), FLOAT) for each in conditions}
            for node in nodes:
                if node.graph is graph:
                    failures.tag(parts[operand(node, 0)], Assumption.of(node))
            # Equally long parts are added up, so that fewer are stored and joined.
            by_length = defaultdict[Dim | ir.Value, list[ir.Value]](list)
            for each, size in conditions.items():
                by_length[each if size is None else size].append(parts[each])
            sums = [b.chain("Add", alike) for alike in by_length.values()]
            joined = b.op("Concat", *sums, axis=0) if len(sums) > 1 else sums[0]
            bounds = (dims.MAX_SIZE if isinstance(n, ir.Value) else dims.largest(n) for n in by_length)
            most = min(sum(bounds), dims.MAX_SIZE)
            length = Symbol(("dim", joined, 0), "", 0, most).dim
            totals.append(b.unsqueeze(reduce_in_blocks(b, joined, (length,), 0, "add"), 0))
    if any(total.graph is not b.model.graph for total in totals):
        totals = [hoisting.hoisted(b.model, totals, _FLAG, FLOAT, summed=True)]
    with placeholder(b.model.graph, _FLAG) as end:
        b.before(end)
        raised = [b.op("Greater", b.reduce("ReduceSum", total, 0), 0) for total in totals]
        if earlier is not None and raised:
            # Avoid `b.op`: it would fold a flag that the analysis proves false by trusting --val-range.
            return b.node("Or", [earlier, *raised], {}, [BOOL])[0]
        return earlier or raised[0]


def _elements(b: Builder, check: ir.Node) -> Dim | None:
    shape = b.facts[check.inputs[0]].shape
    known: Dim | None = check.meta.get(checks.ELEMENTS) if shape is None else dims.product(shape)
    return known


def _output_counts(b: Builder, nodes: Sequence[ir.Node], *, has_spare_count: bool) -> None:
    """Add the output that counts the failing elements of each check.

    A spare count is always zero. It gives the other checks an output on which to show their mark.
    """
    counts, sites = [], [_described(Assumption.of(node)) for node in nodes]
    for node in nodes:
        b.before(node)
        # A float sum is exact up to 2^24, and beyond that still not zero.
        failed = b.cast(b.op("Not", operand(node, 0)), INT32 if b.target.has_integer_reduce else FLOAT)
        counts.append(b.cast(b.op("ReduceSum", b.flatten(failed), b.constant([0])), INT32))
    if has_spare_count:
        with placeholder(b.model.graph, _FLAG) as end:
            b.before(end)
            counts.append(b.constant([0], INT32))
        sites.append(bad_indices.CountedSite(bad_indices.SPARE, "", ""))
    hoisting.hoist(b.model, counts, bad_indices.OUTPUT, INT32, summed=True)
    b.model.metadata_props[bad_indices.METADATA_KEY] = bad_indices.encoded(sites)


def _described(assumption: Assumption) -> bad_indices.CountedSite:
    operator = bad_indices.UNSORTED if assumption.kind == "order" else assumption.operator
    return bad_indices.CountedSite(assumption.subject, operator, assumption.source)
