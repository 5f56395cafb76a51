"""Where a module keeps values: buffers, parameters, attributes, helper objects and its code's variables."""

import re
import sys
import threading
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass
from functools import partial
from numbers import Number
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.utils import _pytree as pytree

from trtscatter.pytorch.failures import is_model_file
from trtscatter.pytorch.state.variables import VariableSearch

_BOOKKEEPING = frozenset(vars(torch.nn.Module()))
# How many objects that are no modules may lie between a module and a tensor, as a cache and its layers do.
_DEPTH = 3
_CONTAINERS = (dict, list, set, deque)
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
        """Store the value, unless the place is gone. A list or dict is changed in place: it may be shared."""
        leaves = pytree.tree_leaves_with_path(self.table[self.key]) if self.key in self.table else []
        if self.position < len(leaves):
            self.table[self.key] = _with_leaf(self.table[self.key], leaves[self.position][0], value)


def _with_leaf(tree: Any, path: Any, value: Any) -> Any:
    if not path:
        return value
    step, child = path[0], _with_leaf(path[0].get(tree), path[1:], value)
    if type(tree) in (dict, OrderedDict, defaultdict, list, deque):
        tree[step.key if isinstance(tree, dict) else step.idx] = child
        return tree
    children, structure = pytree.tree_flatten_with_path(tree, is_leaf=lambda x: x is not tree)
    return pytree.tree_unflatten([child if own == (step,) else x for own, x in children], structure)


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


def attribute_tables(
    module: torch.nn.Module, search: VariableSearch | None = None
) -> list[tuple[str, Table]]:
    """Return the dotted path and the variables of each submodule and helper object, and of their code."""
    search = search or VariableSearch(module)
    found: list[tuple[str, Table]] = []
    entered: set[int] = set()

    def enter(path: str, x: Any) -> list[tuple[str, Table]]:
        search.follow(x)
        x = x.__self__ if isinstance(x, MethodType) else x
        if id(x) in entered:
            return []
        if not isinstance(x, torch.nn.Module):
            if (table := _helper_table(x)) is None:
                return []
            entered.add(id(x))
            search.follow(x)
            return [(path, table)]
        parts = [(name, part) for name, part in x.named_modules(prefix=path) if id(part) not in entered]
        for _, part in parts:
            entered.add(id(part))
            for each in (part, *part._forward_pre_hooks.values(), *part._forward_hooks.values()):
                search.follow(each)
        return [(name, vars(part)) for name, part in parts if not isinstance(part, torch.jit.ScriptModule)]

    latest = enter("", module)
    while latest:
        for _ in range(_DEPTH):
            found += latest
            held = [(name, x) for path, table in latest for name, _, _, x in _leaves(path, table)]
            latest = [each for name, x in held if not isinstance(x, _VALUES) for each in enter(name, x)]
        found += latest
        latest = search.new_tables()
    return found


def reachable_functions(module: torch.nn.Module) -> list[FunctionType]:
    """The functions that `forward` may call, as far as the names in its code tell."""
    attribute_tables(module, search := VariableSearch(module))
    return search.functions


def contents(module: torch.nn.Module, kinds: tuple[type, ...] = _VALUES) -> dict[str, tuple[Slot, Any]]:
    """Each tensor and plain value that the module holds, or each value of `kinds`, by its dotted name."""
    found = {}
    for path, attributes in attribute_tables(module):
        buffers = attributes.get("_buffers", {})
        for table in (buffers, attributes.get("_parameters", {}), attributes):
            for name, key, position, value in _leaves(path, table):
                if isinstance(value, kinds):
                    found[name] = Slot(table, key, position, table is buffers), value
    return found


def is_container(x: Any) -> bool:
    """Whether its elements can be read and put back. A lazy dict, which makes them as it is read, cannot."""
    if isinstance(x, tuple):  # One that stands for a value, as e3nn's `Irrep` does, may refuse `len`.
        return type(x).__len__ is tuple.__len__
    return isinstance(x, _CONTAINERS) and (not isinstance(x, dict) or type(x).__getitem__ is dict.__getitem__)


def containers(module: torch.nn.Module) -> dict[str, tuple[Any, Any, Any]]:
    """Each list, dict or other container in the module, as (holder, key, container), by its dotted name."""
    found, entered = {}, set()
    holders: list[tuple[str, Any]] = list(attribute_tables(module))
    for path, holder in holders:
        for key, x in holder.items() if isinstance(holder, MutableMapping) else enumerate(holder):
            if is_container(x) and key not in _BOOKKEEPING:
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
    if isinstance(x, SimpleNamespace | Namespace | threading.local):
        return vars(x)
    if isinstance(x, partial):
        return x.keywords
    if isinstance(x, Counter):
        return x
    home = type(x).__module__
    if isinstance(x, (ModuleType, type)) or home.partition(".")[0] in sys.stdlib_module_names:
        return None
    if not is_model_file(getattr(sys.modules.get(home), "__file__", None) or home):
        return None
    if any(vars(kind).get("__slots__") for kind in type(x).__mro__):
        return _SlotsTable(x)
    return vars(x) if type(getattr(x, "__dict__", None)) is dict else None
