"""What PyTorch's symbolic numbers lack or get wrong of Python's arithmetic, replaced during a trace."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch

from trtscatter.pytorch.sizes.ratios import is_short_binary_fraction


@contextmanager
def python_operators() -> Iterator[None]:
    with ExitStack() as undo:
        for kind in (torch.SymInt, torch.SymFloat):
            methods: dict[str, Any] = {
                "__divmod__": lambda a, b: (a // b, a % b),
                "__rdivmod__": lambda b, a: (a // b, a % b),
                "__floordiv__": _floor_division(kind.__floordiv__),
            }
            undo.enter_context(mock.patch.multiple(kind, create=True, **methods))
        undo.enter_context(mock.patch.object(math, "sqrt", _square_root))
        yield


def _square_root(x: Any, plain: Callable[[Any], float] = math.sqrt) -> Any:
    """Keep the root of a size symbolic; `math.sqrt` would specialise the size to the example's."""
    return torch._sym_sqrt(torch.sym_float(x)) if isinstance(x, torch.SymInt | torch.SymFloat) else plain(x)


def _floor_division(symbolic: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Wrap a symbolic `//` so that it gives Python's result for a float divisor such as 0.1.

    PyTorch floors the rounded quotient, so `1 // 0.1` is 10 where Python has 9. Python's own division
    specialises the size, and the guard that this leaves is reported like any other.
    """

    def divided(a: Any, b: Any) -> Any:
        return float(a) // b if isinstance(b, float) and not is_short_binary_fraction(b) else symbolic(a, b)

    return divided
