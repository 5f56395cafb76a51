"""Recognising the loops that PyTorch's two exporters write for `embedding_bag`.

TorchScript's slices the indices, looks them up, reduces the rows and stacks the results. dynamo's looks all
rows up first and collects a sequence; with `padding_idx` an inner loop lists the rows that count.
"""

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.facts import Facts
from trtscatter.analysis.loop_terms import Element, LoopTerms, LoopVariable, Term
from trtscatter.analysis.site_search import uniform_value
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import (
    attribute,
    behind,
    nodes_in,
    nodes_of,
    operand,
    operator,
    optional_operand,
    producer_of,
)

_REDUCTIONS = {"ReduceSum": "add", "ReduceMean": "mean", "ReduceMax": "max"}
# The exporters' bodies have fewer, even unoptimised.
_MAX_NODES = 200


@dataclass(frozen=True)
class PaddingIndex:
    """`padding_idx`: a row is skipped if its entry in `words`, wrapped by `vocabulary`, equals `word`."""

    words: ir.Value
    vocabulary: Dim
    word: Dim


@dataclass(frozen=True, kw_only=True)
class Bags:
    """A matched `embedding_bag` loop.

    Bag i reduces the rows from `edges[i]` up to `edges[i + 1]` of `table[indices] * weights`.
    """

    loop: ir.Node
    # The node whose first output has a row for each bag: the loop, or the ConcatFromSequence after it.
    result: ir.Node
    edges: ir.Value
    count: Dim
    reduction: str
    table: ir.Value
    indices: ir.Value | None = None
    # The Gather that reads the table at the indices, in the loop or before it.
    lookup: ir.Node | None = None
    weights: ir.Value | None = None
    padding: PaddingIndex | None = None
    # Where the last bag ends for a maximum, and for the divisor of a mean, if that is not its edge.
    last_end: Dim | None = None
    # The Slice of the indices, if nothing guards the mean or maximum against an empty bag.
    unguarded: ir.Node | None = None
    # Unused Identity copies of the rows, which dynamo leaves. They would keep the lookup in the graph.
    copies: tuple[ir.Node, ...] = ()

    @property
    def nodes(self) -> list[ir.Node]:
        """The nodes that become dead when the result is replaced."""
        empty_lists = [producer_of(value, "SequenceEmpty") for value in self.loop.inputs if value is not None]
        return [*filter(None, empty_lists), self.loop, *nodes_in(attribute(self.loop, "body")), self.result]


class _NoBag(Exception):
    """Raised with the way in which a loop differs from an exporter's, as a clause."""


def find_bags(model: ir.Model, facts: Facts) -> list[Bags]:
    return [found for loop in nodes_of(model, "Loop") if isinstance(found := read_bags(loop, facts), Bags)]


def read_bags(loop: ir.Node, facts: Facts) -> Bags | str:
    """Return the `embedding_bag` that a Loop computes or, as a clause, why it is none."""
    body = attribute(loop, "body")
    if body is None or len(nodes_in(body)) > _MAX_NODES:
        return "its body is longer than any exporter's"
    outline = len(loop.inputs), len(loop.outputs), len(body.inputs), len(body.outputs)
    if (reader := {(2, 1, 2, 2): _Reader.stacked, (4, 2, 4, 3): _Reader.collected}.get(outline)) is None:
        return "it carries or returns other values"
    try:
        return reader(_Reader(loop, facts))
    except _NoBag as mismatch:
        return str(mismatch)


class _Reader:
    def __init__(self, loop: ir.Node, facts: Facts) -> None:
        self._loop, self._body, self._facts = loop, attribute(loop, "body"), facts
        self._terms = LoopTerms(loop, facts)

    def stacked(self) -> Bags:
        """Match TorchScript's form, in which the loop's scan output stacks one row for each bag."""
        terms, (step, going) = self._terms, self._body.inputs
        count, goes_on, row = terms[self._loop.inputs[0]], *(terms[value] for value in self._body.outputs)
        never_stops = terms[self._loop.inputs[1]] in (None, 1) and goes_on in (1, LoopVariable(going))
        if not (_is_size(count) and never_stops):
            raise _NoBag("it does not run once for each bag")
        guard = None
        match row:
            case ("Where", test, reduced, ir.Value() as zero) if self._facts[zero].uniform == 0:
                guard, row = test, reduced
        match row:
            case (name, rows, (0,), 0) if name in _REDUCTIONS:
                pass
            case _:
                raise _NoBag("its result is no sum, mean or maximum of rows")
        match rows:
            case ("Gather", table, ("Slice", indices, start, end)):
                weights = None
            case (
                "Mul",
                ("Gather", table, ("Slice", indices, start, end)),
                ("Unsqueeze", ("Slice", weights, *span), (1,), _),
            ) if span == [start, end] and self._is_given(weights, 1):
                pass
            case _:
                raise _NoBag("it does not look its rows up at a slice of the indices")
        if not self._is_given(indices, 1) or guard not in (None, ("Less", start, end)):
            raise _NoBag("its indices have several axes, or it treats empty bags otherwise")
        slices = (node for node in self._body if terms[node.outputs[0]] == ("Slice", indices, start, end))
        unguarded = next(slices) if guard is None and name != "ReduceSum" else None
        looked_up = ("Gather", table, ("Slice", indices, start, end))
        lookup = next(node for node in nodes_in(self._body) if terms[node.outputs[0]] == looked_up)
        bags = self._bags(self._loop, step, start, end, count, name, table)
        return replace(bags, indices=indices, lookup=lookup, weights=weights, unguarded=unguarded)

    def collected(self) -> Bags:
        """Match dynamo's form, in which the loop collects the rows in a sequence."""
        terms, loop, body = self._terms, self._loop, self._body
        starts = loop.inputs[2:]
        at = next((at for at, v in enumerate(starts) if v and producer_of(v, "SequenceEmpty")), None)
        if at is None or loop.inputs[0] is not None or terms[starts[1 - at]] != 0:
            raise _NoBag("it does not count from zero and collect a list")
        sequence, step = body.inputs[2 + at], body.inputs[3 - at]
        users = loop.outputs[at].consumers()
        if len(users) != 1 or operator(result := users[0]) != "ConcatFromSequence":
            raise _NoBag("its list is not only concatenated")
        if any(value.is_graph_output() for value in loop.outputs) or loop.outputs[1 - at].uses():
            raise _NoBag("its list or its counter is read elsewhere")
        if attribute(result, "axis") != 0 or attribute(result, "new_axis"):
            raise _NoBag("its list is not joined along the first axis")
        goes_on = terms[body.outputs[0]]
        # With a single bag, the analysis has folded the loop's condition to false.
        goes_on = ("Less", LoopVariable(step, 1), 1) if goes_on == 0 else goes_on
        match goes_on, terms[body.outputs[2 - at]], terms[body.outputs[1 + at]]:
            case (("Less", tested, count), following, ("SequenceInsert", into, ("If", is_empty, zeros, row))):
                is_counted = tested == following == LoopVariable(step, 1) and self._starts_if_any(count)
                if is_counted and into == LoopVariable(sequence) and self._is_zero_row(zeros):
                    bags = self._row(result, step, count, is_empty, row)
                    return self._looked_up(bags)
        raise _NoBag("it does not add one row for each bag, zeros for an empty one")

    def _looked_up(self, bags: Bags) -> Bags:
        """Add to `bags` the lookup and the weights that precede the loop, if they have the usual form."""
        rows, facts = behind(bags.table, "Identity"), self._facts
        bags = replace(bags, copies=tuple(user for user in rows.consumers() if operator(user) == "Identity"))
        product = producer_of(rows, "Mul")
        if product is None or (facts[product.inputs[1]].shape or ())[1:] != (1,):
            return bags
        lookup, weights = producer_of(operand(product, 0), "Gather"), operand(product, 1)
        if lookup is None or attribute(lookup, "axis") or [facts[v].rank for v in lookup.inputs] != [2, 1]:
            return bags
        bags = replace(bags, table=operand(lookup, 0), indices=operand(lookup, 1), lookup=lookup)
        return bags if uniform_value(facts[weights]) == 1 else replace(bags, weights=weights)

    def _row(self, result: ir.Node, step: ir.Value, count: Dim, is_empty: Term, row: Term) -> Bags:
        is_last, last_end = ("Equal", LoopVariable(step), count - 1), None
        match row:
            case (name, ("Gather", table, ("Loop", inner, slot) as listed), (0,), 1):
                found = self._unpadded(inner, slot)
                if is_empty != ("Equal", ("Size", listed), 0):
                    raise _NoBag("it treats empty bags otherwise")
                bags = self._bags(result, step, found[0], found[1], count, name, table)
                return replace(bags, padding=found[2])
            case (name, ("Slice", table, start, end), (0,), 1):
                pass
            case ("ReduceMax" as name, ("If", test, last, ("Slice", table, start, end)), (0,), 1):
                if test != is_last or not isinstance(last, tuple) or last[:3] != ("Slice", table, start):
                    raise _NoBag("it treats the last bag otherwise")
                last_end = last[-1]
            case (
                "If",
                test,
                ("If", ("Greater", ("Sub", last_end, _), 0), _, _) as last,
                ("ReduceMean" as name, ("Slice", table, start, end) as rows, (0,), 1),
            ):
                total, size = ("ReduceSum", rows, (0,), 1), ("Sub", last_end, start)
                mean = ("If", ("Greater", size, 0), ("Div", total, ("Cast", size)), total)
                if test != is_last or last != mean:
                    raise _NoBag("it treats the last bag otherwise")
            case _:
                raise _NoBag("its result is no sum, mean or maximum of rows")
        if is_empty != ("Equal", start, end) or not (last_end is None or _is_size(last_end)):
            raise _NoBag("it treats empty bags otherwise")
        bags = self._bags(result, step, start, end, count, name, table)
        return replace(bags, last_end=last_end)

    def _unpadded(self, inner: ir.Node, slot: int) -> tuple[Term, Term, PaddingIndex]:
        """Match the inner loop that lists a bag's positions without padding. Return (start, end, padding).

        The list is carried value number `slot`: the order of the carried values differs between exports.
        """
        terms, body = self._terms, attribute(inner, "body")
        if (len(inner.inputs), len(body.inputs), len(body.outputs)) != (4, 4, 3) or inner.inputs[0]:
            raise _NoBag("its inner loop carries other values")
        position, listed = body.inputs[3 - slot], LoopVariable(body.inputs[2 + slot])
        at, following = LoopVariable(position), LoopVariable(position, 1)
        match terms[inner.inputs[1]], terms[body.outputs[1 + slot]]:
            case (
                ("Less", start, end),
                ("If", ("Not", ("Equal", ("If", _, ("Add", Element(words), vocabulary), _), word)), _, _),
            ) if _is_size(vocabulary) and _is_size(word):
                own = Element(words, at)
                wrapped = ("If", ("Less", own, 0), ("Add", own, vocabulary), own)
                listing = ("If", ("Not", ("Equal", wrapped, word)), ("Concat", listed, at), listed)
                passed_on = [terms[body.outputs[each]] for each in (0, 2 - slot, 1 + slot)]
                is_same = passed_on == [("Less", following, end), following, listing]
                starts_empty = self._facts[inner.inputs[2 + slot]].shape == (0,)
                if is_same and starts_empty and terms[inner.inputs[3 - slot]] == start:
                    return start, end, PaddingIndex(words, vocabulary, word)
        raise _NoBag("its inner loop does not only skip the padding index")

    def _bags(
        self, result: ir.Node, step: ir.Value, start: Term, end: Term, count: Dim, name: str, table: Term
    ) -> Bags:
        edges = self._edges(step, start, end)
        dtype = self._facts[table].dtype if self._is_given(table, 2) else None
        if name not in _REDUCTIONS or dtype is None or not dtype.is_floating_point():
            raise _NoBag("it does not reduce rows of a float table")
        count, reduction = dims.maximum(count, 0), _REDUCTIONS[name]
        return Bags(
            loop=self._loop, result=result, edges=edges, count=count, reduction=reduction, table=table
        )

    def _edges(self, step: ir.Value, start: Term, end: Term) -> ir.Value:
        """Return the tensor `edges` for which `start` is `edges[step]` and `end` is `edges[step + 1]`."""
        if not (isinstance(start, Element) and isinstance(end, Element)) or start.at != LoopVariable(step):
            raise _NoBag("its slices do not follow one another")
        (edges, skipped), (others, shift) = self._whole(start.source), self._whole(end.source)
        if edges is others and end.at == LoopVariable(step, 1 + skipped - shift):
            return start.source
        starts, ends = (self._facts[each.source].constant() for each in (start, end))
        is_folded = starts is not None and ends is not None and np.array_equal(starts[1:], ends)
        if not is_folded or end.at != start.at:
            raise _NoBag("its slices do not follow one another")
        return start.source

    def _whole(self, tail: ir.Value) -> tuple[ir.Value, int]:
        """Return (x, n) if `tail` is the slice `x[n:]`, and otherwise (tail, 0)."""
        node = producer_of(tail, "Slice")
        if node is not None and len(node.inputs) > 2:
            start, end, _, step = (self._terms[optional_operand(node, at)] for at in range(1, 5))
            is_open = isinstance(end, int) and end >= dims.MAX_SIZE
            if is_open and isinstance(start, int) and start >= 0 and step in (None, 1):
                return operand(node, 0), start
        return tail, 0

    def _starts_if_any(self, count: Term) -> bool:
        condition = self._loop.inputs[1]
        if condition is None or not _is_size(count):
            return False
        if (test := producer_of(condition, "Less")) is not None:
            return [self._terms[value] for value in test.inputs] == [0, count]
        return bool(self._terms[condition] == 1) and dims.at_most(1, count)

    def _is_given(self, term: Term, rank: int) -> bool:
        return self._terms.is_outside(term) and self._facts[term].rank == rank

    def _is_zero_row(self, term: Term) -> bool:
        fact = self._facts[term if isinstance(term, ir.Value) else None]
        return (fact.shape or ())[:1] == (1,) and bool(uniform_value(fact) == 0)


def _is_size(term: Term) -> bool:
    return isinstance(term, int | dims.Expr)
