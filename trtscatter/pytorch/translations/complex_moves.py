"""Indexing and reshaping complex tensors, as rotary position embeddings do. The exporter lacks these.

It holds a complex tensor as a real one with a last axis of 2, so the real translation serves once it is told
of that axis.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnxscript.function_libs.torch_lib.ops import core

from trtscatter.pytorch.translations import subscripts
from trtscatter.pytorch.translations.tensors import Size, Tensor

aten = torch.ops.aten


def _along_an_axis(real: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def translation(x: Tensor, axis: int, *rest: Any) -> Tensor:
        return real(x, axis - (axis < 0), *rest)

    return translation


def _to_a_shape(real: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def translation(x: Tensor, shape: Sequence[Size], **options: Any) -> Tensor:
        return real(x, [*shape, 2], **options)

    return translation


COMPLEX_TABLE = {
    aten.unsqueeze.default: _along_an_axis(core.aten_unsqueeze),
    aten.select.int: _along_an_axis(core.aten_select),
    aten.index_select.default: _along_an_axis(core.aten_index_select),
    aten.expand.default: _to_a_shape(core.aten_expand),
    aten.reshape.default: _to_a_shape(core.aten_reshape),
    aten.index.Tensor: subscripts.index,
}
