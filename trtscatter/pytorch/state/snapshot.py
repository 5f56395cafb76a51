"""Restoring the user's module after a run or a trace. Weights are copied only if they are written."""

import operator
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from trtscatter.pytorch.state.slots import attribute_tables, containers


class Snapshot:
    def __init__(self, module: torch.nn.Module) -> None:
        owners = [attributes for _, attributes in attribute_tables(module)]
        # `containers` leaves out PyTorch's own, which hold the parameters, buffers, submodules and hooks.
        held = [value for owner in owners for value in owner.values() if isinstance(value, dict | set)]
        held += [container for _, _, container in containers(module).values()]
        self._containers: list[tuple[Any, Any]] = [(owner, dict(owner)) for owner in owners]
        self._containers += [(x, dict(x) if isinstance(x, dict) else list(x)) for x in held]
        leaves = pytree.tree_leaves([list(owner.values()) for owner in owners])
        self._arrays = [(x, x.copy()) for x in leaves if is_writable_array(x)]
        self._tensors = [(x, x.data) for x in leaves if _has_storage(x)]
        # A `backward()` inside `forward` accumulates into the gradients, so they are saved too.
        self._gradients = [(x, x.grad) for x, _ in self._tensors if x.is_leaf and x.requires_grad]
        self._unwritten = {x.untyped_storage().data_ptr() for _, x in self._tensors}
        self._unwritten |= {x.untyped_storage().data_ptr() for _, x in self._gradients if _has_storage(x)}
        self._saved: list[tuple[Any, Any]] = []

    def before_write(self, tensor: Any) -> None:
        if _has_storage(tensor) and (storage := tensor.untyped_storage()).data_ptr() in self._unwritten:
            self._unwritten.remove(storage.data_ptr())
            self._saved.append((storage, storage.clone()))

    def restore(self) -> None:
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
        for container, saved in self._containers:
            if _holds_the_same(container, saved):  # Some subclasses refuse every change.
                continue
            container.clear()
            (container.extend if isinstance(container, list | deque) else container.update)(saved)


@contextmanager
def borrowed(module: torch.nn.Module) -> Iterator[Snapshot]:
    """Put the module in eval mode; on exit restore it, and the CPU's random state, to what they were."""
    snapshot, random_state = Snapshot(module), torch.get_rng_state()
    try:
        for part in module.modules():
            part.training = False  # Not `eval()`, which some modules override to merge their weights.
        yield snapshot
    finally:
        snapshot.restore()
        torch.set_rng_state(random_state)


def _holds_the_same(container: Any, saved: Any) -> bool:
    now, then = ([*x, *x.values()] if isinstance(x, Mapping) else x for x in (container, saved))
    return len(now) == len(then) and all(map(operator.is_, now, then))


def is_writable_array(x: Any) -> bool:
    return type(x) is np.ndarray and x.flags.writeable


def _has_storage(x: Any) -> bool:
    is_plain = type(x) in (torch.Tensor, torch.nn.Parameter)
    return is_plain and x.layout == torch.strided and not x.is_meta and not x.is_nested
