"""torchvision's `nms` and `batched_nms`, traced so that they assume nothing about the number of boxes.

torchvision tells the tracer that `nms` keeps at least two, and `batched_nms` picks a method by their number.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_HOME = "torchvision.ops.boxes"


@torch.library.custom_op("trtscatter::nms", mutates_args=())
def _plain(boxes: torch.Tensor, scores: torch.Tensor, threshold: float) -> torch.Tensor:
    return torch.ops.torchvision.nms.default(boxes, scores, threshold)


@torch.library.custom_op("trtscatter::batched_nms", mutates_args=())
def _batched(
    boxes: torch.Tensor, scores: torch.Tensor, classes: torch.Tensor, threshold: float, few: int
) -> torch.Tensor:
    method = "_batched_nms_vanilla" if boxes.numel() > few else "_batched_nms_coordinate_trick"
    return getattr(sys.modules[_HOME], method)(boxes, scores, classes, threshold)


@_plain.register_fake
@_batched.register_fake
def _result(boxes: Any, *_: Any) -> Any:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def _nms(dets: Any, scores: Any, iou_threshold: float) -> Any:
    return torch.ops.trtscatter.nms(dets.detach(), scores.detach(), iou_threshold)


def table() -> dict[Any, Any]:
    """Return the substitute of `nms`; none until the model has imported torchvision."""
    return {torch.ops.torchvision.nms: _nms} if _HOME in sys.modules else {}


def _batched_nms(boxes: Any, scores: Any, idxs: Any, iou_threshold: float) -> Any:
    """This code runs with torchvision's globals, so it may name no global but `torch`."""
    few = 4000 if boxes.device.type == "cpu" else 100_000
    return torch.ops.trtscatter.batched_nms(boxes.detach(), scores.detach(), idxs, iou_threshold, few)


@contextmanager
def whole_batched_nms() -> Iterator[None]:
    """Make `batched_nms` one operator. Its code is swapped, since models import the function by name."""
    if (home := sys.modules.get(_HOME)) is None:
        yield
        return
    original, home.batched_nms.__code__ = home.batched_nms.__code__, _batched_nms.__code__
    try:
        yield
    finally:
        home.batched_nms.__code__ = original
