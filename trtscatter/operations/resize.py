"""Resize's output shape with symbolic sizes. ONNX's inference loses even the axes that stay as they are."""

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.domains.shapes import sizes_in
from trtscatter.analysis.fact import Inputs
from trtscatter.analysis.transfer import OUTLINES, Outline
from trtscatter.ir.dims import Dim, PartialShape
from trtscatter.ir.nodes import attribute, optional_operand


@OUTLINES.of("Resize")
def _outlines(node: ir.Node, inputs: Inputs) -> list[Outline]:
    data = inputs[0]
    if data.shape is None:
        return [(data.dtype, None)]
    shape, axes = list[Dim | None](data.shape), attribute(node, "axes") or range(len(data.shape))
    resized = _resized(node, inputs, [data.shape[axis] for axis in axes]) or [None] * len(axes)
    for axis, size in zip(axes, resized, strict=True):
        shape[axis] = size
    return [(data.dtype, shape)]


def _resized(node: ir.Node, inputs: Inputs, sizes: list[Dim]) -> PartialShape | None:
    if optional_operand(node, 3) is not None and inputs[3].shape != (0,):
        is_stretched = attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch"
        return sizes_in(inputs[3]) if is_stretched else None
    # Opset 10 has no `roi` before the scales.
    scales = inputs[min(2, len(inputs) - 1)].constant()
    if scales is None or attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize":
        return None
    return [_scaled(size, scale) for size, scale in zip(sizes, scales, strict=True)]


def _scaled(size: Dim, scale: np.float32) -> Dim | None:
    if float(scale).is_integer():
        return size * int(scale)
    return int(np.float32(size) * scale) if isinstance(size, int) else None
