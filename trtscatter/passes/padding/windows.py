"""Convolutions and pooling along a padded axis. Its padding is filled as the operator fills its border."""

import math
from dataclasses import dataclass

import onnx_ir as ir

from trtscatter.ir import dims
from trtscatter.ir.dims import Dim, with_size
from trtscatter.passes.padding.counts import Blocked, known
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import Step

WINDOWED = ("AveragePool", "Conv", "ConvTranspose", "MaxPool")


@dataclass(frozen=True)
class _Window:
    """How an operator moves along one axis."""

    # With the dilation.
    width: int
    stride: int
    before: int
    after: int
    rounds_up: bool
    # ConvTranspose's `output_padding`; None for the other operators.
    extra: int | None

    def outputs(self, size: Dim) -> Dim:
        """Return the length of the result for an input of this length."""
        if self.extra is not None:
            return (size - 1) * self.stride + self.width + self.extra - self.before - self.after
        span = size + self.before + self.after - self.width + 1
        if self.stride == 1:
            return span
        if self.rounds_up:  # The last window must start before the border does.
            span = dims.minimum(span + self.stride - 1, size + self.before)
        return known(dims.quotient(dims.maximum(span + self.stride - 1, 0), self.stride))


def along_padded_axes(s: Step) -> list[Padded]:
    source, op_type = s.input(0), s.node.op_type
    if len(s.node.outputs) > 1:
        raise Blocked("returns positions along their axis", "pool without return_indices")
    windows = {axis: _window(s, source, axis) for axis in s.padded_axes(source) if axis > 1}
    room, value = s.room(source.shape), source.value
    for axis, window in windows.items():
        # At least one window must fit, and an average may count the border after the last real row.
        wanted = room[axis] + (window.after if op_type == "AveragePool" else 0)
        wanted = dims.maximum(wanted, max(window.width - window.before - window.after, 1))
        value, room = s.resized(value, room, axis, wanted), with_size(room, axis, wanted)
    real = _is_before(s, {axis: source.shape[axis] for axis in windows}, room)
    (value,) = s.copy([s.choose(real, value, _lowest(s, value) if op_type == "MaxPool" else 0)])
    if op_type == "AveragePool":
        value = _without_padding_rows(s, value, source, windows, room)

    sizes = {axis: source.shape[axis] for axis in s.padded_axes(source)}
    for axis, window in windows.items():
        sizes[axis] = window.outputs(source.shape[axis])
        if window.extra is None and window.stride > 1:
            capacity = window.outputs(s.counts.capacity(source.shape[axis]))
            sizes[axis] = s.counts.new(s.b.scalar(sizes[axis]), capacity)
        if window.outputs(room[axis]) != (wanted := s.counts.capacity(sizes[axis])):
            value = s.b.slice(value, axis, 0, wanted)
    return s.results([value], sizes)


def _window(s: Step, source: Padded, axis: int) -> _Window:
    count, at = source.rank - 2, axis - 2
    kernel = (s.attribute("kernel_shape") or s.input(1).shape[2:])[at]
    stride, dilation = (s.attribute(name, [1] * count)[at] for name in ("strides", "dilations"))
    mode, is_transposed = s.attribute("auto_pad", "NOTSET"), s.node.op_type == "ConvTranspose"
    is_same = mode.startswith("SAME")
    if not isinstance(kernel, int) or s.attribute("output_shape") or (is_same and stride > 1):
        raise Blocked("has a border that depends on their count", "give its padding as numbers")
    width, pads = (kernel - 1) * dilation + 1, s.attribute("pads", [0] * 2 * count)[at::count]
    if is_same:
        pads = sorted([(width - 1) // 2, width // 2], reverse=mode == "SAME_LOWER")
    extra = s.attribute("output_padding", [0] * count)[at] if is_transposed else None
    return _Window(width, stride, pads[0], pads[1], bool(s.attribute("ceil_mode")), extra)


def _is_before(s: Step, ends: dict[int, Dim], room: dims.Shape) -> ir.Value:
    """Return a mask that is true before each of these ends, by axis."""
    tests = (
        s.along(s.b.op("Less", s.b.arange(room[axis], ir.DataType.INT64), end), axis, len(room))
        for axis, end in ends.items()
    )
    return s.b.chain("And", tests)


def _lowest(s: Step, value: ir.Value) -> float:
    dtype = s.b.dtype(value)
    return -math.inf if dtype.is_floating_point() else int(dtype.min)


def _without_padding_rows(
    s: Step, averages: ir.Value, source: Padded, windows: dict[int, _Window], room: dims.Shape
) -> ir.Value:
    """Correct each average for the padding rows that it counted, by the share of its window that they are."""
    b, dtype, counts_border = s.b, s.b.dtype(averages), s.attribute("count_include_pad", 0)
    if counts_border and not s.attribute("ceil_mode"):
        return averages
    ends = {axis: source.shape[axis] + window.after * counts_border for axis, window in windows.items()}
    outside = b.expand(b.cast(b.op("Not", _is_before(s, ends, room)), dtype), (1, 1, *room[2:]))
    (share,) = b.node("AveragePool", [outside], dict(s.node.attributes), [dtype])
    return b.op("Div", averages, b.op("Sub", 1, share))
