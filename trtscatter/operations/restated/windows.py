"""Pooling that TensorRT's layer lacks, from strided slices, and convolutions that it gets wrong."""

import functools
import math
from collections.abc import Iterator

import onnx_ir as ir

from trtscatter.emit.builder import Builder
from trtscatter.emit.element_types import widened
from trtscatter.emit.respelling import copied, set_attributes
from trtscatter.ir import dims
from trtscatter.ir.nodes import operand
from trtscatter.legality import geometry
from trtscatter.legality.judge import Violation
from trtscatter.legality.use import Use
from trtscatter.passes.restating import restates
from trtscatter.primitives.reduce import combine

_END = (1 << 31) - 1
_MOST_SLICES = 64


def _obstacle(violation: Violation) -> str | None:
    use = violation.use
    if use.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return "it has `auto_pad`; pad its input instead"
    if use.get("ceil_mode") and not dims.is_static(use.shape[2:]):
        return "it has `ceil_mode` and a dynamic size"
    if "float" not in use.type or use.has_further_outputs:
        return "it pools integers or returns indices"
    return "its window is too large" if sum(use.get("kernel_shape")) > _MOST_SLICES else None


@restates("window", summary="a reduction of strided slices", obstacle=_obstacle)
def pool_by_slices(b: Builder, use: Use) -> list[ir.Value]:
    data = operand(use.node, 0)
    wide, pads = widened(b, data), list(use.get("pads", [0] * 2 * (use.rank - 2)))
    if use.op == "MaxPool":
        result = _pooled(b, use, _padded(b, wide, pads, -math.inf), "max")
    elif use.op == "LpPool":
        powers = b.op("Pow", b.op("Abs", wide), p := use.get("p", 2))
        result = b.op("Pow", _pooled(b, use, _padded(b, powers, pads, 0), "add"), 1 / p)
    else:
        ones = b.full((1, 1, *use.shape[2:]), 1, b.dtype(wide))
        counts = _pooled(b, use, _padded(b, ones, pads, use.get("count_include_pad", 0)), "add")
        result = b.op("Div", _pooled(b, use, _padded(b, wide, pads, 0), "add"), counts)
    return [b.cast(result, b.dtype(data))]


def _padded(b: Builder, value: ir.Value, pads: list[int], fill: float) -> ir.Value:
    if not any(pads):
        return value
    ends = b.constant([0, 0, *pads[: len(pads) // 2], 0, 0, *pads[len(pads) // 2 :]])
    return b.op("Pad", value, ends, b.constant(fill, b.dtype(value)))


def _windows(use: Use) -> Iterator[tuple[int, int, int, int]]:
    """Yield each pooled axis with the size, stride and dilation of the window along it."""
    kernel = use.get("kernel_shape")
    strides, dilations = (use.get(name, [1] * len(kernel)) for name in ("strides", "dilations"))
    return zip(range(2, use.rank), kernel, strides, dilations, strict=True)


def _overhang(use: Use) -> list[int]:
    """Return how far `ceil_mode` lets the last window reach past the padded end of each axis."""
    pads, found = use.get("pads", [0] * 2 * (use.rank - 2)), []
    for axis, size, stride, gap in _windows(use):
        end = dims.largest(use.shape[axis]) + pads[axis - 2]
        last_start = end + pads[use.rank + axis - 4] - (size - 1) * gap - 1
        more = -last_start % stride
        # No window starts in the padding at the end.
        found.append(more if last_start + more < end else 0)
    return found


def _pooled(b: Builder, use: Use, value: ir.Value, reduction: str) -> ir.Value:
    if use.get("ceil_mode"):
        value = _padded(
            b, value, [0] * (use.rank - 2) + _overhang(use), -math.inf if reduction == "max" else 0
        )
    for axis, size, stride, gap in _windows(use):
        bounds = [(tap * gap, (tap + 1 - size) * gap or _END, axis, stride) for tap in range(size)]
        taps = [b.op("Slice", value, *(b.constant([number]) for number in each)) for each in bounds]
        value = functools.reduce(functools.partial(combine, b, reduction), taps)
    return value


@restates("last window", summary="rounded down, with longer pads")
def pad_for_last_window(b: Builder, use: Use) -> None:
    """Rounding up pads the end by a stride less one. A pad shorter than the window holds none alone."""
    _, kernel, strides, starts, ends = zip(*geometry.windows(use), strict=True)
    longer = [
        min(end + stride - 1, size - 1) for size, stride, end in zip(kernel, strides, ends, strict=True)
    ]
    pads = [*starts, *longer]
    if use.get("count_include_pad"):  # which counts the given pads, and not the longer ones
        use.node.replace_input_with(0, _padded(b, operand(use.node, 0), [*starts, *ends], 0))
        pads = [new - old for new, old in zip(pads, [*starts, *ends], strict=True)]
    set_attributes(use.node, pads=pads, ceil_mode=None, count_include_pad=None)


@restates("rim bias", summary="its bias added afterwards")
def add_bias_afterwards(b: Builder, use: Use) -> list[ir.Value]:
    (result,) = copied(b, use.node, use.node.inputs[:2])
    return [b.op("Add", result, b.unsqueeze(operand(use.node, 2), *range(1, use.rank - 1)))]


@restates("signed norm", summary="the same on absolute values")
def absolute_input(b: Builder, use: Use) -> None:
    use.node.replace_input_with(0, b.op("Abs", operand(use.node, 0)))


@restates("uniform bias", summary="a convolution over two axes, one of them of length 1")
def convolve_in_two_axes(b: Builder, use: Use) -> list[ir.Value]:
    data, weights, *bias = (value for value in use.node.inputs if value is not None)
    named = {name: use.get(name) for name in use.node.attributes}
    named |= {name: [1, *named[name]] for name in ("dilations", "kernel_shape", "strides") if name in named}
    if "pads" in named:
        named["pads"] = [0, named["pads"][0], 0, named["pads"][1]]
    result = b.op("Conv", b.unsqueeze(data, 2), b.unsqueeze(weights, 2), *bias, **named)
    return [b.op("Squeeze", result, b.constant([2]))]
