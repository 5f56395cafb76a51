"""Lengths: integers that are read from the values of a tensor, and that then decide a shape."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import INDEX_TYPES, Fact
from trtscatter.analysis.facts import Facts
from trtscatter.ir import dims
from trtscatter.ir.checks import check_nodes
from trtscatter.ir.dataflow import reachable
from trtscatter.ir.dims import Dim, Symbol
from trtscatter.ir.nodes import (
    behind,
    fed_inputs,
    operand,
    operator,
    optional_operand,
    producer_of,
    shape_operands,
)
from trtscatter.ir.operators import GATHERS, RESHAPES, Trait, having
from trtscatter.profiles.profile import Capacity

# A bound above this, such as that of int32, is no usable capacity.
LARGEST_DERIVED = 1 << 24
_COPIES = having(Trait.VIEW | Trait.CAST) | GATHERS | {"Concat"}
_ARITHMETIC = _COPIES | having(Trait.ELEMENTWISE)


@dataclass(frozen=True)
class Length:
    """One element of a small integer tensor."""

    value: ir.Value
    position: int
    # What the analysis calls it.
    symbol: Symbol
    # The least value that the padded model takes, never above 0.
    least: int
    # The bound that the analysis proves, and the one that a check in the model asserts.
    proved: Dim | None
    asserted: Dim | None
    # Whether it only says where to cut a tensor, whose size then bounds the result.
    only_cuts: bool

    @property
    def node(self) -> ir.Node:
        node = self.value.producer()
        assert node is not None
        return node

    @property
    def is_bounded(self) -> bool:
        return self.only_cuts or self.proved is not None

    @property
    def counts_bins(self) -> bool:
        """Whether it is the maximum in `index.max() + 1`, which is taken as -1 for an empty index."""
        return _counts_bins(self.value)


class Lengths:
    """The lengths of one model. Arithmetic on a length is not one itself, unless it is what bounds it."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._facts = analysis, analysis.facts
        self._behind: dict[ir.Value, list[ir.Value]] = {}

    def sizing(self, nodes: Iterable[ir.Node]) -> list[Length]:
        """Return the lengths that the shapes of these nodes are computed from, in the graph's order."""
        wanted = {source for node in nodes for source in self._sources(node)}
        return [length for length in self.all if length.value in wanted] if wanted else []

    @cached_property
    def all(self) -> list[Length]:
        users: dict[ir.Value, set[str]] = {}
        for node in self._analysis.sized_nodes:
            for source in self._sources(node):
                users.setdefault(source, set()).add(operator(node))
        found = []
        for value in (value for node in self._analysis.nodes for value in node.outputs if value in users):
            low, high = im.static(im.of(self._facts[value]))[0], self._proved(value)
            least = min(low, 0) if low > -LARGEST_DERIVED else -int(_counts_bins(value))
            only_cuts = users[value] == {"Slice"} and (high is None or low <= -LARGEST_DERIVED)
            for position, symbol in self._introduced(value):
                asserted = self._asserted.get(symbol)
                found.append(Length(value, position, symbol, least, high, asserted, only_cuts))
        return found

    def capacity(self, length: Length) -> Dim | None:
        """Return the largest value that the padded model takes for the length, or None if nothing says."""
        if length.proved is not None:
            return length.proved
        if (capacity := self._analysis.profile.capacity) is None:
            return length.asserted
        given = self.size_of(capacity) - int(length.counts_bins)
        return given if length.asserted is None else dims.minimum(given, length.asserted)

    def inputs_of(self, length: Length) -> frozenset[str]:
        """Return the names of the inputs whose values reach the length."""
        return self._analysis.value_origins[length.value]

    def size_of(self, capacity: Capacity) -> Dim:
        if not capacity.per_row:
            return capacity.rows
        shape = self._facts[fed_inputs(self._analysis.model)[capacity.input]].sizes
        return shape[capacity.axis] * capacity.per_row + capacity.rows

    def _sources(self, node: ir.Node) -> Iterator[ir.Value]:
        for value in shape_operands(node):
            if value not in self._behind:
                self._behind[value] = list(filter(self._is_source, reachable([value], self._operands)))
            yield from self._behind[value]

    def _operands(self, value: ir.Value) -> list[ir.Value]:
        """Return the integers that a size is computed from, or none where the search ends."""
        fact, node = self._facts[value], value.producer()
        if node is None or _is_made_of_sizes(fact) or not _is_arithmetic(node, self._facts):
            return []
        if fact.is_integer and self._proved(value) is not None and any(self._introduced(value)):
            return []
        return _data_operands(node)

    def _is_source(self, value: ir.Value) -> bool:
        fact = self._facts[value]
        if (
            value.producer() is None
            or not fact.is_integer
            or _is_made_of_sizes(fact)
            or self._operands(value)
        ):
            return False
        # A scalar input is a size that the caller gives, as a dynamic int of `export` is.
        inputs = fed_inputs(self._analysis.model) if any(self._introduced(value)) else {}
        given = [
            self._facts[inputs[name]] for name in (self._analysis.value_origins[value] if inputs else ())
        ]
        return any(each.rank != 0 or each.dtype not in INDEX_TYPES for each in given)

    def _introduced(self, value: ir.Value) -> Iterator[tuple[int, Symbol]]:
        """Yield the position and symbol of each element that no operand of its node holds already."""
        elements, node = self._facts[value].elements, value.producer()
        if elements is None or node is None:
            return
        held = (self._facts[each].elements for each in node.inputs)
        earlier = {size for sizes in held if sizes is not None for size in sizes.flat}
        for position, size in enumerate(elements.flat):
            if isinstance(size, dims.Expr) and size not in earlier and not im.is_made_of_sizes(size):
                yield from ((position, symbol) for symbol in size.symbols if symbol.dim == size)

    def _proved(self, value: ir.Value) -> Dim | None:
        fact = self._facts[value]
        high = None if fact.interval is None else fact.interval.high
        if high is None or not im.is_made_of_sizes(high):
            # The analysis bounds a short tensor by its own elements, which give no capacity.
            high = im.static(im.of(fact))[1]
        return high if is_capacity(high) else None

    @cached_property
    def _asserted(self) -> dict[Symbol, Dim]:
        """The upper bound that a check such as `torch._check(n <= 100)` puts on each symbol."""
        found: dict[Symbol, Dim] = {}
        for check in check_nodes(self._analysis.model):
            for clause in reachable([operand(check, 0)], _clauses):
                if check.graph is self._analysis.model.graph and (pair := _ordered(clause, self._facts)):
                    lesser, greater = pair
                    for symbol in lesser.symbols if isinstance(lesser, dims.Expr) else ():
                        if symbol.dim == lesser and im.is_made_of_input_sizes(greater):
                            found[symbol] = dims.minimum(found.get(symbol, greater), greater)
        return {s: high for s, high in found.items() if is_capacity(high)}


def is_capacity(bound: Dim) -> bool:
    """Return whether a bound follows from sizes alone, and is small enough to give a tensor that length."""
    at_one = dims.evaluated(bound, lambda _: 1) if im.is_made_of_sizes(bound) else None
    return at_one is not None and at_one <= LARGEST_DERIVED


def _is_made_of_sizes(fact: Fact) -> bool:
    return fact.tensor is not None or (fact.elements is not None and im.is_made_of_sizes(*fact.elements.flat))


def _data_operands(node: ir.Node) -> list[ir.Value]:
    op_type = operator(node)
    first, end = (1, None) if op_type == "Where" else (0, 1 if op_type in _COPIES - {"Concat"} else None)
    return [value for value in node.inputs[first:end] if value is not None]


def _is_arithmetic(node: ir.Node, facts: Facts) -> bool:
    """Return whether the node computes on integers whose elements the analysis follows."""
    if operator(node) not in _ARITHMETIC or len(node.outputs) > 1:
        return False
    if operator(node) in GATHERS and facts[node.inputs[1]].tensor is None:
        return False
    if operator(node) == "Where" and all(_is_made_of_sizes(facts[each]) for each in node.inputs[1:]):
        return False
    if not facts[node.outputs[0]].is_integer:  # the float limit of a Range
        return operator(node) in _COPIES
    return all(facts[each].is_integer and facts[each].elements is not None for each in _data_operands(node))


def _counts_bins(value: ir.Value) -> bool:
    def copies(each: ir.Value) -> list[ir.Value]:
        return [user.outputs[0] for user in each.consumers() if operator(user) in _COPIES]

    def is_one(each: ir.Value | None) -> bool:
        tensor = None if each is None else ir.convenience.get_const_tensor(each)
        return tensor is not None and tensor.size == 1 and tensor.numpy().item() == 1

    users = (user for each in reachable([value], copies) for user in each.consumers())
    adds_one = any(operator(user) == "Add" and any(map(is_one, user.inputs)) for user in users)
    return adds_one and producer_of(value, "ReduceMax") is not None


def _clauses(condition: ir.Value) -> list[ir.Value | None]:
    node = producer_of(condition, "And", *RESHAPES)
    return (
        [] if node is None else [operand(node, 0), optional_operand(node, 1)][: 1 + (node.op_type == "And")]
    )


def _ordered(condition: ir.Value, facts: Facts) -> tuple[Dim, Dim] | None:
    """Return (a, b) if the condition on two integers says that a <= b."""
    node = producer_of(behind(condition, *RESHAPES), "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
    if node is None or not all(facts[each].is_integer for each in node.inputs):
        return None
    first, second = (im.only_value(facts[each]) for each in node.inputs)
    if first is None or second is None:
        return None
    lesser, greater = (first, second) if node.op_type.startswith("Less") else (second, first)
    return lesser, greater - int(not node.op_type.endswith("Equal"))
