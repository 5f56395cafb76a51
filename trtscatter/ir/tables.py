"""Sets and tables of operators, which the files in `trtscatter.operations` extend.

Those files import the layers that own the tables. So that neither has to be imported first, a set or a
table only works out its contents, and loads those files, when it is first read.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import ModuleType
from typing import Generic, TypeVar

_Entry = TypeVar("_Entry")
_loading: set[str] = set()


@functools.cache
def modules_of(package: str = "trtscatter.operations") -> tuple[ModuleType, ...]:
    """Import all modules of a package and its subpackages, and return them in the order of their names."""
    assert package not in _loading, "a table of operators was read at import time, before it was complete"
    _loading.add(package)
    try:
        found = pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.")
        return tuple(importlib.import_module(each.name) for each in found)
    finally:
        _loading.remove(package)


def instances_in(modules: Iterable[ModuleType], kind: type[_Entry]) -> list[_Entry]:
    """Return the objects of this class that the modules hold at their top level, each once."""
    found = (each for module in modules for each in vars(module).values() if isinstance(each, kind))
    return list({id(each): each for each in found}.values())


class Operators(Collection[str]):
    """A set of operators that is computed on first use. `|`, `&` and `-` give such sets again."""

    def __init__(self, compute: Callable[[], Iterable[str]]) -> None:
        self._compute = compute

    @functools.cached_property
    def _names(self) -> frozenset[str]:
        modules_of()
        return frozenset(self._compute())

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __or__(self, other: Iterable[str]) -> Operators:
        return Operators(lambda: self._names.union(other))

    def __and__(self, other: Iterable[str]) -> Operators:
        return Operators(lambda: self._names.intersection(other))

    __ror__, __rand__ = __or__, __and__

    def __sub__(self, other: Iterable[str]) -> Operators:
        return Operators(lambda: self._names.difference(other))


class ByOperator(Generic[_Entry]):
    """A table with an entry for each of some operators.

    A key is one operator or a set of them. An operator's own entry wins over a set's, and of two sets the
    later one wins.
    """

    def __init__(self, entries: Mapping[str | Operators, _Entry] | None = None) -> None:
        self._given = dict(entries or {})

    def add(self, entries: Mapping[str | Operators, _Entry]) -> None:
        assert self._given.keys().isdisjoint(entries), f"a second entry for one of {list(entries)}"
        self._given.update(entries)
        vars(self).pop("_entries", None)

    def of(self, *keys: str | Operators) -> Callable[[_Entry], _Entry]:
        """Return a decorator that makes a function the entry of these operators."""

        def register(entry: _Entry) -> _Entry:
            self.add(dict.fromkeys(keys, entry))
            return entry

        return register

    @functools.cached_property
    def _entries(self) -> dict[str, _Entry]:
        modules_of()
        sets = {name: e for key, e in self._given.items() if isinstance(key, Operators) for name in key}
        return sets | {key: entry for key, entry in self._given.items() if isinstance(key, str)}

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __getitem__(self, name: str) -> _Entry:
        return self._entries[name]

    def get(self, name: str) -> _Entry | None:
        return self._entries.get(name)
