"""GridSample in the spelling of opset 16 or from gathers, and AffineGrid from ranges."""

import itertools

import onnx_ir as ir

from trtscatter.emit.builder import FLOAT, INT32, INT64, Builder
from trtscatter.emit.element_types import widened
from trtscatter.emit.respelling import set_attributes
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import operand
from trtscatter.legality.judge import Violation
from trtscatter.legality.use import Use
from trtscatter.passes.restating import Restatement, restates


def _not_linear(violation: Violation) -> str | None:
    return None if violation.use.get("mode") == "linear" else "it is cubic"


@restates("sampling mode", summary="its mode left to the default", obstacle=_not_linear, needs_facts=False)
def default_mode(b: Builder, use: Use) -> None:
    """Linear is the default of ONNX and of the parser, under either name."""
    set_attributes(use.node, mode=None)


OLD_MODE_NAMES = Restatement(
    limits={"sampling mode"}, summary="the model written in opset 19", opset=19, needs_facts=False
)


def _gather_obstacle(violation: Violation) -> str | None:
    use = violation.use
    is_plain = "cubic" not in use.get("mode", "") and "float" in use.type and use.rank > 2
    return None if is_plain else "it is cubic, or samples no floats"


@restates("volume sampling", summary="weighted gathers of the corners", obstacle=_gather_obstacle)
def sample_by_gathers(b: Builder, use: Use) -> list[ir.Value]:
    data, (batch, channels, *sizes), points = operand(use.node, 0), use.shape, use.fact(1).sizes[1:-1]
    rows = b.op(
        "Transpose", b.reshape(widened(b, data), (batch, channels, dims.product(sizes))), perm=[0, 2, 1]
    )
    grid = b.reshape(b.cast(operand(use.node, 1), b.dtype(rows)), (batch, dims.product(points), len(sizes)))
    # The grid lists the last axis first.
    axes = [_taps(b, use, b.slice(grid, 2, at, at + 1), size) for at, size in enumerate(sizes[::-1])][::-1]
    terms = []
    for corner in itertools.product(*axes):
        places, weights, insides = zip(*corner, strict=True)
        offsets = [b.op("Mul", place, dims.product(sizes[axis + 1 :])) for axis, place in enumerate(places)]
        values = b.op("GatherND", rows, b.cast(b.chain("Add", offsets), INT64), batch_dims=1)
        terms.append(b.op("Where", b.chain("And", insides), b.op("Mul", values, b.chain("Mul", weights)), 0))
    result = b.reshape(b.op("Transpose", b.chain("Add", terms), perm=[0, 2, 1]), (batch, channels, *points))
    return [b.cast(result, b.dtype(data))]


def _taps(b: Builder, use: Use, unit: ir.Value, size: Dim) -> list[tuple[ir.Value, ir.Value, ir.Value]]:
    """Return each position that a coordinate in [-1, 1] reads, its weight, and whether it exists."""
    low, span = (0, size - 1) if use.get("align_corners") else (-0.5, size)
    at = b.op("Mul", b.op("Mul", b.op("Add", unit, 1), 0.5), span)
    if (padding := use.get("padding_mode", "zeros")) == "reflection":
        period = b.op("Max", b.scalar(2 * span, b.dtype(at)), 1)
        at = b.op("Abs", b.op("Sub", at, b.op("Mul", b.op("Round", b.op("Div", at, period)), period)))
    at = b.op("Add", at, low)
    if padding != "zeros":
        at = b.op("Min", b.op("Max", at, 0), size - 1)
    if use.get("mode") == "nearest":
        taps = [(b.op("Round", at), b.constant(1, b.dtype(at)))]
    else:
        floor = b.op("Floor", at)
        ceiling = b.op("Add", floor, 1)
        taps = [(floor, b.op("Sub", ceiling, at)), (ceiling, b.op("Sub", at, floor))]
    insides = [b.is_between(place, -1, size) for place, _ in taps]
    return [
        (b.cast(b.op("Where", inside, place, 0), INT32), weight, inside)
        for (place, weight), inside in zip(taps, insides, strict=True)
    ]


def _unknown_dimensions(violation: Violation) -> str | None:
    return (
        None if violation.use.fact(1).shape in ((4,), (5,)) else "it is not known to have 2 or 3 dimensions"
    )


@restates(
    "missing operator",
    operators={"AffineGrid"},
    summary="a sum of scaled ranges",
    obstacle=_unknown_dimensions,
)
def affine_grid(b: Builder, use: Use) -> list[ir.Value]:
    count = dims.largest(use.fact(1).sizes[0]) - 2
    theta = b.unsqueeze(widened(b, operand(use.node, 0)), *range(1, count + 1))
    result = b.op("Gather", theta, b.constant(count), axis=count + 2)
    for axis in range(count):
        size = b.op("Gather", operand(use.node, 1), b.constant(axis + 2))
        steps = b.op("Range", b.constant(0), size, 1)
        # Twice the distance from the middle, over the extent. A single point lies in the middle.
        doubled = b.cast(b.op("Sub", b.op("Mul", steps, 2), b.op("Sub", size, 1)), FLOAT)
        extent = b.op("Max", b.op("Sub", size, 1), 1) if use.get("align_corners") else size
        unit = b.cast(b.op("Div", doubled, b.cast(extent, FLOAT)), b.dtype(theta))
        column = b.op("Gather", theta, b.constant(count - 1 - axis), axis=count + 2)
        result = b.op("Add", result, b.op("Mul", column, b.unsqueeze(unit, *range(1, count - axis + 1))))
    return [b.cast(result, b.dtype(operand(use.node, 0)))]
