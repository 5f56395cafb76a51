"""Trace each element of an index back to the input element that it came from.

Each input gets a twin: an extra input with a unique integer tag at each position. The nodes that move the
input's values are duplicated to move the tags.
"""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.domains.folding import plain_attributes
from trtscatter.analysis.observation import InputElement
from trtscatter.emit.builder import INT64, Builder
from trtscatter.ir.dataflow import origins
from trtscatter.ir.nodes import OWN_MARK, fed_inputs, operator
from trtscatter.ir.operators import Trait, having

_UNTAGGED = -1
_ELEMENTWISE = having(Trait.ELEMENTWISE) - having(Trait.PREDICATE) - {"Where"}


class Tracer:
    def __init__(self, b: Builder) -> None:
        self._b = b
        self._origins = origins(b.model)
        self._inputs = list(fed_inputs(b.model))
        self._twins: dict[str, ir.Value] = {}
        self._tags: dict[ir.Graph | None, dict[ir.Value, ir.Value | None]] = {}

    def tags(self, index: ir.Value, graph: ir.Graph | None) -> ir.Value | None:
        """Return a tensor with the tag of each element of `index`, or None if no input can be traced to it.

        Its nodes are emitted at the builder's insertion point, which must be in `graph`.
        """
        made, pending = self._tags.setdefault(graph, {}), [index]
        while pending:
            if waiting := [source for source in self._sources(pending[-1]).values() if source not in made]:
                pending += waiting
            elif (value := pending.pop()) not in made:
                made[value] = self._tags_of(value, made)
        return made[index]

    def feeds(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return the arrays of tags to feed to the twin inputs, given the real inputs."""
        found = {}
        for name, twin in self._twins.items():
            tags = np.arange(arrays[name].size, dtype=np.int64) * len(self._inputs) + self._inputs.index(name)
            found[twin.name or ""] = tags.reshape(arrays[name].shape)
        return found

    def element(self, tag: int, arrays: Mapping[str, np.ndarray]) -> InputElement | None:
        if tag == _UNTAGGED:
            return None
        flat, number = divmod(tag, len(self._inputs))
        array = arrays[self._inputs[number]]
        position = tuple(int(at) for at in np.unravel_index(flat, array.shape))
        return InputElement(self._inputs[number], position, array[position].item())

    def _sources(self, value: ir.Value) -> dict[int, ir.Value]:
        """Return the operands whose tags flow into `value`, keyed by their position."""
        if (node := value.producer()) is None or not self._origins[value]:
            return {}
        operands = {position: found for position, found in enumerate(node.inputs) if found is not None}
        if (op_type := operator(node)) in _ELEMENTWISE:
            varying = [at for at in operands if self._origins[operands[at]]]
            kept = [0] if op_type not in having(Trait.BROADCASTS) else varying if len(varying) == 1 else []
        else:
            kept = {"Concat": list(operands), "Where": [1, 2]}.get(
                op_type, [0] * (op_type in having(Trait.VIEW | Trait.GATHER))
            )
        return {position: operands[position] for position in kept if position in operands}

    def _tags_of(self, value: ir.Value, made: Mapping[ir.Value, ir.Value | None]) -> ir.Value | None:
        b, node, sources = self._b, value.producer(), self._sources(value)
        if node is None:
            is_input = value.graph is b.model.graph and value.name in self._inputs
            return self._twin(value) if is_input else None
        if not (tagged := [tags for source in sources.values() if (tags := made[source]) is not None]):
            return None
        if operator(node) in _ELEMENTWISE:
            return b.op("Expand", tagged[0], b.op("Shape", value))
        inputs: list = list(node.inputs)
        for position, source in sources.items():
            inputs[position] = made[source] or b.op("Expand", b.constant(_UNTAGGED), b.op("Shape", source))
        results = b.node(node.op_type, inputs, plain_attributes(node), [INT64] * len(node.outputs))
        return results[value.index() or 0]

    def _twin(self, value: ir.Value) -> ir.Value:
        name = value.name or ""
        if name not in self._twins:
            self._twins[name] = ir.Value(name=f"{name}{OWN_MARK}tags", type=ir.TensorType(INT64))
            self._twins[name].shape = value.shape
            self._b.model.graph.inputs.append(self._twins[name])
        return self._twins[name]
