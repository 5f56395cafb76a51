"""Reading a model, with weights left on disk."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from trtscatter.errors import UsageError
from trtscatter.files import PathLike, first_bytes, reading, user_path
from trtscatter.ir.inline_weights import detach_weights
from trtscatter.ir.validity import find_flaw
from trtscatter.ir.weights import external_tensors, locate_weights, weight_files

if TYPE_CHECKING:
    import onnx_graphsurgeon as gs

ModelLike: TypeAlias = "PathLike | onnx.ModelProto | ir.Model | gs.Graph"

MAX_NESTING = 24

_OTHER_FILES = {
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint or an .npz; export the module to ONNX first",
    b"\x80": "a pickle, such as a PyTorch checkpoint; export the module to ONNX first",
    **dict.fromkeys([b"ftrt", b"ptrt", b"vtrt"], "a TensorRT engine; give the model that it was built from"),
}


@dataclass(frozen=True)
class Source:
    """A model as the user gave it. Nothing may change `model`: work on a clone."""

    model: ir.Model
    name: str
    # The model's file and its weight files.
    files: tuple[Path, ...] = ()


def load(given: ModelLike) -> Source:
    if isinstance(given, str | os.PathLike):
        path = user_path(given)
        model = _from_proto(_read(path), str(path))
        locate_weights(model, path)
        return Source(model, str(path), (path, *weight_files(model)))
    if type(given).__module__.startswith("onnx_graphsurgeon"):
        import onnx_graphsurgeon as gs

        given = gs.export_onnx(given)
    if isinstance(given, onnx.ModelProto):
        model = _from_proto(given, "the model", is_shared=True)
        if next(external_tensors(model), None) is not None:
            raise UsageError("the model's external weights are not loaded; pass its path instead")
    elif isinstance(given, ir.Model):
        model = _valid(given.clone(), "the model", is_shared=True)
    else:
        raise UsageError(f"expected a path or an ONNX model, not {type(given).__name__}")
    return Source(model, model.graph.name or "model", weight_files(model))


def _read(path: Path) -> onnx.ModelProto:
    if not (head := first_bytes(path)):
        raise UsageError(f"{path} is empty")
    for magic, what in _OTHER_FILES.items():
        if head.startswith(magic):
            raise UsageError(f"{path} is not an ONNX model: it is {what}")
    if head[8:10] == b'{"':
        raise UsageError(f"{path} is not an ONNX model: it is a safetensors checkpoint; export the module")
    try:
        with reading(path):
            return onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise UsageError(
            f"{path} is not a whole ONNX model: it is cut short, is another kind of file, "
            f"or nests subgraphs more than {MAX_NESTING} deep"
        ) from error


def _from_proto(proto: onnx.ModelProto, name: str, *, is_shared: bool = False) -> ir.Model:
    if not proto.graph.output or not proto.opset_import:
        raise UsageError(f"{name} is not a whole ONNX model: it has no outputs or names no opset")
    level = [proto.graph]
    for _ in range(MAX_NESTING + 1):
        # onnx-ir would silently drop sparse initializers.
        if any(graph.sparse_initializer for graph in level):
            raise UsageError(
                f"{name} has sparse initializers, which TensorRT does not read; store them dense"
            )
        level = [a.g for graph in level for node in graph.node for a in node.attribute if a.HasField("g")]
    if level:
        raise UsageError(f"{name} nests subgraphs more than {MAX_NESTING} deep")
    try:
        return _valid(ir.from_proto(proto), name, is_shared=is_shared)
    except ir.serde.SerdeError as error:
        cause: BaseException = error
        while (earlier := cause.__cause__ or cause.__context__) is not None:
            cause = earlier
        raise UsageError(f"{name} is not a valid ONNX model: {cause}") from error


def _valid(model: ir.Model, name: str, *, is_shared: bool) -> ir.Model:
    if (flaw := find_flaw(model)) is not None:
        raise UsageError(f"{name} is not a valid ONNX model: {flaw}")
    try:
        detach_weights(model, is_shared=is_shared)
    except ValueError as error:
        raise UsageError(f"{name} is not a valid ONNX model: {error}") from None
    return model
