"""Output shapes with symbolic sizes, for the operators where ONNX's own inference loses them."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.fact import Fact, Inputs
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim, PartialShape
from trtscatter.ir.nodes import attribute
from trtscatter.ir.operators import Trait, having
from trtscatter.ir.tables import ByOperator


def broadcast(*shapes: PartialShape) -> PartialShape:
    result: list[Dim | None] = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=1):
        wide = {size for size in sizes if size != 1}
        # In a model that runs, a size that cannot be 1 is the result.
        sure = [size for size in wide if size is not None and (size == 0 or dims.at_most(2, size))]
        if sure:
            result.append(min(sure, key=lambda size: (not isinstance(size, int), str(size))))
        else:
            result.append(1 if not wide else wide.pop() if len(wide) == 1 else None)
    return result[::-1]


def sizes_in(fact: Fact) -> PartialShape | None:
    """Return the sizes in a shape tensor, None for each unknown one. Return None for an unknown length."""
    if fact.elements is not None:
        return list(fact.elements.flat)
    return (
        [None] * fact.shape[0] if fact.rank == 1 and fact.shape and isinstance(fact.shape[0], int) else None
    )


def _elementwise(_: ir.Node, inputs: Inputs) -> PartialShape | None:
    shapes = [fact.shape for fact in inputs if fact.shape is not None]
    return broadcast(*shapes) if len(shapes) == len(inputs) else None


def _expand(_: ir.Node, inputs: Inputs) -> PartialShape | None:
    wanted = sizes_in(inputs[1])
    return None if wanted is None or inputs[0].shape is None else broadcast(inputs[0].shape, wanted)


def _reshape(node: ir.Node, inputs: Inputs) -> PartialShape | None:
    wanted, source = sizes_in(inputs[1]), inputs[0].shape
    if wanted is None:
        return None
    result: list[Dim | None] = []
    for axis, size in enumerate(wanted):
        if size == 0 and not attribute(node, "allowzero"):
            result.append(None if source is None else source[axis])
        else:
            result.append(size if size is not None and dims.at_most(0, size) else None)
    if result.count(None) == 1 and source is not None:
        known = dims.product(size for size in result if size is not None)
        result[result.index(None)] = dims.quotient(dims.product(source), known)
    return result


def _flatten(node: ir.Node, inputs: Inputs) -> PartialShape | None:
    shape, axis = inputs[0].shape, attribute(node, "axis", 1)
    return [None, None] if shape is None else [dims.product(shape[:axis]), dims.product(shape[axis:])]


def _concat(node: ir.Node, inputs: Inputs) -> PartialShape | None:
    shapes = [fact.shape for fact in inputs if fact.shape is not None]
    if len(shapes) != len(inputs):
        return None
    columns = list(zip(*shapes, strict=True))
    result = [min(sizes, key=lambda size: not isinstance(size, int)) for sizes in columns]
    result[attribute(node, "axis")] = sum(columns[attribute(node, "axis")])
    return result


def _slice(node: ir.Node, inputs: Inputs) -> PartialShape | None:
    shape = inputs[0].shape
    if shape is None:
        return None
    steps: Sequence[int] | None
    if len(inputs) == 1:
        starts, ends = attribute(node, "starts"), attribute(node, "ends")
        axes, steps = attribute(node, "axes", range(len(starts))), [1] * len(starts)
    else:
        starts, ends = sizes_in(inputs[1]), sizes_in(inputs[2])
        if starts is None or ends is None:
            return [None] * len(shape)
        has_axes, has_steps = (i < len(node.inputs) and node.inputs[i] is not None for i in (3, 4))
        axes = inputs[3].ints() if has_axes else range(len(starts))
        steps = inputs[4].ints() if has_steps else [1] * len(starts)
        if axes is None or steps is None:
            return [None] * len(shape)
    result: list[Dim | None] = list(shape)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        result[axis] = _slice_length(shape[axis], start, end, step)
    return result


def _slice_length(size: Dim, start: Dim | None, end: Dim | None, step: int) -> Dim | None:
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        return len(range(size)[max(start, -size) : end : step])
    first, last = slice_position(start, size), slice_position(end, size)
    if step <= 0 or first is None or last is None:
        return None
    return dims.quotient(dims.maximum(last - first, 0) + (step - 1), step)


def slice_position(position: Dim | None, size: Dim, least: int = 0) -> Dim | None:
    """Return a Slice's start or end, made non-negative and clamped. None if its sign is unknown."""
    if isinstance(position, int) and abs(position) >= dims.MAX_SIZE:
        return size if position > 0 else least
    if position is not None and dims.at_most(0, position):
        return dims.minimum(position, size)
    return dims.maximum(position + size, least) if position and dims.at_most(position, -1) else None


def _range(_: ir.Node, inputs: Inputs) -> PartialShape:
    start, end, step = (None if fact.elements is None else fact.elements.item() for fact in inputs)
    if start is None or end is None or not isinstance(step, int):
        return [None]
    span = end - start if step > 0 else start - end
    return [dims.quotient(dims.maximum(span, 0) + (abs(step) - 1), abs(step))]


def _tile(_: ir.Node, inputs: Inputs) -> PartialShape | None:
    shape, repeats = inputs[0].shape, sizes_in(inputs[1])
    if shape is None or repeats is None:
        return None
    return [None if times is None else size * times for size, times in zip(shape, repeats, strict=True)]


def _gather(node: ir.Node, inputs: Inputs) -> PartialShape | None:
    data, index = inputs[0].shape, inputs[1].shape
    if data is None or index is None:
        return None
    axis = range(len(data))[attribute(node, "axis", 0)]
    return [*data[:axis], *index, *data[axis + 1 :]]


def _unsqueeze(node: ir.Node, inputs: Inputs) -> PartialShape | None:
    shape, axes = inputs[0].shape, inputs[1].ints() if len(inputs) > 1 else attribute(node, "axes")
    return None if shape is None or axes is None else dims.unsqueezed(shape, axes)


def _shape(node: ir.Node, inputs: Inputs) -> PartialShape:
    shape = inputs[0].shape
    return [None if shape is None else len(shape[attribute(node, "start") : attribute(node, "end")])]


def _same(_: ir.Node, inputs: Inputs) -> PartialShape | None:
    return inputs[0].shape


RULES = ByOperator[Callable[[ir.Node, Inputs], PartialShape | None]](
    {
        # Dropout has a second output, which ONNX's inference knows.
        having(Trait.ELEMENTWISE | Trait.SCATTER) - {"Dropout"} | {"CumSum", "Identity"}: _same,
        having(Trait.BROADCASTS): _elementwise,
        "Concat": _concat,
        "ConstantOfShape": lambda _, inputs: sizes_in(inputs[0]),
        "Expand": _expand,
        "Flatten": _flatten,
        "Gather": _gather,
        "GatherElements": lambda _, inputs: inputs[1].shape,
        "Range": _range,
        "Reshape": _reshape,
        "Shape": _shape,
        "Size": lambda *_: [],
        "Slice": _slice,
        "Tile": _tile,
        "Unsqueeze": _unsqueeze,
    }
)


def result_type(
    op_type: str, attributes: dict[str, object], input_types: Sequence[ir.DataType | None]
) -> ir.DataType | None:
    """Return the output's element type, for an operator that is in `RULES` or that a rewrite emits."""
    if op_type in having(Trait.PREDICATE):
        return ir.DataType.BOOL
    if op_type in having(Trait.MEASURES):
        return ir.DataType.INT64
    if op_type == "Cast":
        return ir.DataType(int(np.asarray(attributes["to"])))
    if op_type == "ConstantOfShape":
        return getattr(attributes.get("value"), "dtype", ir.DataType.FLOAT)
    return input_types[1 if op_type in ("Where", "CastLike") else 0]
