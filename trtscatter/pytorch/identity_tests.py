"""Plain bools for code that asks `flag is True`, which a symbolic bool never is."""

import dis
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from types import CodeType, FrameType, FunctionType
from typing import Any
from unittest import mock

import torch

from trtscatter.pytorch.origins import origin

_COMPARISONS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")


class IdentityTests:
    """The user's code may hand a bool to any of the user's functions. A library is taken to test its own."""

    def __init__(self, functions: Iterable[FunctionType]) -> None:
        self._in_users = any(origin(f.__globals__) == "user" and _has_test(f.__code__) for f in functions)

    def may_reach(self, frame: FrameType) -> bool:
        """Return whether such a test may get a bool that this frame makes."""
        found = origin(frame.f_globals)
        return found != "runtime" and ((found == "user" and self._in_users) or _has_test(frame.f_code))

    @contextmanager
    def deciding_comparisons(self) -> Iterator[None]:
        """Decide such a comparison of symbolic numbers at once, as `if` would."""
        with ExitStack() as undo:
            for kind, name in itertools.product((torch.SymInt, torch.SymFloat), _COMPARISONS):
                undo.enter_context(mock.patch.object(kind, name, self._deciding(getattr(kind, name))))
            yield

    def _deciding(self, compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def compared(number: Any, other: Any) -> Any:
            result = compare(number, other)
            is_decided = type(result) is torch.SymBool and self.may_reach(sys._getframe(1))
            return bool(result) if is_decided else result

        return compared


@lru_cache(maxsize=1024)
def _has_test(code: CodeType) -> bool:
    if any(isinstance(x, CodeType) and _has_test(x) for x in code.co_consts):
        return True
    if not any(isinstance(x, bool) for x in code.co_consts):
        return False
    steps = list(dis.get_instructions(code))
    return any(
        each.opname == "LOAD_CONST" and isinstance(each.argval, bool)
        for at, step in enumerate(steps)
        if step.opname == "IS_OP"
        for each in steps[max(at - 2, 0) : at]
    )
