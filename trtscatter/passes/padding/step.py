"""`Step`: one node of the original graph, with the helpers that its padding handler uses."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import Interval
from trtscatter.analysis.sites import Site
from trtscatter.emit.builder import Builder
from trtscatter.ir import dims
from trtscatter.ir.dataflow import reachable
from trtscatter.ir.dims import Dim, Shape, Symbol
from trtscatter.ir.nodes import attribute, is_from_dynamo, label, operand, operator, optional_operand
from trtscatter.ir.operators import RANKINGS, Trait, having
from trtscatter.ir.tables import ByOperator
from trtscatter.passes.padding.counts import Blocked, Counts, unknown_size
from trtscatter.passes.padding.padded import Padded, Padding

_SIZED_BY_NUMBERS = having(Trait.EXPANDS) | RANKINGS | {"Constant", "Slice"}
TRACED_COUNT = "needs one fixed count of them, most likely the one that was seen in tracing"


@dataclass
class State:
    """What the pass has learned and made so far."""

    builder: Builder
    sites: Mapping[ir.Node | None, Site]
    counts: Counts = field(default_factory=Counts)
    tensors: dict[ir.Value, Padded] = field(default_factory=dict)
    # Maps each new node to the user's node whose work it does.
    copies: dict[ir.Node, ir.Node] = field(default_factory=dict)
    # The copies of overwriting scatters that write differing values to their spare bin.
    overwrites: set[ir.Node | None] = field(default_factory=set)


class Step(Padding):
    def __init__(self, state: State, node: ir.Node) -> None:
        super().__init__(state.builder, state.counts)
        self.state, self.node, self.facts = state, node, state.builder.facts

    def attribute(self, name: str, default: Any = None) -> Any:
        return attribute(self.node, name, default)

    def has(self, position: int) -> bool:
        return optional_operand(self.node, position) is not None

    def input(self, position: int) -> Padded:
        return self.tensor(operand(self.node, position))

    def inputs(self) -> list[Padded]:
        return [self.tensor(value) for value in self.node.inputs if value is not None]

    def tensor(self, value: ir.Value) -> Padded:
        return self.state.tensors.get(value) or Padded(value, self._shape(value, value, {}))

    def sizes(self, position: int) -> list[Dim]:
        """Return the elements of an operand that holds sizes or bounds, as symbolic sizes."""
        elements = self.facts[self.node.inputs[position]].elements
        if elements is None:
            raise unknown_size()
        return [self.counts.resolve(element) for element in elements.flat]

    def bounds(self, position: int) -> tuple[int, int] | None:
        """Return the least and the greatest value of an integer operand's real rows, or None if unknown.

        The analysis has no bound for a count, where the padding has its capacity.
        """
        if (interval := self.facts[self.node.inputs[position]].interval) is None:
            return None
        low, high = im.static(interval)
        with suppress(Blocked):
            ends = [self.counts.interval(self.counts.resolve(end)) for end in (interval.low, interval.high)]
            least, most = im.static(Interval(ends[0].low, ends[1].high))
            low, high = max(low, least), min(high, most)
        return low, max(low, high)

    def ints(self, position: int) -> list[int]:
        found = self.sizes(position)
        if not all(isinstance(element, int) for element in found):
            raise Blocked("has axes or steps that are not constant")
        return [element for element in found if isinstance(element, int)]

    def axis(self, rank: int, default: int) -> int:
        return range(rank)[self.attribute("axis", default)]

    def require_whole(self, tensor: Padded, axes: Sequence[int]) -> None:
        """Refuse the node if any of these axes is padded."""
        if any(self.counts.varies(tensor.shape[axis]) for axis in axes):
            raise Blocked("works across the selected rows, in a way that padding would change")

    def require_at_most(self, lesser: Dim, greater: Dim, message: str) -> None:
        """Have the engine check `lesser <= greater`: the original fails otherwise, but padded tensors fit."""
        if self.counts.varies(lesser - greater) and not dims.at_most(lesser, greater):
            self.check(self.b.op("LessOrEqual", self.b.scalar(lesser), self.b.scalar(greater)), message)

    def require_equal(self, size: Dim, wanted: Dim, *, may_broadcast: bool = False) -> None:
        """Have the engine check that two sizes are equal, or with `may_broadcast` that `size` is 1."""
        if size == wanted or not any(map(self.counts.varies, (size, wanted))):
            return
        fits = self.b.op("Equal", self.b.scalar(size), self.b.scalar(wanted))
        if may_broadcast:
            fits = self.b.op("Or", fits, self.b.op("Equal", self.b.scalar(size), 1))
        self.check(fits, "gets a number of selected rows that fits its other sizes")

    def check(self, condition: ir.Value, message: str) -> None:
        """Emit a runtime check. `message` says what must hold, and follows the node's name."""
        self.b.check(condition, f"{label(self.node)} {message}")

    def refuse_traced_count(self) -> None:
        """Refuse a node that works at only one count, unless it comes from the dynamo exporter.

        The original fails at any other count, where the padded graph would go on with wrong values.
        """
        if not is_from_dynamo(self.node):
            raise Blocked(
                TRACED_COUNT,
                "avoid len(), int() and Python loops on a selection: tracing makes constants of them",
            )

    def refuse_traced_length(self, value: ir.Value, size: Dim) -> None:
        """Refuse the node if `size` must match a count, but is a constant traced from `len(rows)`."""

        def makers(node: ir.Node) -> list[ir.Node | None]:
            return [v.producer() for v in node.inputs if v and size in (self.facts[v].shape or ())]

        if _is_numbered(size) and not self.counts.varies(size):
            for node in reachable([value.producer()], makers):
                if operator(node) in _SIZED_BY_NUMBERS and not makers(node):
                    self.refuse_traced_count()

    def copy(self, values: Sequence[ir.Value]) -> Sequence[ir.Value]:
        """Emit the node again with `values` as its first inputs. Rules still check the copy as the user's."""
        node = self.node
        dtypes = [self.facts[value].dtype or self.b.dtype(values[0]) for value in node.outputs]
        inputs: list[Any] = [*values, *node.inputs[len(values) :]]
        if any(value in self.state.tensors for value in inputs):
            raise Blocked("takes them as a parameter")
        outputs = self.b.node(operator(node), inputs, dict(node.attributes), dtypes, salt=node)
        self.stand_for(node, outputs[0])
        return outputs

    def stand_for(self, original: ir.Node, result: ir.Value) -> None:
        """Record that the node which makes `result` does the work of `original`."""
        made = result.producer()
        assert made is not None
        self.state.copies[made] = original

    def results(self, values: Sequence[ir.Value], sizes: Mapping[int, Dim] | Shape) -> list[Padded]:
        """Wrap `values` as the node's padded outputs, given the sizes of at least their padded axes."""
        known = sizes if isinstance(sizes, Mapping) else dict(enumerate(sizes))
        varying = {axis: size for axis, size in known.items() if self.counts.varies(size)}
        rank = None if isinstance(sizes, Mapping) else len(sizes)
        return [
            Padded(new, self._shape(old, new, varying, rank))
            for old, new in zip(self.node.outputs, values, strict=True)
        ]

    def _shape(
        self, old: ir.Value, new: ir.Value, known: Mapping[int, Dim], rank: int | None = None
    ) -> Shape:
        fact = self.facts[old]
        if fact.shape is None or fact.dtype is None or rank not in (None, fact.rank):
            raise Blocked(
                f"has a tensor, {old.name}, whose type or rank is unknown",
                "declare it in the model's value_info",
            )
        return tuple(
            known[axis] if axis in known else self._whole_size(size, old, new, axis)
            for axis, size in enumerate(fact.shape)
        )

    def _whole_size(self, size: Dim, old: ir.Value, new: ir.Value, axis: int) -> Dim:
        measured = Symbol(("dim", new, axis), f"{new.name}.shape[{axis}]").dim
        if new is not old and size == own_symbol(old, axis).dim:
            return measured
        size = self.counts.resolve(size)
        return measured if self.counts.varies(size) else size


def own_symbol(value: ir.Value, axis: int) -> Symbol:
    """Return the symbol that the analysis gives to an axis whose size it cannot infer."""
    return Symbol(("dim", value, axis), "")


# For each operator, the handler that emits it on padded tensors, or raises `Blocked`.
PADDING = ByOperator[Callable[[Step], Sequence[Padded]]]()


def _is_numbered(size: Dim) -> bool:
    """Return whether the size is a constant, or is capped by one as in `x[:3]`."""
    if isinstance(size, int):
        return True
    limits = [symbol.recipe[1:] for symbol in size.symbols if symbol.recipe[0] == "Min"]
    return any(isinstance(limit, int) for pair in limits for limit in pair)
