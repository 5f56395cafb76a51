"""The geometry of a sliding window, which poolings, convolutions and folds spell alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from trtscatter.ir.nodes import attribute


@dataclass(frozen=True)
class WindowAxis:
    kernel: int
    stride: int
    dilation: int
    pads: tuple[int, int]

    @property
    def reach(self) -> int:
        return self.dilation * (self.kernel - 1) + 1


def window_axes(node: ir.Node, kernel: Sequence[int]) -> list[WindowAxis] | None:
    """Return the geometry of each spatial axis, or None if the node's attributes do not fit the kernel."""
    rank = len(kernel)
    strides, dilations = (attribute(node, name) or [1] * rank for name in ("strides", "dilations"))
    pads = attribute(node, "pads") or [0] * (2 * rank)
    if not rank or (len(strides), len(dilations), len(pads)) != (rank, rank, 2 * rank):
        return None
    if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
        return None
    return list(map(WindowAxis, kernel, strides, dilations, zip(pads[:rank], pads[rank:], strict=True)))
