"""Restoring the user's module after a run or a trace. Weights are copied only if they are written."""

import copy
import operator
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from trtscatter.pytorch.state.slots import attribute_tables, containers, contents, is_container
from trtscatter.pytorch.state.sources import GENERATORS, RandomStates, is_builtin_iterator
from trtscatter.pytorch.state.variables import LibraryNames, holds_only_plain_values


class Snapshot:
    def __init__(self, module: torch.nn.Module) -> None:
        owners = [attributes for _, attributes in attribute_tables(module)]
        # `containers` leaves out PyTorch's own, which hold the parameters, buffers, submodules and hooks.
        held = [
            x for owner in owners for x in owner.values() if isinstance(x, dict | set) and is_container(x)
        ]
        held += [container for _, _, container in containers(module).values()]
        self._containers: list[tuple[Any, Any]] = [(owner, dict(owner)) for owner in owners]
        self._containers += [(x, dict(x) if isinstance(x, dict) else list(x)) for x in held]
        self._of_libraries = {
            id(x)
            for owner in owners
            if isinstance(owner, LibraryNames)
            for x in _containers_in(owner.values())
        }
        leaves = pytree.tree_leaves([list(owner.values()) for owner in owners])
        self.has_iterators = any(map(is_builtin_iterator, leaves))
        self._random_states = RandomStates([x for x in leaves if isinstance(x, GENERATORS)])
        self._arrays = [(x, x.copy()) for x in leaves if is_writable_array(x)]
        self._tensors = [(x, x.data) for x in leaves if has_storage(x)]
        # A `backward()` inside `forward` accumulates into the gradients, so they are saved too.
        self._gradients = [(x, x.grad) for x, _ in self._tensors if x.is_leaf and x.requires_grad]
        self._unwritten = {x.untyped_storage().data_ptr() for _, x in self._tensors}
        self._unwritten |= {x.untyped_storage().data_ptr() for _, x in self._gradients if has_storage(x)}
        self._saved: list[tuple[Any, Any]] = []

    def before_write(self, tensor: Any) -> None:
        if has_storage(tensor) and (storage := tensor.untyped_storage()).data_ptr() in self._unwritten:
            self._unwritten.remove(storage.data_ptr())
            self._saved.append((storage, storage.clone()))

    def restore(self) -> None:
        self._random_states.restore()
        for storage, saved in self._saved:
            if storage.nbytes() != saved.nbytes():
                storage.resize_(saved.nbytes())
            storage.copy_(saved)
        for tensor, data in self._tensors:
            if not tensor.is_set_to(data):
                tensor.data = data
        for array, elements in self._arrays:
            array[...] = elements
        for tensor, gradient in self._gradients:
            tensor.grad = gradient
        self.restore_variables()

    def restore_variables(self) -> None:
        """Put back what each variable and container referred to, but not the elements of tensors."""
        for container, saved in self._containers:
            if _holds_the_same(container, saved):  # Some subclasses refuse every change.
                continue
            if id(container) in self._of_libraries and not holds_only_plain_values(container):
                continue  # A registry, which was still empty.
            if isinstance(container, dict | list | deque | set):
                container.clear()
            else:  # A view of variables, some of which cannot be deleted.
                for key in container.keys() - saved.keys():
                    del container[key]
            (container.extend if isinstance(container, list | deque) else container.update)(saved)


@contextmanager
def borrowed(module: torch.nn.Module) -> Iterator[Snapshot]:
    """Put the module in eval mode; on exit restore it, its code's variables and the random states."""
    snapshot = Snapshot(module)
    try:
        if snapshot.has_iterators:
            _copy_iterators(module)
        for part in module.modules():
            part.training = False  # Not `eval()`, which some modules override to merge their weights.
        yield snapshot
    finally:
        snapshot.restore()


def _copy_iterators(module: torch.nn.Module) -> None:
    """Replace each iterator by a copy where Python can make one, since none can be wound back."""
    copies: dict[int, Any] = {}
    for slot, x in contents(module, (Iterator,)).values():
        with suppress(TypeError), warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            if is_builtin_iterator(x):
                slot.put(copies.setdefault(id(x), copy.copy(x)))


def _containers_in(values: Iterable[Any]) -> Iterator[Any]:
    for x in filter(is_container, values):
        yield x
        yield from _containers_in(x.values() if isinstance(x, dict) else x)


def _holds_the_same(container: Any, saved: Any) -> bool:
    now, then = ([*x, *x.values()] if isinstance(x, Mapping) else x for x in (container, saved))
    return len(now) == len(then) and all(map(operator.is_, now, then))


def is_writable_array(x: Any) -> bool:
    return type(x) is np.ndarray and x.flags.writeable


def has_storage(x: Any) -> bool:
    is_plain = type(x) in (torch.Tensor, torch.nn.Parameter)
    return is_plain and x.layout == torch.strided and not x.is_meta and not x.is_nested
