"""Random numbers that `forward` draws after `torch.manual_seed`, and that are therefore constants."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch.utils import _pytree as pytree

from trtscatter.pytorch.values.following import Follower

_DRAWS = (torch.rand, torch.randn, torch.randint, torch.randperm)


class SeededDraws:
    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        # How many nodes the graph had when the seed was set.
        self._seeded_at: int | None = None

    def table(self) -> dict[Any, Callable[..., Any]]:
        return {function: partial(self._draw, function) for function in _DRAWS}

    @contextmanager
    def installed(self) -> Iterator[None]:
        set_seed = torch.manual_seed

        def noted(seed: Any) -> Any:
            if self._follower.is_in_forward and self._follower.path is not None:
                self._seeded_at = len(self._follower.path.graph.nodes)
            return set_seed(seed)

        with mock.patch.object(torch, "manual_seed", noted):
            yield

    def _draw(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        traced = (torch.SymInt, torch.Tensor, torch.Generator)
        if not self._is_known() or any(isinstance(x, traced) for x in pytree.tree_leaves((args, kwargs))):
            return function(*args, **kwargs)
        return torch.ops.aten.lift_fresh_copy(self._follower.untraced(partial(function, *args, **kwargs)))

    def _is_known(self) -> bool:
        """Return whether the generator is where eager PyTorch has it. A traced draw does not advance it."""
        if self._seeded_at is None or self._follower.path is None:
            return False
        later = list(self._follower.path.graph.nodes)[self._seeded_at :]
        return not any(torch.Tag.nondeterministic_seeded in getattr(n.target, "tags", ()) for n in later)
