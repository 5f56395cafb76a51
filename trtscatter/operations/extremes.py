"""PyTorch's results for a NaN in a maximum, a ranking, a clamp or an activation. ONNX leaves them open.

This is part of `export`'s translation, and applies only to the nodes that it has marked. It runs late, so
that the matchers and padding still see the plain nodes.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.domains import float_bounds
from trtscatter.emit.builder import Builder
from trtscatter.emit.element_types import widened
from trtscatter.emit.respelling import copied
from trtscatter.ir.nodes import FOLLOWS_PYTORCH, follows_pytorch, nodes_in, nodes_of, operand, operator
from trtscatter.ir.operators import Trait, having
from trtscatter.operations.pooling import returns_indices
from trtscatter.operations.restated.not_a_number import with_nans_put_back
from trtscatter.options import Settings
from trtscatter.passes.replacement import Matches, Moment, Replacement
from trtscatter.primitives.nan_keys import NanKeys, top_k_with_nans

# The two values of the mark. Other tools know a network's usual layers by their look, so those are changed
# only in a model that is repaired anyway.
EXTREME, LAYER = "extreme", "layer"
# For each reduction, the infinity that wins it.
_WINNERS = {
    **dict.fromkeys(("ArgMax", "MaxPool", "ReduceMax"), math.inf),
    **dict.fromkeys(("ArgMin", "ReduceMin"), -math.inf),
}
OPEN_ON_NAN = (*_WINNERS, "Celu", "Clip", "HardSigmoid", "Max", "Min", "Relu", "Sign", "TopK")
# What a quantised network computes between a DequantizeLinear and the next QuantizeLinear.
_QUANTISED_STEPS = having(Trait.MATRIX_PRODUCT | Trait.VIEW) | {
    *("Add", "BatchNormalization", "Clip", "Concat", "MaxPool", "Relu")
}


def _marked(analysis: Analysis, mark: str) -> Iterator[ir.Node]:
    """Yield the nodes with this mark that may meet a NaN."""

    def may_be_nan(value: ir.Value) -> bool:
        dtype = analysis.facts[value].dtype or value.dtype
        is_float = dtype is not None and dtype.is_floating_point()
        return is_float and float_bounds.of(analysis.facts[value]).may_be_nan

    for node in filter(follows_pytorch, nodes_of(analysis.model, *OPEN_ON_NAN)):
        # TensorRT computes sizes on the host, where it has no IsNaN. PyTorch refuses a NaN for a size.
        is_open = (
            node.metadata_props[FOLLOWS_PYTORCH] == mark and node.outputs[0] not in analysis.shape_tensors
        )
        if is_open and any(map(may_be_nan, filter(None, node.inputs))):
            yield node


def _match_extremes(analysis: Analysis, _: Settings) -> Matches:
    return dict.fromkeys(_marked(analysis, EXTREME))


def _match_layers(analysis: Analysis, settings: Settings) -> Matches:
    if settings.unchecked or not (nodes := list(_marked(analysis, LAYER))):
        return {}
    # Pooling with indices has a rewrite of its own, which keeps a NaN.
    quantised = _quantised(analysis.model)
    return {node: None for node in nodes if node not in quantised and not returns_indices(node)}


def _quantised(model: ir.Model) -> set[ir.Node | None]:
    """Return the nodes that read only dequantised numbers. No NaN arrives, and int8 kernels fuse them."""
    found: set[ir.Node | None] = set(nodes_of(model, "DequantizeLinear"))
    for node in nodes_in(model.graph) if found else ():
        variables = [value for value in node.inputs if value is not None and value.const_value is None]
        if operator(node) in _QUANTISED_STEPS and all(value.producer() in found for value in variables):
            found.add(node)
    return found


def _emit(b: Builder, node: ir.Node) -> list[ir.Value]:
    data = operand(node, 0)
    if node.op_type in _WINNERS:
        return [_reduced(b, node)]
    if node.op_type == "TopK":
        return top_k_with_nans(b, node, data)
    if node.op_type == "Sign":
        return [b.op("Where", b.op("IsNaN", data), 0, b.op("Sign", data))]
    return [
        _activation(b, node) if node.metadata_props[FOLLOWS_PYTORCH] == LAYER else with_nans_put_back(b, node)
    ]


def _activation(b: Builder, node: ir.Node) -> ir.Value:
    """Add `0 * tanh(x)`, which is NaN for a NaN and zero for all else, an infinity included.

    TensorRT-RTX fuses such arithmetic into the convolution or the product before it, unlike a Where.
    """
    (result,) = copied(b, node, node.inputs)
    return b.op("Add", result, b.op("Mul", b.op("Tanh", operand(node, 0)), 0))


def _reduced(b: Builder, node: ir.Node) -> ir.Value:
    """Reduce keys in which a NaN is the winning infinity, so that the data is still read only once.

    The number next to the type's largest shares its key, and so comes back one rounding too large.
    """
    # The keys of a pooling are stored, so they keep their type.
    data = operand(node, 0) if node.op_type == "MaxPool" else widened(b, operand(node, 0))
    keys = NanKeys.ending_at(_WINNERS[node.op_type], b.dtype(data))
    operands = [keys.encode(b, data), *filter(None, node.inputs[1:])]
    if node.op_type in ("ArgMax", "ArgMin"):
        return copied(b, node, operands)[0]
    (best,) = copied(b, node, operands, [b.dtype(data)])
    result = best
    # The NaN comes last: an engine has no float64, so there its three keys are one.
    for key, value in ((keys.last, keys.infinity), (keys.infinity, keys.nan), (keys.nan, math.nan)):
        result = b.op("Where", b.op("Equal", best, key), value, result)
    return b.cast(result, b.dtype(operand(node, 0)))


EXTREMES = Replacement(
    name="nan",
    summary="the same, with PyTorch's result for a NaN",
    moment=Moment.AFTER_LOWERING,
    match=_match_extremes,
    emit=_emit,
    reads_only_types=True,
    is_listed=False,
)
LAYERS = replace(EXTREMES, match=_match_layers, waits_for_repairs=True)
