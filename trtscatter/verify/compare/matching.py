"""Which tensors of a fixed model stand for which of the original's, and where the two graphs part.

Only the graphs are read, so it holds for any rewrite and for a file from another tool.
"""

from collections.abc import Collection, Iterator

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.domains.onnx_inference import schema_of
from trtscatter.ir.dataflow import reachable
from trtscatter.ir.nodes import operands, operator, opset
from trtscatter.ir.operators import Trait, having
from trtscatter.verify.cutting import named_values, upstream

_CHUNK = 1 << 18


class Matcher:
    """Pairs the tensors of a fixed model with the original's, and finds where the graphs differ.

    Only inner tensors named in `usable` are paired. The results named in `sites` are found even if renamed.
    """

    def __init__(
        self, original: ir.Model, fixed: ir.Model, usable: Collection[str], sites: Collection[str]
    ) -> None:
        self._original, self._fixed, self._usable = original, fixed, usable
        self._opsets = opset(original), opset(fixed)
        self._has_same_functions = all(
            ir.to_proto(function) == ir.to_proto(fixed.functions[name])
            for name, function in original.functions.items()
            if name in fixed.functions
        )
        self._equal_constants: dict[tuple[ir.Value, ir.Value], bool] = {}
        theirs, own = named_values(original.graph), named_values(fixed.graph)
        # From the fixed model's tensors to the original's.
        self._pairs = {
            value: theirs[name]
            for name, value in own.items()
            if name in theirs and (theirs[name].is_graph_output() or self._may_pair(theirs[name], value))
        }
        self._follow_renamed(sites)
        kept = {own for own, theirs in self._pairs.items() if self._has_same_maker(theirs, own)}
        # `kept` and `exits` map the original's names to the fixed model's. If all exits are right, so are the
        # outputs. A kept tensor is computed by the same node in both models, from matched tensors.
        self.kept = self._names(kept)
        # An exit is computed in another way, and is read by a kept node or is a graph output.
        self.exits = self._names(
            self._needed([own[v.name or ""] for v in original.graph.outputs], kept) - kept
        )

    def _follow_renamed(self, sites: Collection[str]) -> None:
        """Pair tensors whose names differ between the models.

        Go forward through equal nodes, then back from each matched tensor as far as the result of a site.
        """
        taken = set(self._pairs.values())
        for node in self._fixed.graph:
            source = next((self._pairs[v] for v in node.inputs if v in self._pairs), None)
            if source is not None and self._pairs.keys().isdisjoint(node.outputs):
                twin = next((user for user in source.consumers() if self._is_kept(user, node)), None)
                for theirs, own in zip(twin.outputs if twin else (), node.outputs, strict=False):
                    if theirs not in taken and self._may_pair(theirs, own):
                        self._pairs[own] = theirs
                        taken.add(theirs)
        for own, theirs in list(self._pairs.items()):
            chain: dict[ir.Value, ir.Value] = {}
            while len(unmatched := self._unmatched(theirs.producer(), own.producer()) or ()) == 1:
                theirs, own = next(iter(unmatched))
                if own in self._pairs or theirs in taken or not self._may_pair(theirs, own):
                    break
                chain[own] = theirs
                if theirs.name in sites:
                    self._pairs |= chain
                    taken.update(chain.values())
                    break

    def _needed(self, outputs: list[ir.Value], kept: set[ir.Value]) -> set[ir.Value]:
        def sources(value: ir.Value) -> set[ir.Value]:
            if value in kept:
                return self._pairs.keys() & operands(value.producer())
            return upstream([value], lambda source: source not in kept) & kept

        return set(reachable(outputs, sources))

    def _names(self, values: Collection[ir.Value]) -> dict[str, str]:
        return {theirs.name or "": own.name or "" for own, theirs in self._pairs.items() if own in values}

    def _may_pair(self, theirs: ir.Value, own: ir.Value) -> bool:
        if constant_of(theirs) is not None or constant_of(own) is not None:
            return False
        return theirs.name in self._usable or (theirs.is_graph_input() and own.is_graph_input())

    def _has_same_maker(self, theirs: ir.Value, own: ir.Value) -> bool:
        if constant_of(theirs) is not None or constant_of(own) is not None:
            return self._is_same(theirs, own)
        if theirs.producer() is None or own.producer() is None:
            return theirs.producer() is own.producer()
        return theirs.index() == own.index() and self._is_kept(theirs.producer(), own.producer())

    def _is_kept(self, theirs: ir.Node | None, own: ir.Node | None) -> bool:
        return self._unmatched(theirs, own) == set()

    def _unmatched(
        self, theirs: ir.Node | None, own: ir.Node | None
    ) -> set[tuple[ir.Value, ir.Value]] | None:
        """Return the pairs of operands in which two nodes differ, or None if more than that differs."""
        if theirs is None or own is None or not self._does_the_same(theirs, own):
            return None
        return {pair for pair in zip(_outer(theirs), _outer(own), strict=True) if not self._is_same(*pair)}

    def _does_the_same(self, theirs: ir.Node, own: ir.Node) -> bool:
        def outline(node: ir.Node, version: int) -> tuple:
            # A later opset may change a default, as it did Softmax's axis.
            schema = schema_of(node.op_type, version) if operator(node) else None
            defaults = {name: a.default_value for name, a in schema.attributes.items()} if schema else {}
            attributes = {name: ir.serde.serialize_attribute(a) for name, a in node.attributes.items()}
            return [value is None for value in node.inputs], len(list(_outer(node))), attributes, defaults

        if theirs.op_identifier() != own.op_identifier():
            return False
        is_trusted = self._has_same_functions or not any(_may_call(node) for node in (theirs, own))
        return is_trusted and outline(theirs, self._opsets[0]) == outline(own, self._opsets[1])

    def _is_same(self, theirs: ir.Value, own: ir.Value) -> bool:
        first, second = constant_of(theirs), constant_of(own)
        if first is None or second is None:
            return self._pairs.get(own) is theirs
        if (theirs, own) not in self._equal_constants:
            self._equal_constants[theirs, own] = first is second or _are_equal(first, second)
        return self._equal_constants[theirs, own]


def _outer(node: ir.Node) -> Iterator[ir.Value]:
    return (value for value in operands(node) if value.graph is node.graph)


def _may_call(node: ir.Node) -> bool:
    return not operator(node) or operator(node) in having(Trait.CONTROL_FLOW)


def constant_of(value: ir.Value) -> ir.TensorProtocol | None:
    """Return the tensor that the file stores for an initializer or a Constant, or None for other values."""
    node = value.producer()
    is_dense = operator(node) == "Constant" and node is not None and "sparse_value" not in node.attributes
    return ir.convenience.get_const_tensor(value) if is_dense else value.const_value


def in_chunks(first: np.ndarray, second: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield the flat offset and the matching chunks of two arrays, so that no step copies a whole array."""
    first, second = first.reshape(-1), second.reshape(-1)
    for start in range(0, first.size, _CHUNK):
        yield start, first[start : start + _CHUNK], second[start : start + _CHUNK]


def _are_equal(first: ir.TensorProtocol, second: ir.TensorProtocol) -> bool:
    if (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    if first.dtype == ir.DataType.STRING:
        return np.array_equal(first.numpy(), second.numpy())
    return all(a.tobytes() == b.tobytes() for _, a, b in in_chunks(first.numpy(), second.numpy()))
