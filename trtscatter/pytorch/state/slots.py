"""Where a module keeps values: buffers, parameters, attributes, and those of its helper objects."""

import re
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass
from numbers import Number
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.utils import _pytree as pytree

from trtscatter.pytorch.failures import is_model_file

_BOOKKEEPING = frozenset(vars(torch.nn.Module()))
# How many objects that are no modules may lie between a module and a tensor, as a cache and its layers do.
_DEPTH = 3
_CONTAINERS = (dict, list, tuple, set, deque)
_VALUES = (torch.Tensor, np.ndarray, Number, np.bool_, torch.SymInt, torch.SymFloat, str, type(None))

# The attributes of one object, by name.
Table: TypeAlias = MutableMapping[str, Any]


@dataclass(frozen=True, eq=False)
class Slot:
    """A place that holds one value: an attribute, or one leaf of it if it is a list, tuple or dict."""

    table: Table
    key: str
    position: int
    is_buffer: bool

    def get(self) -> Any:
        leaves = pytree.tree_leaves(self.table.get(self.key))
        return leaves[self.position] if self.position < len(leaves) else None

    def put(self, value: Any) -> None:
        leaves, structure = pytree.tree_flatten(self.table[self.key])
        leaves[self.position] = value
        self.table[self.key] = pytree.tree_unflatten(leaves, structure)


class _SlotsTable(Table):
    """What `vars` would give for an object that has `__slots__`."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __getitem__(self, key: str) -> Any:
        try:
            return object.__getattribute__(self._owner, key)
        except AttributeError:
            raise KeyError(key) from None

    def __setitem__(self, key: str, value: Any) -> None:
        object.__setattr__(self._owner, key, value)

    def __delitem__(self, key: str) -> None:
        object.__delattr__(self._owner, key)

    def __iter__(self) -> Iterator[str]:
        members = [each for kind in type(self._owner).__mro__ for each in vars(kind).items()]
        slots = [key for key, member in members if isinstance(member, MemberDescriptorType) and key in self]
        return iter([*slots, *getattr(self._owner, "__dict__", ())])

    def __len__(self) -> int:
        return sum(1 for _ in self)


def attribute_tables(module: torch.nn.Module) -> list[tuple[str, Table]]:
    """Return the dotted path and the `vars` of each submodule, and of each helper object that they hold."""
    found: dict[int, tuple[str, Table]] = {
        id(part): (path, vars(part)) for path, part in module.named_modules()
    }
    latest = list(found.values())
    for _ in range(_DEPTH):
        held = [(name, x) for path, table in latest for name, _, _, x in _leaves(path, table)]
        new = {
            id(x): (name, table)
            for name, x in reversed(held)
            if id(x) not in found and (table := _helper_table(x)) is not None
        }
        found |= new
        latest = list(new.values())
    return list(found.values())


def contents(module: torch.nn.Module) -> dict[str, tuple[Slot, Any]]:
    """Each tensor and plain value that the module holds, by its dotted name."""
    found = {}
    for path, attributes in attribute_tables(module):
        buffers = attributes.get("_buffers", {})
        for table in (buffers, attributes.get("_parameters", {}), attributes):
            for name, key, position, value in _leaves(path, table):
                if isinstance(value, _VALUES):
                    found[name] = Slot(table, key, position, table is buffers), value
    return found


def containers(module: torch.nn.Module) -> dict[str, tuple[Any, Any, Any]]:
    """Each list, dict or other container in the module, as (holder, key, container), by its dotted name."""
    found, entered = {}, set()
    holders: list[tuple[str, Any]] = list(attribute_tables(module))
    for path, holder in holders:
        for key, x in holder.items() if isinstance(holder, MutableMapping) else enumerate(holder):
            if isinstance(x, _CONTAINERS) and key not in _BOOKKEEPING:
                found[name := f"{path}.{key}".lstrip(".")] = holder, key, x
                if id(x) not in entered and not isinstance(x, set):
                    entered.add(id(x))
                    holders.append((name, x))
    return found


def _leaves(path: str, table: Table) -> Iterator[tuple[str, str, int, Any]]:
    for key in [key for key in table if key not in _BOOKKEEPING]:
        for position, (inner, value) in enumerate(pytree.tree_leaves_with_path(table[key])):
            parts = [path, str(key), *re.findall(r"\w+", pytree.keystr(inner))]
            yield ".".join(filter(None, parts)), key, position, value


def _helper_table(x: Any) -> Table | None:
    """Return the attributes of a namespace, or of a plain object of a class of the user's or a library's."""
    if isinstance(x, SimpleNamespace | Namespace):
        return vars(x)
    home = type(x).__module__
    if isinstance(x, (torch.nn.Module, type, *_VALUES)) or home.partition(".")[0] in sys.stdlib_module_names:
        return None
    if not is_model_file(getattr(sys.modules.get(home), "__file__", None) or home):
        return None
    if any(vars(kind).get("__slots__") for kind in type(x).__mro__):
        return _SlotsTable(x)
    return vars(x) if type(getattr(x, "__dict__", None)) is dict else None
