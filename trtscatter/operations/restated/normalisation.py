"""Normalisations from sums, in float32.

ONNX's own definitions take the variance as a difference of two means, which cancels for data far from zero.
"""

import onnx_ir as ir

from trtscatter.emit.builder import Builder, Operand
from trtscatter.emit.element_types import widened
from trtscatter.emit.respelling import copied
from trtscatter.ir import dims
from trtscatter.ir.nodes import operand
from trtscatter.legality.use import Use
from trtscatter.passes.restating import restates

_SUMMARY = "a mean and a variance from sums"


def _normalised(b: Builder, use: Use, value: ir.Value, axes: range, count: Operand) -> list[ir.Value]:
    """Return the normalised value, its mean and the inverse of its standard deviation."""

    def average(of: ir.Value) -> ir.Value:
        return b.op("Div", b.op("ReduceSum", of, b.constant(axes)), count)

    mean = average(value)
    centred = value if use.op == "RMSNormalization" else b.op("Sub", value, mean)
    variance = b.op("Add", average(b.op("Mul", centred, centred)), use.get("epsilon", 1e-5))
    inverse = b.op("Reciprocal", b.op("Sqrt", variance))
    return [b.op("Mul", centred, inverse), mean, inverse]


def _affine(b: Builder, use: Use, value: ir.Value, trailing: int = 0) -> ir.Value:
    """Apply the node's scale and bias, which lie before `trailing` further axes."""
    for op_type, given in zip(("Mul", "Add"), use.node.inputs[1:], strict=False):
        if given is not None:
            value = b.op(op_type, value, b.unsqueeze(b.cast(given, b.dtype(value)), *range(1, trailing + 1)))
    return value


@restates(
    "missing operator",
    "normalisation",
    operators={"LayerNormalization", "RMSNormalization"},
    summary=_SUMMARY,
)
def by_layer(b: Builder, use: Use) -> list[ir.Value]:
    first, data = use.get("axis", -1) % use.rank, widened(b, operand(use.node, 0))
    result, *statistics = _normalised(b, use, data, range(first, use.rank), dims.product(use.shape[first:]))
    pairs = zip([_affine(b, use, result), *statistics], use.node.outputs, strict=False)
    return [b.cast(new, b.dtype(old)) if old.name else new for new, old in pairs]


@restates(
    "missing operator", "normalisation", "layer rank", operators={"GroupNormalization"}, summary=_SUMMARY
)
def by_group(b: Builder, use: Use) -> list[ir.Value]:
    data, groups, (batch, channels, *rest) = operand(use.node, 0), use.get("num_groups"), use.shape
    length = b.op("Div", b.scalar(channels * dims.product(rest)), groups)
    sizes = b.op("Concat", b.sizes([batch, groups]), b.unsqueeze(length, 0), axis=0)
    grouped = b.op("Reshape", widened(b, data), sizes, allowzero=1)
    result = _normalised(b, use, grouped, range(2, 3), b.cast(length, b.dtype(grouped)))[0]
    # Opset 21 scales each channel, where opset 18 scaled each group.
    if use.opset < 21:
        return [b.cast(b.reshape(_affine(b, use, result, 1), use.shape), b.dtype(data))]
    return [b.cast(_affine(b, use, b.reshape(result, use.shape), len(rest)), b.dtype(data))]


@restates(
    "stored operand",
    "normalisation",
    "layer rank",
    operators={"InstanceNormalization"},
    summary=_SUMMARY,
    obstacle=lambda found: None if found.use.rank > 2 else "it has no axes to normalise",
)
def by_instance(b: Builder, use: Use) -> list[ir.Value]:
    data = operand(use.node, 0)
    result = _normalised(b, use, widened(b, data), range(2, use.rank), dims.product(use.shape[2:]))[0]
    return [b.cast(_affine(b, use, result, use.rank - 2), b.dtype(data))]


@restates("softmax of a vector", summary="the same on one row")
def softmax_of_a_row(b: Builder, use: Use) -> list[ir.Value]:
    row = b.op(use.op, b.unsqueeze(operand(use.node, 0), 0), axis=1)
    return [b.op("Squeeze", row, b.constant([0]))]


@restates("layer rank", operators={"LRN"}, summary="the same on four axes")
def response_on_four_axes(b: Builder, use: Use) -> list[ir.Value]:
    added = range(use.rank, 4)
    (result,) = copied(b, use.node, [b.unsqueeze(operand(use.node, 0), *added)])
    return [b.op("Squeeze", result, b.constant(added))]


@restates("response window", summary="a sum of shifted squares")
def response_by_slices(b: Builder, use: Use) -> list[ir.Value]:
    data, size, channels = widened(b, operand(use.node, 0)), use.get("size"), use.shape[1]
    pads = [0] * 2 * use.rank
    pads[1], pads[use.rank + 1] = (size - 1) // 2, size // 2
    squares = b.op("Pad", b.op("Mul", data, data), b.constant(pads))
    total = b.chain("Add", (b.slice(squares, 1, at, channels + at) for at in range(size)))
    base = b.op("Add", b.op("Mul", total, use.get("alpha", 1e-4) / size), use.get("bias", 1.0))
    return [
        b.cast(b.op("Div", data, b.op("Pow", base, use.get("beta", 0.75))), b.dtype(operand(use.node, 0)))
    ]
