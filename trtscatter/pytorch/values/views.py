"""Views that are traced as gathers, because their place depends on values.

In eager PyTorch a write to such a view reaches its base, and the reverse. Here each write is copied across,
and the exporter drops the copies that nothing reads.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import handle_torch_function, has_torch_function


def gathered_views(base: Any, axis: int, places: Sequence[Any]) -> list[Any]:
    """Return the parts of `base` at each of these disjoint indices. `Views` keeps them equal to it."""
    if has_torch_function((base,)):
        return list(handle_torch_function(gathered_views, (base,), base, axis, places))
    return [base.index_select(axis, each) for each in places]


class _Parts:
    def __init__(self, base: Any, axis: int, places: Sequence[Any]) -> None:
        self._base, self._axis, self._places = base, axis, places
        self.copies = [base.index_select(axis, each) for each in places]
        self._agreed = self._writes()

    def write_up(self) -> None:
        if (writes := self._writes())[1:] != self._agreed[1:]:
            for places, copy, now, then in zip(
                self._places, self.copies, writes[1:], self._agreed[1:], strict=True
            ):
                if now != then:
                    self._base.index_copy_(self._axis, places, copy)
            self._agreed = self._writes()

    def write_down(self) -> None:
        if self._writes()[0] != self._agreed[0]:
            for places, copy in zip(self._places, self.copies, strict=True):
                copy.copy_(self._base.index_select(self._axis, places))
            self._agreed = self._writes()

    def _writes(self) -> list[int]:
        """Return how often the base and each copy have been written, also through a view."""
        with torch._C.DisableTorchFunction():
            return [each._version for each in (self._base, *self.copies)]


class Views:
    def __init__(self) -> None:
        self._made: list[_Parts] = []

    def gather(self, base: Any, axis: int, places: Sequence[Any]) -> list[Any]:
        self._made.append(_Parts(base, axis, places))
        return list(self._made[-1].copies)

    def share_writes(self) -> None:
        """Copy the latest write up to the bases, of which one may be a part itself, and down again."""
        for parts in reversed(self._made):
            parts.write_up()
        for parts in self._made:
            parts.write_down()
