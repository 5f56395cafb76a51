"""Inputs that describe shapes, as the grid of an image's patches does.

Once Python depends on every element of such an input, it is checked as a whole and traced as a constant. All
other code then gets plain numbers from it too, and not sizes that depend on values.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import sympy
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from trtscatter.pytorch.values.emptiness import READS
from trtscatter.pytorch.values.paths import Decision, Retrace, TracedPath, operator_name, storage_of
from trtscatter.pytorch.values.replay import Dependence


class NeededElements:
    """The elements of each input that Python has needed so far."""

    def __init__(self, path: TracedPath, dependence: Dependence) -> None:
        self._path, self._dependence = path, dependence
        self._places = defaultdict[int, set[int]](set)

    def add_symbols(self, symbols: Iterable[Any], cause: Decision) -> None:
        for symbol in symbols:
            if (maker := self._dependence.maker(symbol)) is not None and operator_name(maker) in READS:
                self.add(maker.all_input_nodes[0], cause)

    def add(self, node: fx.Node, cause: Decision) -> None:
        """Add a tensor, if it is a view of an input. Raises `Retrace` when that input is complete."""
        inputs = {storage_of(each): at for at, each in enumerate(self._path.input_nodes)}
        at, part = inputs.get(storage_of(node) or 0), node.meta["val"]
        if at is None or at in self._path.plan.pinned or self._dependence.is_written(node):
            return
        whole = self._path.input_nodes[at].meta["val"].numel()
        if any(
            type(each) is not int for each in (whole, part.numel(), part.storage_offset(), *part.stride())
        ):
            return
        places = [part.storage_offset()]
        for size, stride in zip(part.shape, part.stride(), strict=True):
            places = [place + step * stride for place in places for step in range(size)]
        self._places[at] |= set(places)
        if len(self._places[at]) == whole:
            self._path.plan.pinned[at] = cause
            raise Retrace


def factors_of_sizes(environment: Any) -> Iterator[Any]:
    """Yield each symbol in an asserted product such as `h * w == 64`, which `x.view(h, w)` leaves."""
    for assertions in environment.deferred_runtime_asserts.values():
        for condition in (each.expr for each in assertions if isinstance(each.expr, sympy.Eq)):
            for product in condition.atoms(sympy.Mul):
                if sum(bool(free_unbacked_symbols(factor)) for factor in product.args) > 1:
                    yield from free_unbacked_symbols(product)
