"""A hash of a graph's structure. `fix` stores it, so that `validate` can tell whether the file was edited."""

import hashlib
import math
from typing import Literal, TypeAlias

import numpy as np
import onnx_ir as ir

from trtscatter.ir.nodes import constant_tensor, operator
from trtscatter.metadata import dumps, loads

# In the graph's metadata: {"version": 1, "graph": hexadecimal digits}.
METADATA_KEY = "trtscatter.fingerprint"
_VERSION = 1
# Of a larger constant only the type and shape count: reading every weight would be slow.
_MAX_HASHED_ELEMENTS = 1024
_Kind = ir.AttributeType

Provenance: TypeAlias = Literal["intact", "edited", "unknown"]


def fingerprint(model: ir.Model) -> str:
    """Hash what the outputs are computed from.

    Names, metadata, the order of nodes, unused nodes and the way a constant is stored do not count.
    """
    functions = [(name, _Hasher().graph(model.functions[name].graph)) for name in sorted(model.functions)]
    return _digest(_Hasher().graph(model.graph), functions).hex()


def provenance(model: ir.Model) -> Provenance:
    """Return whether the graph is still as `fix` wrote it. It is unknown if no fingerprint is stored."""
    if (text := model.graph.metadata_props.get(METADATA_KEY)) is None:
        return "unknown"
    stored = loads(METADATA_KEY, text, _VERSION, lambda stored: stored["graph"])
    return "intact" if stored == fingerprint(model) else "edited"


def record_fingerprint(fixed: ir.Model, original: ir.Model) -> None:
    """Store the fingerprint, unless `original` is an edited file, whose nodes a repair does not vouch for."""
    is_edited = provenance(original) == "edited"
    fixed.graph.metadata_props.pop(METADATA_KEY, None)
    if not is_edited:
        fixed.graph.metadata_props[METADATA_KEY] = dumps(_VERSION, graph=fingerprint(fixed))


class _Hasher:
    """Hashes each tensor from its node's operator, attributes and operands, as in a Merkle tree."""

    def __init__(self) -> None:
        self._hashes: dict[ir.Value, object] = {}

    def graph(self, graph: ir.Graph, depth: int = 0) -> list[object]:
        self._hashes.update((value, (depth, position)) for position, value in enumerate(graph.inputs))
        self._hashes.update((value, _constant(value.const_value)) for value in graph.initializers.values())
        for node in graph:
            self._hashes.update(zip(node.outputs, self._results(node, depth), strict=False))
        return [self._hashes.get(value) for value in graph.outputs]

    def _results(self, node: ir.Node, depth: int) -> list[object]:
        attributes = node.attributes.data
        if operator(node) == "Constant" and not any(
            each.is_ref() or each.type == _Kind.SPARSE_TENSOR for each in attributes.values()
        ):
            return [_constant(constant_tensor(node))]
        operands = [
            (at, self._hashes.get(value)) for at, value in enumerate(node.inputs) if value is not None
        ]
        settings = [(name, self._attribute(attributes[name], depth)) for name in sorted(attributes)]
        whole = _digest(node.op_identifier(), settings, operands)
        return [(whole, position) for position in range(len(node.outputs))]

    def _attribute(self, found: ir.Attr, depth: int) -> object:
        if found.is_ref():
            return found.ref_attr_name
        if found.type == _Kind.GRAPH:
            return self.graph(found.as_graph(), depth + 1)
        if found.type == _Kind.TENSOR:
            return _constant(found.as_tensor())
        if found.type in (_Kind.FLOAT, _Kind.FLOATS):
            return np.array(found.value, np.float32).tolist()
        if found.type in (_Kind.INT, _Kind.INTS):
            return np.array(found.value, np.int64).tolist()
        return found.value if found.type == _Kind.STRING else found.type.value


def _constant(tensor: ir.TensorProtocol | None) -> bytes:
    if tensor is None:
        return b""
    shape = [int(size) for size in tensor.shape.numpy()]
    is_hashed = math.prod(shape) <= _MAX_HASHED_ELEMENTS and tensor.dtype != ir.DataType.STRING
    return _digest(tensor.dtype.value, shape, tensor.numpy().tobytes() if is_hashed else b"")


def _digest(*parts: object) -> bytes:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).digest()
