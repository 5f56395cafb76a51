"""Writing a model, with large weights streamed to a file beside it."""

from pathlib import Path

import onnx
import onnx_ir as ir

from trtscatter.errors import UsageError
from trtscatter.files import is_utf8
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
    tensors = (value.const_value for graph in model.graphs() for value in graph.initializers.values())
    return sum(tensor.nbytes for tensor in tensors if tensor is not None) > _MAX_INLINE_BYTES


def save(model: ir.Model, path: Path, *, is_external: bool = False) -> None:
    """Write `path` and, if the weights are to be external, were so, or are too large for it, `path.data`."""
    if (is_needed := needs_weights_file(model)) or is_external:
        external = weights_path(path).name
        ir.save(model, path, "protobuf", external, size_threshold_bytes=1024, convert_attributes=is_needed)
    else:
        ir.save(model, path, "protobuf")


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """The whole model in memory, weights included."""
    proto = ir.to_proto(model)
    if (tensor := next(external_tensors(model), None)) is not None:
        onnx.load_external_data_for_model(proto, str(tensor.base_dir))
    return proto
