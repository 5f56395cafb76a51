"""Symbolic evaluation of small integer tensors, element by element, for exporters' shape arithmetic."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.domains import folding
from trtscatter.analysis.domains.interval_math import is_made_of_sizes
from trtscatter.analysis.fact import Fact, Inputs, type_limits
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import FX_CALL, MEAN_INCLUDES_SELF, attribute, operator
from trtscatter.ir.operators import SCATTERS, Trait, having


def _less(a: Dim, b: Dim) -> int | None:
    return 1 if dims.at_most(a + 1, b) else 0 if dims.at_most(b, a) else None


def _equal(a: Dim, b: Dim) -> int | None:
    return 1 if a == b else 0 if _less(a, b) or _less(b, a) else None


def _choose(condition: Dim, a: Dim, b: Dim) -> Dim | None:
    return a if condition == 1 or a == b else b if condition == 0 else None


_ELEMENTWISE: dict[str, Callable[..., Dim | None]] = {
    "Abs": lambda a: a if dims.at_most(0, a) else None,
    "Add": lambda a, b: a + b,
    "Div": dims.quotient,
    "Equal": _equal,
    "Greater": lambda a, b: _less(b, a),
    "GreaterOrEqual": lambda a, b: _less(b, a + 1),
    "Less": _less,
    "LessOrEqual": lambda a, b: _less(a, b + 1),
    "Max": lambda *operands: functools.reduce(dims.maximum, operands),
    "Min": lambda *operands: functools.reduce(dims.minimum, operands),
    "Mul": lambda a, b: a * b,
    "Neg": lambda a: -a,
    "Not": lambda a: 1 - a,
    "Sub": lambda a, b: a - b,
    "Where": _choose,
}


def as_objects(values: Any) -> np.ndarray:
    return np.array(values, dtype=object)


def infer(node: ir.Node, inputs: Inputs, output: Fact) -> np.ndarray | None:
    """Return the output's symbolic elements, with None for each unknown one, or None if none is known."""
    op_type = operator(node)
    if op_type in having(Trait.MEASURES):
        shape = inputs[0].shape
        if shape is None:
            return None
        part = shape[attribute(node, "start") : attribute(node, "end")]
        return as_objects(part if op_type == "Shape" else dims.product(shape))
    if op_type in folding.MOVES:
        return _move(node, inputs)
    if not inputs or inputs[0].elements is None:
        return None
    if op_type == "ReduceProd" and output.shape is not None and dims.product(output.shape) == 1:
        return _fitting(
            as_objects(dims.product(inputs[0].elements.flat)).reshape([1] * len(output.shape)), output
        )
    if op_type in having(Trait.CAST):
        return _fitting(inputs[0].elements, output)
    if op_type in SCATTERS - {"TensorScatter"}:
        return _overwritten(node, inputs)
    if op_type == "OneHot":
        return _one_hot(node, inputs)
    operands = [fact.elements for fact in inputs if fact.elements is not None]
    if op_type in _ELEMENTWISE and len(operands) == len(inputs):
        return _fitting(as_objects(np.frompyfunc(_ELEMENTWISE[op_type], len(operands), 1)(*operands)), output)
    return None


def _overwritten(node: ir.Node, inputs: Inputs) -> np.ndarray | None:
    """Evaluate an overwriting scatter with a constant index.

    Exporters write one for `sizes[level, 0] = height`, and TorchScript to set one size for `index_copy`.
    """
    data, index, updates = inputs[0].elements, inputs[1].constant(), inputs[2].elements
    # dynamo exports a mean as an overwrite.
    is_plain = attribute(node, "reduction", "none") == "none"
    if data is None or index is None or updates is None or not is_plain:
        return None
    recorded = node.metadata_props
    if MEAN_INCLUDES_SELF in recorded or "mean" in recorded.get(FX_CALL, "").partition("(args")[2]:
        return None
    if node.op_type == "ScatterND":
        points = list(np.moveaxis(index, -1, 0))
    else:
        points = list(np.indices(index.shape))
        points[attribute(node, "axis", 0)] = index
    places = np.asarray(np.arange(data.size).reshape(data.shape)[tuple(points)])
    # TensorRT does not define which of two writes wins.
    if places.shape != updates.shape or np.unique(places).size < places.size:
        return None
    result = data.flatten()
    result[places.ravel()] = updates.ravel()
    return result.reshape(data.shape)


def _one_hot(node: ir.Node, inputs: Inputs) -> np.ndarray | None:
    """Evaluate a OneHot of a constant index, from which TorchScript builds `repeat_interleave`'s repeats."""
    index, depth, values = inputs[0].constant(), inputs[1].ints(), inputs[2].elements
    if index is None or not depth or values is None or index.dtype.kind != "i" or (index < 0).any():
        return None
    is_hot = np.moveaxis(index[..., None] == np.arange(depth[0]), -1, attribute(node, "axis", -1))
    return values[is_hot.astype(int)]


def _move(node: ir.Node, inputs: Inputs) -> np.ndarray | None:
    moved = len(inputs) if node.op_type == "Concat" else 1
    operands = [fact.elements if i < moved else fact.constant() for i, fact in enumerate(inputs)]
    if any(found is None and value is not None for found, value in zip(operands, node.inputs, strict=True)):
        return None
    result = folding.fold(node.op_type, folding.plain_attributes(node), operands)
    return None if result is None else result.astype(object)


def _is_plain_size(element: dims.Expr) -> bool:
    is_small = all(abs(factor) <= dims.MAX_SIZE for factor in element.terms.values())
    return is_small and is_made_of_sizes(element) and all(s.low >= 0 for s in element.symbols)


def _fitting(elements: np.ndarray, output: Fact) -> np.ndarray:
    """Forget each element that may overflow the output's type."""
    assert output.dtype is not None
    least, most = type_limits(output.dtype)
    is_wide = output.dtype == ir.DataType.INT64

    def keep(element: Dim | None) -> Dim | None:
        if element is None or not dims.is_simple(element):
            return None
        low, high = dims.bounds(element)
        # Sizes describe tensors that exist, so their products fit in 64 bits whatever their bounds say.
        is_size = is_wide and isinstance(element, dims.Expr) and _is_plain_size(element)
        return element if is_size or (least <= low and high <= most) else None

    return as_objects(np.frompyfunc(keep, 1, 1)(elements))
