"""Where `forward` can keep values outside its module: globals, class attributes, closures and defaults.

They are found before anything runs, by following the names that the code mentions, so that they can be put
back. Of installed libraries only those that define a part of the module are followed, and only their plain
values count, also in containers. Other containers are registries, which an import may fill for good.
"""

import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, MutableMapping
from functools import cache, cached_property, partial
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from trtscatter.pytorch.example import unused_name
from trtscatter.pytorch.origins import home, origin, package

LRU_CACHE = type(cache(len))
_PLAIN = (torch.Tensor, np.ndarray, Number, torch.SymInt, torch.SymFloat, Iterator, type(None))
_WRAPPED_IN = {
    MethodType: ("__func__",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    cached_property: ("func",),
    partial: ("func",),
    LRU_CACHE: ("__wrapped__",),
}


def holds_only_plain_values(x: Any, depth: int = 3) -> bool:
    if type(x) not in (dict, OrderedDict, defaultdict, Counter, list, deque, tuple):
        return isinstance(x, _PLAIN)
    parts = x.values() if isinstance(x, dict) else x
    return depth > 0 and all(holds_only_plain_values(part, depth - 1) for part in parts)


class _Names(MutableMapping[str, Any]):
    """Some of the variables of a Python module, a class or a function. A name need not be defined yet."""

    def __init__(self, owner: Any, names: Collection[str]) -> None:
        self._owner, self._names = owner, names
        self._values = vars(owner) if isinstance(owner, type) else owner

    def __getitem__(self, key: str) -> Any:
        if key not in self._names:
            raise KeyError(key)
        return self._values[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if isinstance(self._owner, type):
            type.__setattr__(self._owner, key, value)
        else:
            self._owner[key] = value

    def __delitem__(self, key: str) -> None:
        if isinstance(self._owner, type):
            type.__delattr__(self._owner, key)
        else:
            del self._owner[key]

    def __iter__(self) -> Iterator[str]:
        # An import binds a submodule in its package once only, so that must never be undone.
        defined = sorted(key for key in self._values if key in self._names)
        return (key for key in defined if not isinstance(self._values[key], ModuleType))

    def __len__(self) -> int:
        return sum(1 for _ in self)


class LibraryNames(_Names):
    """Variables of an installed library."""


class _Captured(MutableMapping[str, Any]):
    """The closure cells and default arguments of a function."""

    def __init__(self, function: FunctionType) -> None:
        code, self._function = function.__code__, function
        self._cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        self._optional = code.co_varnames[: code.co_argcount][::-1][: len(function.__defaults__ or ())][::-1]

    def _defaults(self) -> dict[str, Any]:
        return dict(zip(self._optional, self._function.__defaults__ or (), strict=False))

    def __getitem__(self, key: str) -> Any:
        if key not in self._cells:
            return {**self._defaults(), **(self._function.__kwdefaults__ or {})}[key]
        try:
            return self._cells[key].cell_contents
        except ValueError:
            raise KeyError(key) from None

    def __setitem__(self, key: str, value: Any) -> None:
        if key in self._cells:
            self._cells[key].cell_contents = value
        elif key in self._optional:
            self._function.__defaults__ = tuple({**self._defaults(), key: value}.values())
        else:
            self._function.__kwdefaults__ = {**(self._function.__kwdefaults__ or {}), key: value}

    def __delitem__(self, key: str) -> None:
        del self._cells[key].cell_contents

    def __iter__(self) -> Iterator[str]:
        names = [*self._cells, *self._optional, *(self._function.__kwdefaults__ or ())]
        return (name for name in names if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class VariableSearch:
    """Follows the code of the objects that it is shown, and lists the variables which that code mentions."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.functions: list[FunctionType] = []
        kinds = {kind for part in module.modules() for kind in type(part).__mro__}
        self._packages = {package(home(kind)) for kind in kinds}
        self._seen: dict[int, Any] = {}
        # Every name in the code so far. Any of them may be an attribute of any class or Python module.
        self._names = {"forward", "__call__"}
        self._with_attributes: list[Any] = []
        # What to look up next: a holder of variables, their names, and the globals of the holder's home.
        self._wanted: list[tuple[Any, set[str], Mapping[str, Any]]] = []
        self._looked_up: dict[int, set[str]] = {}
        # The holders that have no name of their own, with their function's.
        self._owners: dict[int, tuple[Any, str]] = {}
        self._paths: dict[int, str] = {}
        self._taken = {*vars(module), *module._modules, *module._buffers, *module._parameters}

    def follow(self, x: Any) -> None:
        for name in _WRAPPED_IN.get(type(x), ()) if type(type(x)) is type else ():
            self.follow(getattr(x, name))
        x = x if isinstance(x, FunctionType | ModuleType | type) else type(x)
        if id(x) in self._seen:
            return
        self._seen[id(x)] = x
        if isinstance(x, FunctionType):
            self._follow_function(x)
        elif isinstance(x, ModuleType):
            self._with_attributes += [vars(x)] * self._is_followed(vars(x))
        else:
            self._follow_class(x)

    def new_tables(self) -> list[tuple[str, MutableMapping[str, Any]]]:
        """Return a path and a table for the variables that no earlier call has returned."""
        found: list[tuple[str, MutableMapping[str, Any]]] = []
        followed = -1
        while followed < len(self._seen):
            followed, wanted, self._wanted = len(self._seen), self._wanted, []
            wanted += [(x, self._names, home(x) if isinstance(x, type) else x) for x in self._with_attributes]
            for owner, names, namespace in wanted:
                if names := self._look_up(owner, names, is_users := origin(namespace) == "user"):
                    found.append((self._path(owner), (_Names if is_users else LibraryNames)(owner, names)))
        return found

    def _look_up(self, owner: Any, names: set[str], is_users: bool) -> set[str]:
        """Follow the values of the names that are new for this holder; return those that may hold state."""
        done = self._looked_up.setdefault(id(owner), set())
        names, values = names - done, vars(owner) if isinstance(owner, type) else owner
        done |= names
        defined = {name: values[name] for name in sorted(names & values.keys())}
        for value in defined.values():
            self.follow(value)
        if is_users:
            names -= {name for name, value in defined.items() if self._is_foreign(value)}
        else:
            names = {name for name, value in defined.items() if holds_only_plain_values(value)}
        return {name for name in names if not name.startswith("__")}

    def _follow_function(self, function: FunctionType) -> None:
        self.follow(vars(function).get("__wrapped__"))
        if not self._is_followed(namespace := function.__globals__):
            return
        self.functions.append(function)
        names, captured = _names_in(function.__code__), _Captured(function)
        self._names |= names
        self._wanted.append((namespace, set(names), namespace))
        for owner in (captured, vars(function)):
            self._owners[id(owner)] = owner, function.__name__
            self._wanted.append((owner, set(owner), namespace))
        for name in sorted(names):  # What the function imports itself.
            self.follow(sys.modules.get(name))
            self.follow(sys.modules.get(f"{namespace.get('__package__')}.{name}"))

    def _follow_class(self, kind: type) -> None:
        for base in kind.__bases__:
            self.follow(base)
        if not self._is_followed(namespace := home(kind)):
            return
        self._with_attributes.append(kind)
        if origin(namespace) == "user" and not issubclass(kind, torch.nn.Module):
            # Python calls the special methods, with no mention of their names.
            self._wanted.append((kind, {name for name in vars(kind) if name.startswith("__")}, namespace))

    def _path(self, owner: Any) -> str:
        """Name the holder after its class, function or Python module, and unlike any attribute."""
        if id(owner) not in self._paths:
            if id(owner) in self._owners:
                name = self._owners[id(owner)][1]
            else:
                name = owner.__name__ if isinstance(owner, type) else str(owner.get("__name__"))
            self._paths[id(owner)] = unused_name(name.rpartition(".")[2].strip("_<>"), self._taken, "_")
        return self._paths[id(owner)]

    def _is_followed(self, namespace: Mapping[str, Any]) -> bool:
        found = origin(namespace)
        return found == "user" or (found == "library" and package(namespace) in self._packages)

    def _is_foreign(self, x: Any) -> bool:
        """Whether this is a Python module, or another library's object, such as a progress bar or a log."""
        if isinstance(x, (*_PLAIN, np.random.Generator, np.random.RandomState, torch.nn.Module)):
            return False
        namespace = home(type(x))
        return isinstance(x, ModuleType) or (
            origin(namespace) == "library" and not self._is_followed(namespace)
        )


def _names_in(code: CodeType) -> set[str]:
    """The global and attribute names that the code mentions, in its nested functions too."""
    return set(code.co_names).union(*(_names_in(x) for x in code.co_consts if isinstance(x, CodeType)))
