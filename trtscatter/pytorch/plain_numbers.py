"""Symbolic sizes that look to the model's code like the plain numbers that it gets in eager PyTorch.

A test of a size's type, text or hash leaves no guard, so the trace would silently take another path. Here
the type is the plain one, and a text or a hash that may matter is refused.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import FrameType
from typing import Any
from unittest import mock

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from trtscatter.pytorch.failures import ExportStopped, finding_here
from trtscatter.pytorch.identity_tests import IdentityTests
from trtscatter.pytorch.origins import origin
from trtscatter.pytorch.size_texts import SizeUse
from trtscatter.pytorch.state.slots import contents, reachable_functions
from trtscatter.pytorch.state.variables import LRU_CACHE
from trtscatter.pytorch.symbolic_builtins import PLAIN_TYPES, report_plain_types
from trtscatter.rules.export.modules import NARROW_TRACE

# These ask for an object's class on behalf of their caller.
_GO_BETWEENS = ("abc", "functools")
_USE_THE_NUMBER = (
    "test the number itself, as in `n == 16`, or make that axis static; if it is a cache, empty it first"
)


@contextmanager
def sizes_as_plain_numbers(module: torch.nn.Module) -> Iterator[IdentityTests]:
    with ExitStack() as undo:
        for kind in PLAIN_TYPES:
            methods: dict[str, Any] = {
                "__getattribute__": _attribute,
                "__repr__": _text(kind.__repr__),
                "__str__": _text(kind.__repr__),
                "__format__": _text(kind.__repr__),
            }
            undo.enter_context(mock.patch.multiple(kind, **methods))
        undo.enter_context(mock.patch.object(torch.SymInt, "__hash__", _hash(torch.SymInt.__hash__)))
        report_plain_types(functions := reachable_functions(module), undo)
        undo.enter_context((identity_tests := IdentityTests(functions)).deciding_comparisons())
        for slot, cached in contents(module, (LRU_CACHE,)).values():
            undo.callback(slot.put, cached)
            slot.put(_bypassed_by_symbols(cached))
        yield identity_tests


def _is_model(frame: FrameType) -> bool:
    return origin(frame.f_globals) != "runtime" and torch.compiler.is_exporting()


def _attribute(number: Any, name: str) -> Any:
    """`isinstance` asks for `__class__` where the real type does not match."""
    if name == "__class__":
        frame = sys._getframe(1)
        while frame.f_globals.get("__name__") in _GO_BETWEENS and frame.f_back is not None:
            frame = frame.f_back
        if _is_model(frame):
            return PLAIN_TYPES.get(type(number), type(number))
    return object.__getattribute__(number, name)


def _text(symbolic: Callable[..., str]) -> Callable[..., str]:
    def text(number: Any, spec: str = "") -> str:
        if not _is_model(frame := sys._getframe(1)):
            return symbolic(number)
        if number.node.expr.free_symbols and SizeUse(frame, number.node.hint).is_harmless_text():
            return symbolic(number)
        return format(_plain(number, "as text"), spec)

    return text


def _hash(symbolic: Callable[[Any], int]) -> Callable[[Any], int]:
    """PyTorch raises TypeError, which the user's code may swallow. Libraries such as einops rely on it."""

    def hashed(size: Any) -> int:
        if origin((frame := sys._getframe(1)).f_globals) != "user" or not torch.compiler.is_exporting():
            return symbolic(size)
        if size.node.expr.free_symbols and SizeUse(frame, size.node.hint).is_harmless_hash():
            return hash(size.node.expr)
        return hash(_plain(size, "as a key of a dict or a set"))

    return hashed


def _plain(number: Any, use: str) -> Any:
    """Return a constant, or what the trace settles: a test, or a number from a tensor. Refuse a size."""
    is_settled = isinstance(number, torch.SymBool) or free_unbacked_symbols(number)
    if number.node.expr.free_symbols and not is_settled:
        message = f"forward uses a dynamic size {use}, so the export would hold for one size only"
        raise ExportStopped(replace(finding_here(NARROW_TRACE, "error", message), help=_USE_THE_NUMBER))
    return PLAIN_TYPES[type(number)](number)


def _bypassed_by_symbols(cached: Any) -> Any:
    """Wrap an `lru_cache`, which can hold no symbol, so that it computes a call with one anew."""

    @functools.wraps(cached, (*functools.WRAPPER_ASSIGNMENTS, "cache_info", "cache_clear"))
    def call(*args: Any, **kwargs: Any) -> Any:
        return (cached.__wrapped__ if _has_symbol((*args, *kwargs.values())) else cached)(*args, **kwargs)

    return call


def _has_symbol(key: Any) -> bool:
    return any(map(_has_symbol, key)) if isinstance(key, tuple) else type(key) in PLAIN_TYPES
