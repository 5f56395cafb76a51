"""The ways to call one of PyTorch's operators, so that a substitute is written for only one of them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

# The other keywords that PyTorch takes for an argument: NumPy's, and the schema's.
_ALIASES = {"axis": "dim", "keepdims": "keepdim", "x": "input", "a": "input", "self": "input"}


def in_every_spelling(substitutes: Mapping[str, Callable[..., Any]]) -> dict[Any, Any]:
    """Map each named operator to its substitute, as a function, as a method and in `torch.ops.aten`.

    A substitute returns `NotImplemented` to leave a call to PyTorch.
    """
    table: dict[Any, Any] = {}
    for name, substitute in substitutes.items():
        packet = getattr(torch.ops.aten, name)
        overloads = [getattr(packet, overload) for overload in packet.overloads()]
        spellings = [getattr(home, name, None) for home in (torch, torch.Tensor, torch.nn.functional)]
        spellings += [packet, *(each for each in overloads if not each._schema.is_mutable)]
        table |= {each: partial(_call, each, substitute) for each in spellings if each is not None}
    return table


def _call(original: Any, substitute: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    keywords = {_ALIASES.get(name, name): value for name, value in kwargs.items()}
    out = keywords.pop("out", None)
    if (result := substitute(*args, **keywords)) is NotImplemented:
        return original(*args, **kwargs)
    if out is not None:
        for destination, source in zip(pytree.tree_leaves(out), pytree.tree_leaves(result), strict=True):
            destination.resize_(source.shape).copy_(source)
    return result
