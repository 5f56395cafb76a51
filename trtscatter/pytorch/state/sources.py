"""Objects that give another value each time, and keep their position to themselves."""

import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

GENERATORS = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)


def is_builtin_iterator(x: Any) -> bool:
    """An iterator of a Python class is a helper object instead, whose attributes show its position."""
    return type(x).__module__ in ("builtins", "itertools", "_collections") and isinstance(x, Iterator)


class RandomStates:
    """The states of the global random generators of Python, NumPy and PyTorch, and of some others."""

    def __init__(self, others: Iterable[Any] = ()) -> None:
        on_gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
        generators = [random, np.random, torch.default_generator, *on_gpus, *others]
        self._states = [(x, random_state(x)) for x in generators if not isinstance(x, random.SystemRandom)]

    def restore(self) -> None:
        for generator, state in self._states:
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = state
            else:
                (generator.setstate if hasattr(generator, "setstate") else generator.set_state)(state)


def random_state(generator: Any) -> Any:
    """Return the state of one of `GENERATORS`, or of the module `random` or `numpy.random`."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, torch.Generator):
        return generator.get_state()
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state(legacy=False)
