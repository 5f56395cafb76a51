"""`x[indices]`, which the exporter writes as a GatherND."""

from collections.abc import Sequence

from onnxscript.function_libs.torch_lib.ops import core

from trtscatter.pytorch.translations import tensors as t
from trtscatter.pytorch.translations.tensors import INT32, INT64, Tensor


def index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    """Cast int32 indices first: GatherND takes only int64, and onnxruntime would not load the file."""
    return core.aten_index(x, [_widened(each) if each is not None else None for each in indices])


def _widened(index: Tensor) -> Tensor:
    if index.dtype != INT32:
        return index
    wide = t.as_index(index)
    wide.dtype, wide.shape = INT64, index.shape
    return wide
