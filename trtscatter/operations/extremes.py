"""PyTorch's results for a NaN in a maximum, a minimum, a clamp or a sign. ONNX leaves them open.

This is part of `export`'s translation, and applies only to the nodes that it has marked. It runs late, so
that the matchers and padding still see the plain nodes.
"""

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains import float_bounds
from trtscatter.emit.builder import Builder
from trtscatter.emit.element_types import widened
from trtscatter.emit.respelling import copied
from trtscatter.ir.nodes import follows_pytorch, nodes_of, operand
from trtscatter.operations.restated.not_a_number import with_nans_put_back
from trtscatter.options import Settings
from trtscatter.passes.replacement import Matches, Moment, Replacement

# For each reduction, the sign of the infinity that wins it.
_DIRECTIONS = {"ArgMax": 1, "ArgMin": -1, "ReduceMax": 1, "ReduceMin": -1}
OPEN_ON_NAN = (*_DIRECTIONS, "Clip", "Max", "Min", "Sign")


def _match(analysis: Analysis, _: Settings) -> Matches:
    def may_be_nan(value: ir.Value) -> bool:
        dtype = analysis.facts[value].dtype or value.dtype
        is_float = dtype is not None and dtype.is_floating_point()
        return is_float and float_bounds.of(analysis.facts[value]).may_be_nan

    # TensorRT computes sizes on the host, where it has no IsNaN. PyTorch refuses a NaN for a size.
    return {
        node: None
        for node in filter(follows_pytorch, nodes_of(analysis.model, *OPEN_ON_NAN))
        if any(map(may_be_nan, filter(None, node.inputs))) and node.outputs[0] not in analysis.shape_tensors
    }


def _emit(b: Builder, node: ir.Node) -> list[ir.Value]:
    data = operand(node, 0)
    if node.op_type == "Sign":
        return [b.op("Where", b.op("IsNaN", data), 0, b.op("Sign", data))]
    return [_reduced(b, node) if node.op_type in _DIRECTIONS else with_nans_put_back(b, node)]


def _reduced(b: Builder, node: ir.Node) -> ir.Value:
    """Reduce keys in which a NaN is the winning infinity, so that the data is still read only once.

    To make room, that infinity becomes the last finite number, and that number the one before it. So this
    one number, at 3.4e38, may come back one rounding too large.
    """
    data, sign = widened(b, operand(node, 0)), _DIRECTIONS[node.op_type]
    largest = np.finfo(b.dtype(data).numpy()).max
    infinity, last, before_last = (sign * float(x) for x in (np.inf, largest, np.nextafter(largest, 0)))
    keys = b.op("Min" if sign > 0 else "Max", data, before_last)
    keys = b.op("Where", b.op("Equal", data, infinity), last, keys)
    keys = b.op("Where", b.op("IsNaN", data), infinity, keys)
    if node.op_type in ("ArgMax", "ArgMin"):
        return copied(b, node, [keys])[0]
    (best,) = copied(b, node, [keys, *filter(None, node.inputs[1:])], [b.dtype(keys)])
    result = best
    for key, value in ((before_last, last), (last, infinity), (infinity, np.nan)):
        result = b.op("Where", b.op("Equal", best, key), value, result)
    return b.cast(result, b.dtype(operand(node, 0)))


EXTREMES = Replacement(
    name="nan",
    summary="the same, with PyTorch's result for a NaN",
    moment=Moment.AFTER_LOWERING,
    match=_match,
    emit=_emit,
    reads_only_types=True,
    is_listed=False,
)
