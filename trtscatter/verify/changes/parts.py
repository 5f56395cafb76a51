"""The nodes in which two matched graphs differ, grouped by the result that they lead to."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from trtscatter.analysis.fact import MAX_ELEMENTS
from trtscatter.ir.dataflow import Origins, reachable
from trtscatter.ir.hoisting import enclosing, owners
from trtscatter.ir.nodes import is_own, operator, opset, subgraphs, with_inner_nodes
from trtscatter.ir.operators import traits_of
from trtscatter.verify.compare.regions import Regions
from trtscatter.verify.cutting import named_values
from trtscatter.verify.judge import Judge

_MAX_RESPELLED = 12


@dataclass(frozen=True, eq=False)
class Side:
    """One of the two models under comparison: the original or the fixed one."""

    judge: Judge
    is_original: bool
    # For each tensor that both models have, by its name in the original: its name in this one.
    names: Mapping[str, str]

    @property
    def title(self) -> str:
        return "the original" if self.is_original else "the fixed model"

    @cached_property
    def values(self) -> dict[str, ir.Value]:
        return named_values(self.judge.analysis.model.graph)

    @cached_property
    def shared(self) -> dict[ir.Value, str]:
        """This model's tensors that the other has too, each mapped to its name in the original."""
        return {self.values[own]: name for name, own in self.names.items() if own in self.values}

    @property
    def origins(self) -> Origins:
        """For each tensor, the inputs whose values or shapes reach it."""
        return self.judge.analysis.origins

    @property
    def value_origins(self) -> Origins:
        """For each tensor, the inputs whose values reach it."""
        return self.judge.analysis.value_origins

    @cached_property
    def positions(self) -> dict[ir.Node, int]:
        return {node: position for position, node in enumerate(self.judge.analysis.model.graph)}

    def around(self, node: ir.Node) -> list[tuple[ir.Node, ir.Graph]]:
        """Return each control-flow node that encloses `node`, with the body that leads to it."""
        return enclosing(node, self._owners)

    @cached_property
    def _owners(self) -> dict[ir.Graph, ir.Node]:
        return owners(self.judge.analysis.model)


@dataclass(frozen=True)
class ChangedPart:
    """What the two models do differently on the way to one tensor that they share."""

    # The shared tensor's name in the original.
    result: str
    # The nodes of each side, in order and with those of their bodies.
    nodes: Mapping[Side, list[ir.Node]]

    @property
    def is_ours(self) -> bool:
        """Whether the fixed model has nodes here that `fix` made."""
        return any(
            is_own(node) for side, nodes in self.nodes.items() if not side.is_original for node in nodes
        )

    @property
    def is_respelling(self) -> bool:
        """Whether both sides have the same few nodes, but for copies and for casts that change no type."""
        if any(len(nodes) > _MAX_RESPELLED for nodes in self.nodes.values()):
            return False
        first, second = (
            _spelled(side, side.values[side.names[self.result]], set(nodes))
            for side, nodes in self.nodes.items()
        )
        return first == second


def _spelled(side: Side, value: ir.Value | None, inside: Collection[ir.Node]) -> Hashable:
    """Return a key for how a tensor is computed from shared ones, independent of the names in between."""
    facts, node = side.judge.analysis.facts, None if value is None else value.producer()
    if (constant := facts[value].constant(MAX_ELEMENTS)) is not None:
        return constant.dtype, constant.shape, constant.tobytes()
    dtype = facts[value].dtype
    if node and operator(node) in ("Identity", "Cast") and dtype and dtype == facts[node.inputs[0]].dtype:
        return _spelled(side, node.inputs[0], inside)
    if value is None or node is None or node not in inside or not operator(node) or any(subgraphs(node)):
        return value and side.shared.get(value, value)
    settings = sorted((name, repr(found.value)) for name, found in node.attributes.items())
    version = opset(side.judge.analysis.model)  # A later opset may change a default.
    return (
        node.op_type,
        version,
        value.index(),
        *settings,
        *(_spelled(side, each, inside) for each in node.inputs),
    )


def sides_of(regions: Regions) -> tuple[Side, Side]:
    names = regions.kept | regions.exits
    return Side(regions.reference, True, {name: name for name in names}), Side(
        regions.candidate, False, names
    )


def changed_parts(regions: Regions, sides: tuple[Side, Side]) -> Iterator[ChangedPart]:
    """Yield, for each result of a rewritten region, the nodes in which the two models differ.

    A node that both models have still counts for a side if only that side's result depends on it.
    """
    ancestry = _Ancestry(sides[0])
    for result in regions.exits:
        if any(side.names.get(result) not in side.values for side in sides):
            continue
        nodes = {side: _back_to_shared(side, result) for side in sides}
        reads = {side: _shared_operands(side, nodes[side]) for side in sides}
        for side, other in (sides, sides[::-1]):
            names = ancestry.names(ancestry.of(reads[side]) & ~ancestry.of(reads[other]))
            # A tensor that the other side bypasses here may still reach the result on another path.
            instead = ancestry.of(reads[other] - reads[side])
            names += [name for name in reads[side] - reads[other] if ancestry.of([name]) & ~instead]
            kept = [side.values[side.names[name]] for name in names if name in regions.kept]
            nodes[side] |= set(filter(None, (value.producer() for value in kept)))
        yield ChangedPart(result, {side: _in_order(side, nodes[side]) for side in sides})


def value_operands(node: ir.Node) -> Iterator[ir.Value]:
    """Yield the operands of a node and of its bodies, except those read only for their shape or type."""
    for user in with_inner_nodes(node):
        unread = traits_of(operator(user)).unread_input
        yield from (value for position, value in enumerate(user.inputs) if value and position != unread)


def _back_to_shared(side: Side, result: str) -> set[ir.Node]:
    def makers(node: ir.Node) -> Iterator[ir.Node | None]:
        return (value.producer() for value in value_operands(node) if value not in side.shared)

    return side.positions.keys() & reachable([side.values[side.names[result]].producer()], makers)


def _shared_operands(side: Side, nodes: Collection[ir.Node]) -> set[str]:
    return {side.shared[value] for node in nodes for value in value_operands(node) if value in side.shared}


def _in_order(side: Side, nodes: Collection[ir.Node]) -> list[ir.Node]:
    return [
        inner for node in sorted(nodes, key=side.positions.__getitem__) for inner in with_inner_nodes(node)
    ]


class _Ancestry:
    """For each tensor of the original, the set of tensors that it is computed from, as a bit mask."""

    def __init__(self, original: Side) -> None:
        self._names = list(original.values)
        self._bits: dict[str | None, int] = {}
        for position, (name, value) in enumerate(original.values.items()):
            node = value.producer()
            sources = [source.name for source in value_operands(node)] if node else []
            self._bits[name] = 1 << position | self.of(sources)

    def of(self, names: Collection[str | None]) -> int:
        bits = 0
        for name in names:
            bits |= self._bits.get(name, 0)
        return bits

    def names(self, bits: int) -> list[str]:
        return [name for name, bit in zip(self._names, reversed(f"{bits:b}"), strict=False) if bit == "1"]
