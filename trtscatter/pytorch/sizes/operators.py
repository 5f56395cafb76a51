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
                "__floordiv__": _floor_division(kind.__floordiv__, is_reflected=False),
                "__rfloordiv__": _floor_division(kind.__rfloordiv__, is_reflected=True),
                "__mod__": _remainder(kind.__mod__, is_reflected=False),
                "__rmod__": _remainder(kind.__rmod__, is_reflected=True),
            }
            undo.enter_context(mock.patch.multiple(kind, create=True, **methods))
        undo.enter_context(mock.patch.object(math, "sqrt", _square_root))
        yield


def _square_root(x: Any, plain: Callable[[Any], float] = math.sqrt) -> Any:
    """Keep the root of a size symbolic; `math.sqrt` would specialise the size to the example's."""
    return torch._sym_sqrt(torch.sym_float(x)) if isinstance(x, torch.SymInt | torch.SymFloat) else plain(x)


def _floor_division(symbolic: Callable[[Any, Any], Any], is_reflected: bool) -> Callable[[Any, Any], Any]:
    """Wrap a symbolic `//` so that it gives Python's result for a float divisor such as 0.1 or `n * 0.1`.

    PyTorch floors the rounded quotient, so `1 // 0.1` is 10 where Python has 9. Python's own division
    specialises the size, and the guard that this leaves is reported like any other.
    """

    def divided(own: Any, other: Any) -> Any:
        a, b = (other, own) if is_reflected else (own, other)
        return float(a) // float(b) if _is_inexact(a, b) else symbolic(own, other)

    return divided


def _remainder(symbolic: Callable[[Any, Any], Any], is_reflected: bool) -> Callable[[Any, Any], Any]:
    """Wrap a symbolic `%` so that it takes floats, for which the exporter writes an invalid Mod."""

    def rest(own: Any, other: Any) -> Any:
        a, b = (other, own) if is_reflected else (own, other)
        if torch.is_tensor(other) or not any(isinstance(x, float | torch.SymFloat) for x in (a, b)):
            return symbolic(own, other)
        return float(a) % float(b) if _is_inexact(a, b) else a - a // b * b

    return rest


def _is_inexact(dividend: Any, divisor: Any) -> bool:
    """Return whether the floor of the two numbers' rounded quotient can differ from Python's `//`."""
    if isinstance(divisor, float):
        return not is_short_binary_fraction(divisor)
    return isinstance(divisor, torch.SymFloat) and not torch.is_tensor(dividend)
