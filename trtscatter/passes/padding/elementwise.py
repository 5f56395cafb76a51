"""Operators that broadcast, and those that make a tensor of a given size."""

from collections.abc import Sequence

import onnx_ir as ir

from trtscatter.ir import dims
from trtscatter.ir.checks import Assumption
from trtscatter.ir.dims import Dim, Shape
from trtscatter.ir.nodes import operand, producer_of
from trtscatter.ir.operators import RESHAPES, Trait, having
from trtscatter.passes.padding.counts import Blocked
from trtscatter.passes.padding.padded import Padded
from trtscatter.passes.padding.step import PADDING, Step


def common_sizes(s: Step, operands: Sequence[Shape]) -> dict[int, Dim]:
    """Return the broadcast size of each axis, counted from the end, on which some operand is padded."""
    found = {}
    for axis in range(-max(map(len, operands)), 0):
        sizes = list(
            dict.fromkeys(shape[axis] for shape in operands if -axis <= len(shape) and shape[axis] != 1)
        )
        if any(map(s.counts.varies, sizes)):
            found[axis] = sizes[0] if len(sizes) == 1 else _common_size(s, sizes)
    return found


def _common_size(s: Step, sizes: Sequence[Dim]) -> Dim:
    """Return the broadcast of these sizes, which are equal or 1 whenever the original model runs."""
    for size in sizes:
        if not s.counts.varies(size) and dims.at_most(2, size):
            return size
    length, capacity = s.b.scalar(sizes[0]), s.counts.capacity(sizes[0])
    for size in sizes[1:]:
        s.counts.require_fit(size, sizes[0])
        length = s.b.op("Where", s.b.op("Equal", length, 1), s.b.scalar(size), length)
        capacity = dims.maximum(capacity, s.counts.capacity(size))
    return s.counts.new(length, capacity)


def stretched(s: Step, tensor: Padded, sizes: dict[int, Dim]) -> Padded:
    """Broadcast the tensor explicitly to `sizes` on the padded axes.

    A selection of one row broadcasts in the original, but the padded operator sees its whole capacity.
    """
    is_constant = s.facts[tensor.value].tensor is not None or s.facts[tensor.value].uniform is not None
    for axis, size in sizes.items():
        if -axis > tensor.rank or tensor.shape[axis] == 1:
            continue
        if is_constant and isinstance(tensor.shape[axis], int):
            s.refuse_traced_count()
        s.refuse_traced_length(tensor.value, tensor.shape[axis])
        if tensor.shape[axis] != size:
            s.require_equal(tensor.shape[axis], size, may_broadcast=True)
            is_single = s.b.op("Equal", s.b.scalar(tensor.shape[axis]), 1)
            positions = s.b.op("Where", is_single, 0, s.positions(size))
            tensor = s.taken(tensor, tensor.rank + axis, positions, size)
    return tensor


def _elementwise(s: Step) -> list[Padded]:
    if s.node.op_type in ("Max", "Min", "Sum", "Mean") and len(s.node.inputs) == 1:
        return [s.input(0)]
    if s.node.op_type == "Cast" and s.attribute("to") == s.b.dtype(s.input(0).value):
        return [s.input(0)]
    tensors = s.inputs() if s.node.op_type in having(Trait.BROADCASTS) else [s.input(0)]
    sizes = common_sizes(s, [tensor.shape for tensor in tensors])
    tensors = [stretched(s, tensor, sizes) for tensor in tensors]
    values, rank = [tensor.value for tensor in tensors], max(tensor.rank for tensor in tensors)
    if s.node.op_type in ("Div", "Mod") and s.b.dtype(values[1]).is_integer():
        values[1] = _safe_divisor(s, tensors[1], sizes)
    return s.results(s.copy(values), {rank + axis: size for axis, size in sizes.items()})


def _safe_divisor(s: Step, divisor: Padded, sizes: dict[int, Dim]) -> ir.Value:
    """Return the divisor with 1 in the padding, where a division by 0 would stop onnxruntime.

    Even an unpadded divisor may be 0 if nothing is selected.
    """
    if s.facts[s.node.inputs[1]].uniform not in (None, 0, -1):
        return divisor.value
    real = s.is_real(tuple(sizes.get(axis, 1) for axis in range(min(sizes, default=0), 0)))
    return divisor.value if real is None else s.choose(real, divisor.value, 1)


def checked_rows(s: Step) -> None:
    """Emit the node's check again so that it ignores the padding."""
    condition = s.input(0)
    if (real := s.is_real(condition.shape)) is not None:
        s.b.check(s.b.op("Or", condition.value, s.b.op("Not", real)), Assumption.of(s.node))


def _cast_like(s: Step) -> list[Padded]:
    source = s.input(0)
    return [Padded(s.b.cast(source.value, s.b.dtype(operand(s.node, 1))), source.shape)]


def _expand(s: Step) -> list[Padded]:
    source, wanted = s.input(0), tuple(s.sizes(1))
    if source.shape == wanted:
        return [source]
    sizes, rank = common_sizes(s, [source.shape, wanted]), max(source.rank, len(wanted))
    if s.padded_axes(source) and not all(map(s.counts.varies, sizes.values())):
        s.refuse_traced_count()
    for axis, size in sizes.items():
        if -axis <= len(wanted) and wanted[axis] != 1:
            s.require_equal(wanted[axis], size, may_broadcast=True)
    core = stretched(s, source, sizes)
    room = s.room(sizes.get(axis, size) for axis, size in enumerate(wanted, -len(wanted)))
    (result,) = s.results([s.b.expand(core.value, room)], {rank + axis: size for axis, size in sizes.items()})
    return [Padded(result.value, result.shape, core.core or core.value)]


def _constant_of_shape(s: Step) -> list[Padded]:
    shape = tuple(s.sizes(0))
    return [Padded(s.copy([s.b.sizes(s.room(shape))])[0], shape)]


def _whole_number(s: Step, value: ir.Value) -> Dim:
    """Return an operand of Range as a size. That of a float Range must be a whole number."""
    if (number := s.facts[value].uniform) is not None and float(number).is_integer():
        return int(number)
    while not s.facts[value].is_integer and (node := producer_of(value, *having(Trait.CAST), *RESHAPES)):
        value = operand(node, 0)
    if (elements := s.facts[value].elements) is None:
        raise Blocked("counts in steps or to an end that is no integer", "cast its end with `.long()`")
    return s.counts.resolve(elements.item())


def _like(s: Step) -> list[Padded]:
    """Emit an operator that takes only the shape of its input, or treats each element by itself."""
    return [Padded(s.copy([s.input(0).value])[0], s.input(0).shape)]


def _range(s: Step) -> list[Padded]:
    start, end, step = (_whole_number(s, operand(s.node, at)) for at in range(3))
    if not isinstance(step, int):
        raise Blocked("has a step that is not constant")
    size = s.steps_in(end - start if step > 0 else start - end, step)
    value = s.b.op("Add", s.b.op("Mul", s.positions(size), step), start)
    return [Padded(s.b.cast(value, s.b.dtype(operand(s.node, 0))), (size,), progression=(start, step))]


PADDING.add(
    {
        having(Trait.ELEMENTWISE): _elementwise,
        **dict.fromkeys(("Bernoulli", "EyeLike", "Trilu"), _like),
        "CastLike": _cast_like,
        "ConstantOfShape": _constant_of_shape,
        "Expand": _expand,
        "Identity": lambda s: [s.input(0)],
        "Range": _range,
    }
)
