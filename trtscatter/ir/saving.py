"""Writing a model, with large weights streamed to a file beside it."""

from pathlib import Path

import onnx
import onnx_ir as ir

from trtscatter.errors import UsageError
from trtscatter.files import is_utf8
from trtscatter.ir.inline_weights import Skeleton, stored_tensors
from trtscatter.ir.redaction import redact
from trtscatter.ir.weights import external_tensors

# Protobuf cannot hold 2 GiB.
_MAX_INLINE_BYTES = 1800 << 20


def weights_path(path: Path) -> Path:
    if not is_utf8(path.name):
        raise UsageError(f"the name {path.name} is not UTF-8, so the model could not name its weights file")
    return path.with_name(path.name + ".data")


def needs_weights_file(model: ir.Model) -> bool:
    if next(external_tensors(model), None) is not None:
        return True
    return sum(tensor.nbytes for tensor, _ in stored_tensors(model)) > _MAX_INLINE_BYTES


def save(model: ir.Model, path: Path, *, is_external: bool = False, is_scratch: bool = False) -> None:
    """Write `path` and, if the weights are to be external, were so, or are too large for it, `path.data`.

    The file holds no absolute path and no source text, unless it `is_scratch`: nothing made from it is kept.
    """
    if (is_needed := needs_weights_file(model)) or is_external:
        model = ir.external_data.unload_from_model(
            model.clone(),
            path.parent,
            weights_path(path).name,
            size_threshold_bytes=1024,
            convert_attributes=is_needed,
        )
    skeleton = Skeleton.of(model)
    if not is_scratch:
        redact(skeleton.proto)
    with path.open("wb") as file:
        file.writelines(skeleton.chunks())


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """Return the whole model in memory, weights included, with no absolute path and no source text."""
    proto = ir.to_proto(model)
    redact(proto)
    if (tensor := next(external_tensors(model), None)) is not None:
        onnx.load_external_data_for_model(proto, str(tensor.base_dir))
    return proto
