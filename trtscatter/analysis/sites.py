"""A site: one indexing node, with the questions that rules and lowerings ask of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.domains import attained_values
from trtscatter.analysis.domains.interval_math import within
from trtscatter.analysis.fact import Along, Fact, Interval
from trtscatter.analysis.facts import Facts, taken_branch
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim, Shape
from trtscatter.ir.nodes import (
    attribute,
    follows_pytorch,
    label,
    operand,
    operator,
    optional_operand,
    producer_of,
)
from trtscatter.ir.operators import SCATTERS, Trait, having

Form: TypeAlias = Literal["elements", "nd", "cache", "slices"]

FORMS: dict[str, Form] = {
    "Scatter": "elements",
    "ScatterElements": "elements",
    "ScatterND": "nd",
    "TensorScatter": "cache",
    "Gather": "slices",
    "GatherElements": "elements",
    "GatherND": "nd",
}
REDUCTIONS = ("none", "add", "mul", "max", "min", "mean")


@dataclass(frozen=True)
class Coordinate:
    """One axis of the data that the index addresses, and the bounds of the values that address it."""

    axis: int
    size: Dim
    interval: Interval | None
    # Some values that the coordinate certainly takes, unless the index is empty.
    attained: tuple[Dim, ...] = ()
    # Whether a negative value counts from the end.
    wraps: bool = True

    @property
    def lowest(self) -> Dim:
        return -self.size if self.wraps else 0

    @property
    def may_be_negative(self) -> bool:
        return self.interval is None or not dims.at_most(0, self.interval.low)

    @property
    def may_wrap(self) -> bool:
        return self.wraps and self.may_be_negative

    @property
    def is_in_range(self) -> bool:
        """Whether every value is proved to lie in [lowest, size)."""
        if self.interval is None:
            return False
        return within(self.interval, Interval(self.lowest, self.size - 1))

    @property
    def is_in_range_unless_empty(self) -> bool:
        """Whether every value is in range if the axis is not empty, as for x[0] and x[-1]."""
        if self.interval is None or self.size == 0:
            return self.is_in_range
        firsts, lasts = (self.lowest, -int(self.wraps)), (0, self.size - 1, dims.maximum(self.size - 1, 0))
        return any(within(self.interval, Interval(first, last)) for first in firsts for last in lasts)


@dataclass(eq=False)
class Site:
    """One scatter or gather node in normal form.

    Unless `is_sound`, only `node`, `label`, `is_scatter` and `reduction` mean anything.
    """

    node: ir.Node
    facts: Facts
    data: ir.Value
    # A TensorScatter may have no index, and a gather has no updates.
    index: ir.Value | None
    updates: ir.Value | None
    # What the node should compute, which its attribute does not always say.
    reduction: str
    include_self: bool = True
    # The scatter that clears the data for `include_self=False`. It is part of this site.
    fill: ir.Node | None = None
    # Why the node is invalid.
    defect: str | None = None
    # The (control-flow node, subgraph) pairs that enclose the node, innermost first.
    enclosing: Sequence[tuple[ir.Node, ir.Graph]] = ()

    @property
    def label(self) -> str:
        return label(self.node)

    @property
    def form(self) -> Form:
        return FORMS[self.node.op_type]

    @property
    def is_scatter(self) -> bool:
        return self.node.op_type in SCATTERS

    @property
    def written_reduction(self) -> str:
        return attribute(self.node, "reduction", "none")

    @cached_property
    def is_outlined(self) -> bool:
        """Whether the element type and every rank are known."""
        operands = [self.facts[value] for value in (self.data, self.index, self.updates) if value is not None]
        if any(fact.shape is None for fact in operands) or operands[0].dtype is None:
            return False
        return self.form != "nd" or not self.index_shape or isinstance(self.index_shape[-1], int)

    @property
    def is_sound(self) -> bool:
        """Whether the node is valid, and its element type and ranks are known."""
        return self.defect is None and self.is_outlined

    @property
    def never_runs(self) -> bool:
        for outer, body in self.enclosing:
            first = self.facts[optional_operand(outer, 0)]
            if operator(outer) == "If" and taken_branch(outer, first) not in (None, body):
                return True
            if operator(outer) == "Loop" and first.interval and dims.at_most(first.interval.high, 0):
                return True
        return False

    def can_hoist(self, *, summed: bool) -> bool:
        """Return whether a tensor in the site's subgraph can be hoisted to an output of the model.

        Inside a Scan only a sum can, since a Scan's carried values cannot grow.
        """
        kinds = having(Trait.CONTROL_FLOW) - (set() if summed else {"Scan"})
        return all(operator(outer) in kinds for outer, _ in self.enclosing)

    @property
    def dtype(self) -> ir.DataType:
        return self.facts[self.data].dtype or ir.DataType.UNDEFINED

    @property
    def data_shape(self) -> Shape:
        return self.facts[self.data].shape or ()

    @property
    def index_shape(self) -> Shape:
        return self.facts[self.index].shape or ()

    @property
    def updates_shape(self) -> Shape:
        return self.facts[self.updates].shape or ()

    @property
    def written_axis(self) -> int:
        if self.form == "nd":
            return attribute(self.node, "batch_dims", 0)
        return attribute(self.node, "axis", -2 if self.form == "cache" else 0)

    @property
    def axis(self) -> int:
        """The first axis of the data that the index addresses."""
        return self.written_axis % len(self.data_shape)

    @cached_property
    def coordinates(self) -> tuple[Coordinate, ...]:
        index = self.facts[self.index]
        if self.form == "cache":
            return (self._cache_coordinate(index),)
        wraps = not follows_pytorch(self.node)
        return tuple(
            Coordinate(axis, self.data_shape[axis], column.interval, attained_values.of(column), wraps)
            for axis, column in enumerate(self._columns if self.form == "nd" else [index], self.axis)
        )

    @property
    def bins(self) -> Dim:
        """How many places an index can name."""
        return dims.product(coordinate.size for coordinate in self.coordinates)

    @property
    def writes(self) -> Dim:
        """How many updates compete for one set of bins."""
        if self.form == "nd":
            return dims.product(self.index_shape[:-1])
        return (self.updates_shape if self.form == "cache" else self.index_shape)[self.axis]

    @property
    def may_be_negative(self) -> bool:
        return any(coordinate.may_be_negative for coordinate in self.coordinates)

    @property
    def is_in_range(self) -> bool:
        return all(coordinate.is_in_range for coordinate in self.coordinates)

    @property
    def is_in_range_unless_empty(self) -> bool:
        return all(coordinate.is_in_range_unless_empty for coordinate in self.coordinates)

    @cached_property
    def is_distinct(self) -> bool | None:
        """For a scatter: whether no element is written twice. None if unknown."""
        if self.form == "cache" or dims.at_most(self.writes, 1):
            return True
        constant = self.facts[self.index].constant()
        sizes = [coordinate.size for coordinate in self.coordinates]
        if constant is not None and (dims.is_static(sizes) or not self.may_be_negative):
            return not self.repeats(constant, [dims.largest(size) for size in sizes]).any()
        if self._mask_shape is not None:
            return True
        if self.form == "nd":
            proofs = [column.distinct.everywhere for column in self._columns]
        else:
            proofs = [self.axis in self.facts[self.index].distinct.axes]
        # -1 and size - 1 differ, yet name one element.
        if any(proof and not c.may_be_negative for proof, c in zip(proofs, self.coordinates, strict=True)):
            return True
        return None

    @property
    def has_larger_updates(self) -> bool:
        """Whether a ScatterElements' updates exceed its index, as PyTorch allows and ONNX does not."""
        if not self.is_scatter or self.form != "elements":
            return False
        return any(
            dims.at_most(span + 1, size) or any(a < b for a, b in dims.corners(span, size).values())
            for span, size in zip(self.index_shape, self.updates_shape, strict=True)
        )

    def by_coordinate(self, index: np.ndarray) -> np.ndarray:
        """Return concrete index values with the coordinates on the last axis, as an ND index has them."""
        return index if self.form == "nd" else index[..., None]

    def repeats(self, index: np.ndarray, sizes: list[int]) -> np.ndarray:
        """Return a mask of the writes in a concrete index that hit an element which an earlier one wrote."""
        points = self.by_coordinate(index).astype(np.int64)
        points = np.where(points < 0, points + sizes, points)
        valid = ((points >= 0) & (points < sizes)).all(-1)
        if self.form == "elements":
            place = np.moveaxis(np.indices(index.shape), 0, -1)
            place[..., self.axis] = points[..., 0]
            points = place
        rows = points.reshape(valid.size, points.shape[-1])
        order = np.lexsort(rows.T)
        repeated = np.zeros(valid.size, bool)
        repeated[order[1:]] = (rows[order[1:]] == rows[order[:-1]]).all(-1)
        return repeated.reshape(valid.shape) & valid

    @cached_property
    def _columns(self) -> list[Fact]:
        """A `Fact` for each coordinate of an ND index."""
        index, count = self.facts[self.index], dims.largest(self.index_shape[-1])
        if (constant := index.constant()) is not None and constant.size:
            ends = [(int(column.min()), int(column.max())) for column in constant.reshape(-1, count).T]
            return [Fact(interval=Interval(*pair), attained=pair) for pair in ends]
        if self._mask_shape is not None:
            return [Fact(interval=Interval(0, size - 1)) for size in self._mask_shape]
        concat = producer_of(self.index, "Concat") if self.index is not None else None
        if concat is not None and attribute(concat, "axis") in (-1, len(self.index_shape) - 1):
            columns = [self.facts[value] for value in concat.inputs]
            if all(column.shape and column.shape[-1] == 1 for column in columns):
                return columns
        # Leave out the attained values, since it is unknown which column holds each.
        shared = Fact(interval=index.interval, distinct=Along(index.distinct.everywhere))
        return [index if count == 1 else shared] * count

    @cached_property
    def _mask_shape(self) -> Shape | None:
        """The shape of the mask, if this is an ND index that lists where a mask is true."""
        turned = producer_of(self.index, "Transpose") if self.index and self.form == "nd" else None
        if turned is None or list(attribute(turned, "perm", [1, 0])) != [1, 0]:
            return None
        listed = producer_of(operand(turned, 0), "NonZero")
        return None if listed is None else self.facts[listed.inputs[0]].shape or None

    def _cache_coordinate(self, starts: Fact) -> Coordinate:
        size, last = self.data_shape[self.axis], self.writes - 1
        if attribute(self.node, "mode") == "circular":
            return Coordinate(self.axis, size, Interval(0, size - 1), wraps=False)
        first = Interval(0, 0) if self.index is None else starts.interval
        firsts = (0,) if self.index is None else attained_values.of(starts)
        interval = first and Interval(first.low, first.high + last)
        return Coordinate(self.axis, size, interval, (*firsts, *(at + last for at in firsts)), wraps=False)
