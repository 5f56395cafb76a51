"""Shape, Split, Pad, Trilu, EyeLike and OneHot, from slices, ranges and comparisons."""

import numpy as np
import onnx_ir as ir

from trtscatter.emit.builder import BOOL, INT32, INT64, Builder
from trtscatter.emit.respelling import set_attributes, set_operand
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import operand
from trtscatter.legality.conditions import FAR_END, far_ends
from trtscatter.legality.judge import Violation
from trtscatter.legality.use import Use
from trtscatter.passes.read_back_sizes import kept_on_device
from trtscatter.passes.restating import restates

# Beyond any rank, and within the 32 bits that TensorRT 8 keeps of a constant.
_LAST_AXIS = 1 << 30


@restates("partial shape", summary="a slice of the whole shape", needs_facts=False)
def slice_of_shape(b: Builder, use: Use) -> list[ir.Value]:
    whole = b.op("Shape", operand(use.node, 0))
    return [b.slice(whole, 0, use.get("start", 0), use.get("end", _LAST_AXIS))]


@restates("read back", summary="its result alone read back from the GPU")
def computed_on_device(b: Builder, use: Use) -> list[ir.Value]:
    return kept_on_device(b, use.node)


@restates("far end", summary="an end that does not overflow")
def nearer_end(b: Builder, use: Use) -> None:
    for position in far_ends(use):
        set_operand(use.node, position, b.op("Max", operand(use.node, position), FAR_END))


@restates("uneven split", summary="the sizes of its parts spelled out", needs_facts=False)
def split_by_sizes(b: Builder, use: Use) -> None:
    count, axis, shape = len(use.node.outputs), use.get("axis", 0), use.fact(0).shape
    if shape is None:
        length = b.op("Gather", b.op("Shape", operand(use.node, 0)), b.constant([axis]))
    else:
        length = b.sizes([shape[axis]])
    part = b.op("Div", b.op("Add", length, count - 1), count)
    last = b.op("Sub", length, b.op("Mul", part, count - 1))
    set_operand(use.node, 1, b.op("Concat", *[part] * (count - 1), last, axis=0))
    set_attributes(use.node, num_outputs=None)


def _pad_obstacle(violation: Violation) -> str | None:
    use = violation.use
    if use.has(3) and use.fact(3).ints() is None:
        return "its axes are not known before the model runs"
    return "its pads are not constant" if use.get("mode") == "wrap" and use.fact(1).ints() is None else None


@restates("pad", summary="slices, and a Pad of all axes", obstacle=_pad_obstacle)
def plain_pad(b: Builder, use: Use) -> list[ir.Value]:
    data, mode, pads = operand(use.node, 0), use.get("mode", "constant"), use.fact(1).ints()
    axes = [axis % use.rank for axis in use.fact(3).ints() or range(use.rank)]
    # For each end of each axis, its place in `pads`, or that of a zero behind them.
    places = [
        end * len(axes) + axes.index(axis) if axis in axes else 2 * len(axes)
        for end in (0, 1)
        for axis in range(use.rank)
    ]
    fill = [value for value in use.node.inputs[2:3] if value is not None]
    if pads is None:
        given = b.op("Concat", operand(use.node, 1), b.constant([0]), axis=0)
        return [b.op("Pad", data, b.op("Gather", given, b.constant(places)), *fill, mode=mode)]
    ends = np.array([*pads, 0])[places].reshape(2, -1)
    added = np.maximum(ends, 0)
    if mode == "constant" and added.any():  # first, since a negative pad may cut into what the other end adds
        data = b.op("Pad", data, b.constant(added.ravel()), *fill)
    for axis, (before, after) in enumerate(np.minimum(ends, 0).T.tolist()):
        if before or after:
            data = b.slice(data, axis, -before, after) if after else b.slice(data, axis, -before)
        if mode == "wrap" and added[:, axis].any():
            data = _wrapped(b, data, axis, use.shape[axis] + before + after, *added[:, axis].tolist())
    if mode not in ("constant", "wrap") and added.any():
        data = b.op("Pad", data, b.constant(added.ravel()), mode=mode)
    return [data]


def _wrapped(b: Builder, data: ir.Value, axis: int, size: Dim, before: int, after: int) -> ir.Value:
    _, places = b.floor_divmod(b.arange(size + before + after, start=-before), size)
    return b.op("Gather", data, places, axis=axis)


def _diagonals(b: Builder, rows: Dim, columns: Dim) -> ir.Value:
    """Emit a matrix of the diagonal that each element lies on: its column less its row."""
    return b.op("Sub", b.arange(columns, INT64), b.unsqueeze(b.arange(rows, INT64), 1))


@restates("triangle", summary="a Where on the diagonals")
def select_triangle(b: Builder, use: Use) -> list[ir.Value]:
    data, k = operand(use.node, 0), use.operand(1) or b.constant(0)
    keeps = b.op(
        "GreaterOrEqual" if use.get("upper", 1) else "LessOrEqual", _diagonals(b, *use.shape[-2:]), k
    )
    return [b.op("And", data, keeps) if b.dtype(data) == BOOL else b.op("Where", keeps, data, 0)]


@restates("dynamic eye", summary="a comparison of rows and columns")
def compare_for_eye(b: Builder, use: Use) -> list[ir.Value]:
    ones = b.op("Equal", _diagonals(b, *use.shape), use.get("k", 0))
    return [b.cast(ones, b.dtype(use.node.outputs[0]))]


def is_at(b: Builder, index: ir.Value, depth: ir.Value, axis: int, rank: int) -> ir.Value:
    """Emit whether `index`, which has size 1 on `axis`, names each of `depth` places along it."""
    places = b.op("Range", b.constant(0, INT32), b.cast(depth, INT32), 1)
    return b.op("Equal", b.cast(index, INT32), b.unsqueeze(places, *range(1, rank - axis)))


@restates("varying operand", operators={"OneHot"}, summary="a comparison with a range")
def compare_for_one_hot(b: Builder, use: Use) -> list[ir.Value]:
    axis, values = use.get("axis", -1) % (use.rank + 1), operand(use.node, 2)
    depth = b.reshape(b.cast(operand(use.node, 1), INT64), ())
    index = b.from_end(b.unsqueeze(b.cast(operand(use.node, 0), INT64), axis), depth)
    on, off = (b.op("Gather", values, b.constant(at)) for at in (1, 0))
    return [b.op("Where", is_at(b, index, depth, axis, use.rank + 1), on, off)]
