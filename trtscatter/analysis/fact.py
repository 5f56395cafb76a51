"""What is known of one tensor before the model runs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir

from trtscatter.ir.dims import Dim, Shape
from trtscatter.ir.weights import MAX_CONSTANT

# Integer tensors up to this size are followed element by element: they are shapes and axes.
MAX_ELEMENTS = 64


@dataclass(frozen=True)
class Interval:
    """Every element lies in [low, high]."""

    low: Dim
    high: Dim


class FloatInterval(NamedTuple):
    """Every element that is a number lies in [low, high]."""

    low: float
    high: float
    may_be_nan: bool


@dataclass(frozen=True)
class Order:
    """Where no element of an integer tensor is below the one before it."""

    # From the first element to the last.
    is_flat: bool = False
    # Along each of these, the other coordinates being fixed.
    axes: frozenset[int] = frozenset()
    # (axis, position, along): only at that position of the axis, as in one row of a list of edges.
    parts: frozenset[tuple[int, int, int]] = frozenset()


@dataclass
class Fact:
    """Each field is proved, or None."""

    dtype: ir.DataType | None = None
    shape: Shape | None = None
    tensor: ir.TensorProtocol | None = None
    # A small integer or boolean tensor as an object array of `Dim`.
    elements: np.ndarray | None = None
    # The one value that all elements have.
    uniform: Any = None
    interval: Interval | None = None
    float_interval: FloatInterval | None = None
    # Some values that it holds, unless it is empty.
    attained: tuple[Dim, ...] = ()
    # Along each of these axes, the other coordinates being fixed, no value repeats.
    distinct_axes: frozenset[int] = frozenset()
    all_distinct: bool = False
    order: Order = field(default_factory=Order)
    # Tensors with the same number are equal.
    number: Hashable = None

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def is_integer(self) -> bool:
        return self.dtype is not None and self.dtype.is_integer()

    def constant(self, limit: int = MAX_CONSTANT) -> np.ndarray | None:
        """Its value. The limit keeps weights on disk."""
        return self.tensor.numpy() if self.tensor is not None and self.tensor.size <= limit else None

    def ints(self) -> list[int] | None:
        """Its elements, if it is a small integer constant."""
        if self.elements is None or self.tensor is None:
            return None
        return [int(element) for element in self.elements.flat]


Lookup: TypeAlias = Callable[[ir.Value | None], Fact]


def type_name(dtype: ir.DataType) -> str:
    """As NumPy and the table of targets spell it."""
    return "string" if dtype == ir.DataType.STRING else dtype.numpy().name


@functools.cache
def type_limits(dtype: ir.DataType) -> tuple[int, int]:
    """The least and greatest value of an integer or boolean type."""
    return (0, 1) if dtype == ir.DataType.BOOL else (int(dtype.min), int(dtype.max))
