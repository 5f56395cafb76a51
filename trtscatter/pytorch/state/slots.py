"""Where a module keeps values: buffers, parameters, attributes, and those of its helper objects."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from trtscatter.pytorch.failures import is_model_file

_BOOKKEEPING = frozenset(vars(torch.nn.Module()))
# How many objects that are no modules may lie between a module and a tensor, as a cache and its layers do.
_DEPTH = 3


@dataclass(frozen=True, eq=False)
class Slot:
    """A place that holds one value: an attribute, or one leaf of it if it is a list, tuple or dict."""

    table: dict[str, Any]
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


def attribute_tables(module: torch.nn.Module) -> list[tuple[str, dict[str, Any]]]:
    """Return the dotted path and the `vars` of each submodule, and of each helper object that they hold."""
    found = {id(part): (path, vars(part)) for path, part in module.named_modules()}
    latest = list(found.values())
    for _ in range(_DEPTH):
        held = [
            (name, x) for path, table in latest for name, _, _, x in _leaves(path, table) if _is_helper(x)
        ]
        new = {id(x): (name, vars(x)) for name, x in reversed(held) if id(x) not in found}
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
                if isinstance(value, torch.Tensor | int | float | str | None):
                    found[name] = Slot(table, key, position, table is buffers), value
    return found


def _leaves(path: str, table: dict[str, Any]) -> Iterator[tuple[str, str, int, Any]]:
    for key in [key for key in table if key not in _BOOKKEEPING]:
        for position, (inner, value) in enumerate(pytree.tree_leaves_with_path(table[key])):
            parts = [path, str(key), *re.findall(r"\w+", pytree.keystr(inner))]
            yield ".".join(filter(None, parts)), key, position, value


def _is_helper(x: Any) -> bool:
    """Return whether `x` is a plain object, such as a cache, of a class of the user's or a library's."""
    if isinstance(x, torch.nn.Module | torch.Tensor | type) or type(getattr(x, "__dict__", None)) is not dict:
        return False
    home = type(x).__module__
    is_pythons = home.partition(".")[0] in sys.stdlib_module_names
    return not is_pythons and is_model_file(getattr(sys.modules.get(home), "__file__", None) or home)
