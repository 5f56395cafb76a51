"""The number formats that an engine computes in, where they are narrower than the file's.

A fact must hold both in the file's types and in these formats, because guards are dropped on its basis.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.domains import folding
from trtscatter.analysis.domains import interval_math as im
from trtscatter.analysis.fact import Fact, Interval, type_limits
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import operator, producer_of
from trtscatter.ir.operators import Trait, having
from trtscatter.target import Target

_INT32 = Interval(*type_limits(ir.DataType.INT32))


@dataclass(frozen=True)
class Precision:
    """The widest integer and float types that an engine computes in. TensorRT computes float64 as float32."""

    integer: ir.DataType = ir.DataType.INT64
    real: ir.DataType = ir.DataType.FLOAT

    @classmethod
    def of(cls, target: Target, *, fp16: bool) -> "Precision":
        """Return the target's precision. Without strong typing, `fp16` lets the builder narrow any layer."""
        return cls(
            ir.DataType.INT64 if target.has_int64 else ir.DataType.INT32,
            ir.DataType.FLOAT16 if fp16 and not target.has_strong_typing else ir.DataType.FLOAT,
        )

    def computed_as(self, dtype: ir.DataType) -> ir.DataType:
        widest = self.real if dtype.is_floating_point() else self.integer
        is_narrowed = dtype in (ir.DataType.DOUBLE, ir.DataType.FLOAT, ir.DataType.INT64)
        return widest if is_narrowed and dtype.bitwidth > widest.bitwidth else dtype

    def fold(
        self, op_type: str, attributes: folding.Attributes, operands: Sequence[np.ndarray | None]
    ) -> np.ndarray | None:
        """Constant-fold like `folding.fold`, but return None if the engine's types change the result."""
        result = folding.fold(op_type, attributes, operands)
        if result is None or op_type in folding.MOVES or op_type in ("ConstantOfShape", "Tile"):
            return result
        narrow = [None if array is None else self._narrowed(array) for array in operands]
        is_same = all(a is b for a, b in zip(narrow, operands, strict=True))
        other = result if is_same else folding.fold(op_type, attributes, narrow)
        if other is None or (other := self._narrowed(other)) is result:
            return other
        return result if np.array_equal(other, result, equal_nan=True) else None

    def _narrowed(self, array: np.ndarray) -> np.ndarray:
        """Convert a constant to the type that the engine uses. Like TensorRT's parser, clamp int64 values."""
        dtype = ir.DataType.from_numpy(array.dtype)
        if (narrow := self.computed_as(dtype)) == dtype:
            return array
        with np.errstate(over="ignore", under="ignore"):
            limited = np.clip(array, *type_limits(narrow)) if narrow.is_integer() else array
            return np.asarray(limited).astype(narrow.numpy())


def may_wrap(node: ir.Node, inputs: Sequence[Fact]) -> bool:
    """Whether the node's integer result may leave 32 bits although its operands do not."""
    op_type = operator(node)
    if op_type == "Where":  # its bounds are derived through the Add that feeds it
        return any(value is not None and producer_of(value, "Add") for value in node.inputs[1:])
    return op_type in having(Trait.OVERFLOWS) or (op_type in having(Trait.CAST) and not inputs[0].is_integer)


def reads_clamped_value(node: ir.Node, inputs: Sequence[Fact]) -> bool:
    """Return whether the node computes with an operand that lies outside int32, and so is clamped."""
    ends = [im.static(fact.interval) for fact in inputs if fact.interval is not None]
    is_clamped = any(low > dims.MAX_SIZE or high < -dims.MAX_SIZE - 1 for low, high in ends)
    return is_clamped and operator(node) in having(Trait.OVERFLOWS | Trait.CAST) | {"Div", "Mod"}


def fits_int32(interval: Interval, volumes: Iterable[Dim]) -> bool:
    """Return whether the interval fits in int32.

    `volumes` are element counts of tensors. An engine without int64 keeps those below 2^31, so an end that
    one of them bounds fits too.
    """
    return all(
        dims.at_most(end, _INT32.high + slack) or any(dims.at_most(end, volume) for volume in volumes)
        for end, slack in ((interval.high, 0), (-interval.low, 1))
    )


def element_fits_int32(element: Dim) -> bool:
    """Return whether the element fits in int32.

    As in 64 bits, arithmetic on sizes that no profile bounds is assumed to give a size, and so to fit.
    """
    is_open = im.is_made_of_sizes(element) and any(s.high >= dims.MAX_SIZE for s in im.roots(element))
    return is_open or im.within(Interval(element, element), _INT32)
