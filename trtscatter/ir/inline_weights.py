"""Large tensors that are stored inside the model's file, held in memory once.

Protobuf copies a tensor whenever it is read, assigned or serialised. So the weights leave the protobuf
message when a model is loaded, and each later message holds only a short marker in their place.
"""

import copy
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir

# Smaller tensors may be shapes or axes, which ONNX's tools must be able to read.
_LEAST_WEIGHT_BYTES = 16 << 10
# Protobuf's wire types.
_VARINT, _LENGTH_DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}


class _Weight(ir.Tensor[np.ndarray]):
    """A tensor whose array may be a view of `buffer`, which `tobytes` then returns without a copy."""

    buffer: bytes | None = None

    def tobytes(self) -> bytes:
        return self.buffer or super().tobytes()


def is_inline_weight(tensor: ir.TensorProtocol) -> bool:
    if isinstance(tensor, ir.ExternalTensor) or tensor.dtype in (ir.DataType.STRING, ir.DataType.UNDEFINED):
        return False
    return tensor.nbytes >= _LEAST_WEIGHT_BYTES


def stored_tensors(
    model: ir.Model,
) -> Iterator[tuple[ir.TensorProtocol, Callable[[ir.TensorProtocol], None]]]:
    """Yield each initializer and tensor attribute, with a function that puts another tensor in its place."""
    for top in (model.graph, *(function.graph for function in model.functions.values())):
        for graph in (top, *top.subgraphs()):
            for value in graph.initializers.values():
                if value.const_value is not None:
                    yield value.const_value, partial(setattr, value, "const_value")
            for node in graph:
                for found in tuple(node.attributes.values()):
                    if found.type == ir.AttributeType.TENSOR and not found.is_ref():
                        yield found.value, partial(_set_attribute, node, found)


def _set_attribute(node: ir.Node, old: ir.Attr, tensor: ir.TensorProtocol) -> None:
    node.attributes[old.name] = ir.AttrTensor(old.name, tensor, old.doc_string)


def detach_weights(model: ir.Model, *, is_shared: bool = False) -> None:
    """Move the weights out of the protobuf message that `model` was read from, so that it can be freed.

    The small tensors move too, since one reference keeps the whole message alive, and always if it
    `is_shared` with the caller: onnx-ir writes names into them. Raises `ValueError` for a weight whose data
    is cut short.
    """
    stored = list(stored_tensors(model))
    if not is_shared and not any(is_inline_weight(tensor) for tensor, _ in stored):
        return
    for tensor, replace in stored:
        if isinstance(tensor, ir.serde.TensorProtoTensor):
            replace(_detached(tensor))
        elif isinstance(tensor, ir.StringTensor):
            replace(ir.serde.deserialize_tensor(ir.serde.serialize_tensor(tensor)))


def _detached(tensor: ir.serde.TensorProtoTensor) -> ir.TensorProtocol:
    proto = tensor.raw
    if not is_inline_weight(tensor) or tensor.dtype.bitwidth < 8:
        return ir.serde.TensorProtoTensor(copy.deepcopy(proto))
    is_listed = proto.float_data or proto.int32_data or proto.int64_data or proto.double_data
    try:
        data = tensor.numpy() if is_listed else tensor.tobytes()
        array = np.frombuffer(data, tensor.dtype.numpy()) if isinstance(data, bytes) else data
        array = array.reshape(proto.dims)
    except (AssertionError, ValueError):
        raise ValueError(f"the data of {tensor.name!r} does not match its shape and type") from None
    weight = _Weight(
        array,
        tensor.dtype,
        name=tensor.name,
        doc_string=tensor.doc_string,
        metadata_props=tensor.metadata_props,
    )
    weight.buffer = data if isinstance(data, bytes) else None
    return weight


@dataclass(frozen=True)
class Skeleton:
    """A model as a protobuf message in which the data of each inline weight is a marker."""

    proto: onnx.ModelProto
    weights: dict[bytes, ir.TensorProtocol]
    # Every marker starts with these random bytes.
    prefix: bytes

    @classmethod
    def of(cls, model: ir.Model) -> "Skeleton":
        prefix, weights = uuid.uuid4().bytes, dict[bytes, ir.TensorProtocol]()
        if any(is_inline_weight(tensor) for tensor, _ in stored_tensors(model)):
            model = model.clone()
            for tensor, replace in stored_tensors(model):
                if is_inline_weight(tensor):
                    weights[marker := prefix + str(len(weights)).encode()] = tensor
                    replace(_placeholder(tensor, marker))
        return cls(ir.to_proto(model), weights, prefix)

    def restore_weights(self, model: ir.Model) -> None:
        """Put the weights back into a model that a tool has made from `proto`."""
        for tensor, replace in stored_tensors(model):
            if isinstance(tensor, ir.serde.TensorProtoTensor) and tensor.raw.raw_data in self.weights:
                replace(self.weights[tensor.raw.raw_data])

    def chunks(self) -> Iterator[bytes]:
        """Yield the serialised model, weights included, without ever holding it whole."""
        for piece in self._spliced(self.proto.SerializeToString()):
            yield piece if isinstance(piece, bytes) else piece.tobytes()

    def _spliced(self, message: bytes) -> list[bytes | ir.TensorProtocol]:
        """Replace each marker in a serialised message by its weight, and correct the lengths around it."""
        if message in self.weights:
            return [self.weights[message]]
        pieces: list[bytes | ir.TensorProtocol] = []
        done = 0
        for length_at, start, end in _nested_fields(message) if self.prefix in message else ():
            if message.find(self.prefix, start, end) >= 0:
                inner = self._spliced(message[start:end])
                length = sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in inner)
                pieces += [message[done:length_at], _varint(length), *inner]
                done = end
        return [*pieces, message[done:]]


def _placeholder(weight: ir.TensorProtocol, marker: bytes) -> ir.TensorProtocol:
    proto = onnx.TensorProto(
        name=weight.name or None,
        doc_string=weight.doc_string or None,
        data_type=int(weight.dtype),
        dims=weight.shape.numpy(),
        raw_data=marker,
    )
    placeholder = ir.serde.TensorProtoTensor(proto)
    placeholder.metadata_props.update(weight.metadata_props)
    return placeholder


def _nested_fields(message: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield, for each field that has a length, the offsets of that length, of its content and of its end."""
    at = 0
    while at < len(message):
        tag, at = _read_varint(message, at)
        if (wire_type := tag & 7) == _LENGTH_DELIMITED:
            length, start = _read_varint(message, at)
            yield at, start, start + length
            at = start + length
        else:
            at = _read_varint(message, at)[1] if wire_type == _VARINT else at + _FIXED_SIZES[wire_type]


def _read_varint(message: bytes, start: int) -> tuple[int, int]:
    """Return the number and the offset after it."""
    number, at = 0, start
    while True:
        number |= (message[at] & 127) << 7 * (at - start)
        at += 1
        if message[at - 1] < 128:
            return number, at


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
