"""The rows of all rounds together, and the round that each belongs to."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import fx

from trtscatter.pytorch.experts.reading import (
    TRANSPOSES,
    Column,
    GraphReader,
    behind_reshapes,
    operands,
    require,
    shape_of,
)
from trtscatter.pytorch.experts.sparsity import most_selected
from trtscatter.pytorch.experts.stacking import stacked
from trtscatter.pytorch.experts.writing import GraphWriter
from trtscatter.pytorch.values.paths import operator_name

aten = torch.ops.aten


@dataclass(frozen=True)
class MaskCoordinate:
    """The positions along one axis of the elements that a mask selects."""

    mask: fx.Node
    axis: int


def coordinates_in(read: GraphReader, index: fx.Node) -> list[MaskCoordinate] | None:
    """Return what an index stands for, if it is a mask or one column of a `nonzero`."""
    if index.meta["val"].dtype == torch.bool:
        return [MaskCoordinate(index, axis) for axis in range(len(shape_of(index)))]
    source, axis = behind_reshapes(index), None
    if (pick := read.pick(source)) is not None:
        source, axis = pick.source, pick.position
        if operator_name(source) in TRANSPOSES:
            source = source.all_input_nodes[0]
    if source.target is not aten.nonzero.default or (axis is None and shape_of(source)[1] != 1):
        return None
    return [MaskCoordinate(source.all_input_nodes[0], axis or 0)]


@dataclass
class Routing:
    """Each round selects rows by its mask. A position has as many slots as rounds can select it at once.

    The merged rows are those slots, so their number depends on no value.
    """

    w: GraphWriter
    masks: Column
    # The round of each row. `rounds` stands for none.
    groups: fx.Node
    # The number of slots, then the masks' shape.
    grid: tuple[Any, ...]

    @property
    def rounds(self) -> int:
        return len(self.masks)

    @property
    def length(self) -> Any:
        return shape_of(self.groups)[0]

    @cached_property
    def is_routed(self) -> fx.Node:
        return self.w.call(aten.lt.Scalar, self.groups, self.rounds)

    @cached_property
    def nearest_groups(self) -> fx.Node:
        """The groups as an index: a row that belongs to no round gets the last."""
        return self.w.call(aten.clamp.default, self.groups, 0, self.rounds - 1)

    @staticmethod
    def of(w: GraphWriter, masks: Column) -> "Routing":
        rounds, slots = len(masks), int(most_selected(w.read, masks))
        require(0 < slots < rounds)
        flags = stacked(w, masks)
        if flags.meta["val"].dtype != torch.bool:
            flags = w.call(aten.ne.Scalar, flags, 0)
        # Ranks count down to 1, so the largest are the selecting rounds in order, and 0 is none. They are
        # floats, since an older TensorRT ranks no integers.
        ranks = w.call(aten.sub.Tensor, w.integers([rounds]), w.arange(rounds))
        ranks = w.with_rank(w.cast(ranks, torch.float32), len(shape_of(flags)))
        ranks = w.call(aten.mul.Tensor, w.cast(flags, torch.float32), ranks)
        if slots == 1:
            best = w.call(aten.amax.default, ranks, [0], True)
        else:
            best = w.result(w.call(aten.topk.default, ranks, slots, 0), 0)
        # The clamp only shows the range to the analysis.
        flat = w.call(aten.clamp.default, w.cast(w.reshape(best, [-1]), torch.int64), 0, rounds)
        groups = w.call(aten.sub.Tensor, w.integers([rounds]), flat)
        return Routing(w, masks, groups, shape_of(best))

    def axes_in(self, column: Column) -> list[int] | None:
        """Return the axes of the masks whose coordinates this index has in each round."""
        found = [coordinates_in(self.w.read, index) or [] for index in column]
        if not all(found):
            return None
        for own, mask in zip(found, self.masks, strict=True):
            require(self.w.read.is_shared([own[0].mask, mask]))
        axes = [[each.axis for each in own] for own in found]
        require(all(each == axes[0] for each in axes))
        return axes[0]

    def indices(self, column: Column) -> list[fx.Node] | None:
        """Return the merged coordinates, if this index is the rounds' selection itself."""
        axes = self.axes_in(column)
        return None if axes is None else [self._coordinate(axis) for axis in axes]

    def start(self, nodes: Column) -> fx.Node | None:
        """Return the merged tensor, if these nodes are the coordinates that the rounds select."""
        if nodes[0].target is aten.nonzero.default and len(self.grid) > 2:
            require(all(map(self.w.read.is_shared, zip(operands(nodes), self.masks, strict=True))))
            columns = [self.w.with_rank(self._coordinate(axis), 2) for axis in range(len(self.grid) - 1)]
            return self.w.call(aten.cat.default, columns, 1)
        is_integer = getattr(nodes[0].meta["val"], "dtype", None) == torch.int64
        return found[0] if is_integer and (found := self.indices(nodes)) else None

    def _coordinate(self, axis: int) -> fx.Node:
        w = self.w
        line = w.with_rank(w.arange(self.grid[axis + 1]), len(self.grid) - 1 - axis)
        return w.reshape(w.expand(line, self.grid), [self.length])
