"""A tensor with padding, and the few ways to move or hide that padding."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from trtscatter.analysis.domains import interval_math as im
from trtscatter.emit import element_types
from trtscatter.emit.builder import INT32, INT64, Builder, Operand
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim, Shape, with_size
from trtscatter.passes.padding.counts import Blocked, Counts, known


@dataclass(frozen=True)
class Selection:
    """A mask of shape `shape`, flattened to `rows` booleans that each stand for `width` elements."""

    shape: Shape
    mask: ir.Value
    # The packed position of each selected row.
    slots: ir.Value
    rows: Dim
    width: Dim


@dataclass(frozen=True)
class Padded:
    """A tensor of the original `shape`, held in `value` with each axis padded to its capacity."""

    value: ir.Value
    shape: Shape
    # A smaller tensor that broadcasts to `value`. Scatters are much cheaper with one index to a row.
    core: ir.Value | None = None
    # Set where the tensor holds just the coordinates of this selection.
    selection: Selection | None = None
    # Set where the tensor has one long axis and holds first, first + step, and so on: (first, step).
    progression: tuple[Dim, int] | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)


class Padding:
    def __init__(self, b: Builder, counts: Counts) -> None:
        self.b, self.counts = b, counts

    def room(self, shape: Iterable[Dim]) -> Shape:
        """Return the padded shape: the capacity of each size."""
        return tuple(map(self.counts.capacity, shape))

    def padded_axes(self, tensor: Padded) -> list[int]:
        return [axis for axis, size in enumerate(tensor.shape) if self.counts.varies(size)]

    def named(self, size: Dim) -> Dim:
        """Return the same size as a single new symbol, which has simple bounds."""
        if not self.counts.varies(size):
            return size
        return self.counts.new(self.b.scalar(size), self.counts.capacity(size))

    def clamped(self, number: ir.Value, low: int, high: Dim) -> Dim:
        """Return the run-time scalar `number`, clamped to [low, high], as a size with those bounds."""
        inside = self.b.op("Min", self.b.op("Max", number, low), high)
        count = self.counts.new(self.b.op("Sub", inside, low) if low else inside, high - low)
        self.counts.computed.update(im.roots(count))
        return count + low

    def steps_in(self, span: Dim, step: int) -> Dim:
        """Return how many elements a slice or a range with this span and step has."""
        span = dims.maximum(span, 0)
        if abs(step) > 1 and dims.bounds(span)[0] < 0:
            span = self.named(span)
        return known(dims.quotient(span + (abs(step) - 1), abs(step)))

    def positions(self, size: Dim) -> ir.Value:
        return self.b.arange(self.counts.capacity(size), INT64)

    def along(self, vector: ir.Value, axis: int, rank: int) -> ir.Value:
        return self.b.unsqueeze(vector, *(other for other in range(rank) if other != axis))

    def reshaped(self, value: ir.Value, room: Sequence[Dim]) -> ir.Value:
        # `Builder.reshape` looks through earlier reshapes, perhaps to a tensor that is going away.
        return self.b.op("Reshape", value, self.b.sizes(room), allowzero=1)

    def is_real(self, shape: Shape, axes: Iterable[int] | None = None) -> ir.Value | None:
        """Return a mask that is false in the padding of `axes` (default: all), or None if they have none."""
        tests = [
            self.along(self.b.op("Less", self.positions(shape[axis]), shape[axis]), axis, len(shape))
            for axis in (range(len(shape)) if axes is None else axes)
            if self.counts.varies(shape[axis])
        ]
        return self.b.chain("And", tests) if tests else None

    def cleared(self, tensor: Padded, fill: Operand, axes: Iterable[int] | None = None) -> ir.Value:
        """Return the tensor's value with `fill` in the padding of `axes` (default: all)."""
        real = self.is_real(tensor.shape, axes)
        return tensor.value if real is None else self.choose(real, tensor.value, fill)

    def choose(self, condition: ir.Value, chosen: ir.Value, other: Operand) -> ir.Value:
        """Emit a Where for any element type, widening the types that TensorRT cannot select."""
        b, dtype = self.b, self.b.dtype(chosen)
        if dtype == ir.DataType.FLOAT16:
            return b.op("Where", condition, chosen, other)
        other = self.widened(other) if isinstance(other, ir.Value) else other
        return b.cast(b.op("Where", condition, self.widened(chosen), other), dtype)

    def widened(self, value: ir.Value) -> ir.Value:
        if not element_types.is_supported(self.b.dtype(value)):
            raise Blocked("works on an element type that no TensorRT layer selects")
        return element_types.widen(self.b, value)

    def filled(self, room: Shape, number: float, dtype: ir.DataType) -> ir.Value:
        """Fill a tensor with `number`. 8-bit types are cast: TensorRT takes such constants as quantised."""
        if dtype in (ir.DataType.INT8, ir.DataType.UINT8):
            return self.b.cast(self.b.full(room, int(number), INT32), dtype)
        return self.b.full(room, number, dtype)

    def extended(self, value: ir.Value, room: Shape, axis: int, count: Dim) -> ir.Value:
        zeros = self.filled(with_size(room, axis, count), 0, self.b.dtype(value))
        return self.joined(value, zeros, axis)

    def joined(self, first: ir.Value, second: ir.Value, axis: int) -> ir.Value:
        """Concatenate two tensors, in a wider type for uint8, of which TensorRT has no inner tensors.

        Later steps look through the cast back to uint8.
        """
        if self.b.dtype(first) != ir.DataType.UINT8:
            return self.b.op("Concat", first, second, axis=axis)
        wide = self.b.op("Concat", self.widened(first), self.widened(second), axis=axis)
        return self.b.cast(wide, ir.DataType.UINT8)

    def resized(self, value: ir.Value, room: Shape, axis: int, wanted: Dim) -> ir.Value:
        """Truncate or zero-pad the end of the axis to the length `wanted`."""
        if not dims.at_most(wanted, room[axis]):
            value = self.extended(value, room, axis, dims.maximum(wanted - room[axis], 0))
        return value if dims.at_most(room[axis], wanted) else self.b.slice(value, axis, 0, wanted)

    def fitted(self, tensor: Padded, axis: int, size: Dim) -> Padded:
        """Return the first `size` rows of a tensor that has at least as many whenever the original runs."""
        value = self.resized(tensor.value, self.room(tensor.shape), axis, self.counts.capacity(size))
        return Padded(value, with_size(tensor.shape, axis, size))

    def take(self, value: ir.Value, room: Shape, axis: int, positions: ir.Value) -> ir.Value:
        """Gather along the axis, clamping the positions, whose padding may hold anything."""
        last = room[axis] - 1
        if not dims.at_most(0, last):
            value, last = self.extended(value, room, axis, 1), room[axis]
        return self.b.op("Gather", value, self.b.op("Max", self.b.op("Min", positions, last), 0), axis=axis)

    def taken(self, tensor: Padded, axis: int, positions: ir.Value, size: Dim) -> Padded:
        value = self.take(tensor.value, self.room(tensor.shape), axis, positions)
        return Padded(value, with_size(tensor.shape, axis, size))
