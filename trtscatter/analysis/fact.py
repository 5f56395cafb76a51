"""What is known of one tensor before the model runs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir

from trtscatter.ir.dims import Dim, Shape, is_static, largest, product
from trtscatter.ir.weights import MAX_CONSTANT

# Integer tensors up to this size are followed element by element: they are shapes and axes.
MAX_ELEMENTS = 64
INDEX_TYPES = (ir.DataType.INT32, ir.DataType.INT64)
_INTEGERS = frozenset(dtype for dtype in ir.DataType if dtype.is_integer())
HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


@dataclass(frozen=True)
class Interval:
    """Every element lies in [low, high]."""

    low: Dim
    high: Dim


class FloatInterval(NamedTuple):
    """Every element that is not NaN lies in [low, high]."""

    low: float
    high: float
    may_be_nan: bool


@dataclass(frozen=True)
class Along:
    """The directions in which an integer tensor has a property: its values are distinct, or are sorted."""

    # The property holds over the whole flattened tensor.
    everywhere: bool = False
    # It holds along each of these axes, with the other coordinates fixed.
    axes: frozenset[int] = frozenset()
    # (axis, position, along): it holds along `along` only at that position, as in one row of an edge list.
    parts: frozenset[tuple[int, int, int]] = frozenset()

    def completed(self, shape: Shape) -> Along:
        """Add what the shape implies: a property of the only axis that is not 1 holds everywhere."""
        long = _long_axes(shape)
        is_whole = self.everywhere or (len(long) <= 1 and self.axes.issuperset(long))
        return Along(True, frozenset(range(len(shape)))) if is_whole else self

    def transposed(self, permutation: Sequence[int], *, keeps_all: bool) -> Along:
        """Renumber the axes for a Transpose. `keeps_all` says whether `everywhere` survives it."""
        return self._renumbered({old: new for new, old in enumerate(permutation)}, keeps_all=keeps_all)

    def reshaped(self, before: Shape, after: Shape) -> Along:
        old, new = _long_axes(before), _long_axes(after)
        is_same = [before[axis] for axis in old] == [after[axis] for axis in new]
        return self._renumbered(dict(zip(old, new, strict=True)) if is_same else {}, keeps_all=True)

    def _renumbered(self, to: Mapping[int, int], *, keeps_all: bool) -> Along:
        parts = frozenset((to[a], at, to[b]) for a, at, b in self.parts if a in to and b in to)
        return Along(self.everywhere and keeps_all, frozenset(to[a] for a in self.axes if a in to), parts)


_NOWHERE = Along()


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


@dataclass
class Fact:
    """The abstract value of one tensor. Each field is proved; None or an empty value means unknown."""

    dtype: ir.DataType | None = None
    shape: Shape | None = None
    tensor: ir.TensorProtocol | None = None
    # A small integer or boolean tensor as an object array of `Dim`.
    elements: np.ndarray | None = None
    # The one value that all elements have.
    uniform: Any = None
    interval: Interval | None = None
    float_interval: FloatInterval | None = None
    # Some values that the tensor certainly holds, unless it is empty.
    attained: tuple[Dim, ...] = ()
    distinct: Along = _NOWHERE
    order: Along = _NOWHERE
    # The value number: tensors with the same number are equal.
    number: Hashable = None

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def sizes(self) -> Shape:
        """The shape, for a caller that requires it. Raises `ValueError` if it is unknown."""
        if self.shape is None:
            raise ValueError("the shape is unknown")
        return self.shape

    @property
    def is_integer(self) -> bool:
        return self.dtype in _INTEGERS

    def holds_at_most(self, count: int) -> bool:
        """Return whether the shape is static, and has at most so many elements."""
        if self.shape is None or not is_static(self.shape):
            return False
        return 0 <= largest(product(self.shape)) <= count

    def constant(self, limit: int = MAX_CONSTANT) -> np.ndarray | None:
        """Return a constant's value, or None. One of more than `limit` elements is left on disk."""
        return self.tensor.numpy() if self.tensor is not None and self.holds_at_most(limit) else None

    def ints(self) -> list[int] | None:
        """Return the flattened elements of a small integer constant, else None."""
        if self.elements is None or self.tensor is None:
            return None
        return [int(element) for element in self.elements.flat]


Inputs: TypeAlias = Sequence[Fact]
Lookup: TypeAlias = Callable[[ir.Value | None], Fact]


def type_name(dtype: ir.DataType) -> str:
    """Return the type's name as NumPy and the table of targets spell it."""
    return "string" if dtype == ir.DataType.STRING else dtype.numpy().name


@functools.cache
def type_limits(dtype: ir.DataType) -> tuple[int, int]:
    """Return the least and greatest value of an integer or boolean type."""
    return (0, 1) if dtype == ir.DataType.BOOL else (int(dtype.min), int(dtype.max))
