"""Finding what one call of `forward` leaves behind that a later call or the caller can see.

A changed tensor of the module is state, unless it is only a record of the last call or a cache that has
settled. Anything else that a later call depends on cannot be exported.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from numbers import Number
from typing import Any, NoReturn

import numpy as np
import torch
from torch.utils import _pytree as pytree

from trtscatter.pytorch.example import Example
from trtscatter.pytorch.failures import ExportStopped
from trtscatter.pytorch.state.slots import Slot, containers, contents
from trtscatter.pytorch.state.snapshot import is_writable_array
from trtscatter.pytorch.state.sources import RandomStates
from trtscatter.pytorch.state.watching import OperatorWatcher, storage_of, tensors_in
from trtscatter.rules.export.modules import CHANGED_STATE
from trtscatter.rules.rule import Problem

# The default (slot, value) for a name that the module does not hold.
_ABSENT: tuple[Any, Any] = (None, object())
AS_A_BUFFER = "keep it in a buffer that is a tensor from the start, or take it as an argument and return it"
_FILL_THE_CACHE = "; if it is a cache that is filled once, call the module before the export"


@dataclass(frozen=True)
class StateTensor:
    name: str
    # Each place in which the module keeps this very tensor.
    slots: list[Slot]
    # The axes whose size a call changes.
    growing: list[int]


@dataclass
class Survey:
    """A `Caller` for `run_eagerly` that records which module tensors and arguments `forward` changes."""

    state: list[StateTensor] = field(default_factory=list)
    # The names of the inputs that `forward` changes, with the position of the result that is the new value.
    arguments: dict[str, int | None] = field(default_factory=dict)

    def __call__(self, module: torch.nn.Module, call: Example) -> Any:
        spare, random_state = call.copy(torch.is_grad_enabled()), RandomStates()
        first = _WatchedCall(module, call)
        self.arguments, self.state = first.changed_arguments(), []
        changed = first.changed_names()
        candidates = [name for name in changed if first.may_be_state(name)]
        if changed and not any(map(first.is_surely_state, candidates)):
            random_state.restore()
            if (culprit := _carried_over(module, spare, first, changed)) is None:
                return first.result
            if not candidates:
                _refuse(
                    f"the next call depends on what forward leaves in {culprit!r}",
                    AS_A_BUFFER + _FILL_THE_CACHE,
                )
        self.state = first.state_tensors(candidates)
        return first.result


class _WatchedCall(OperatorWatcher):
    """One call, with the tensors that it read and wrote, and those whose values depend on its inputs."""

    def __init__(self, module: torch.nn.Module, call: Example) -> None:
        super().__init__()
        self._call, self._given = call, dict(pytree.tree_leaves_with_path((call.args, call.kwargs)))
        self.old = contents(module)
        self._elements = {name: x.tobytes() for name, (_, x) in self.old.items() if is_writable_array(x)}
        lengths = {name: len(x) for name, (_, _, x) in containers(module).items()}
        # Views of what the slots held, in case `.data` is assigned.
        self._held = {name: x.detach() for name, (_, x) in self.old.items() if torch.is_tensor(x)}
        self._unwritten: dict[Any, list[str]] = {}
        for name, tensor in self._held.items():
            self._unwritten.setdefault(storage_of(tensor), []).append(name)
        self.read: set[Any] = set()
        self._written: set[Any] = set()
        self.from_inputs = set(map(storage_of, tensors_in(call.leaves)))
        self._has_read_a_number = False
        with self:
            self._returned = module(*call.args, **call.kwargs)
        self.result = pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), self._returned)
        self.read.update(map(storage_of, tensors_in(self._returned)))
        self.new = contents(module)
        # The lists and other containers that the call made longer or shorter.
        self.resized = [n for n, (_, _, x) in containers(module).items() if len(x) != lengths.get(n, len(x))]

    def before(self, name: str, operands: dict[str, Any], written: list[Any]) -> None:
        for storage in map(storage_of, written):
            self._written.add(storage)
            for held in self._unwritten.pop(storage, ()):
                self._held[held] = self._held[held].clone()
        if name == "local_scalar_dense" and storage_of(operands["self"]) in self.from_inputs:
            self._has_read_a_number = True

    def after(self, operands: Any, result: Any) -> None:
        read = set(map(storage_of, tensors_in(operands)))
        self.read |= read
        if self._has_read_a_number or not read.isdisjoint(self.from_inputs):
            self.from_inputs.update(map(storage_of, tensors_in(result)))

    def changed_arguments(self) -> dict[str, int | None]:
        now = dict(pytree.tree_leaves_with_path((self._call.args, self._call.kwargs)))
        results, found = pytree.tree_leaves(self._returned), {}
        for name, (path, old) in zip(self._call.names, self._given.items(), strict=True):
            new = now.get(path)
            if (
                torch.is_tensor(old)
                and torch.is_tensor(new)
                and (new is not old or storage_of(old) in self._written)
            ):
                found[name] = next((at for at, result in enumerate(results) if result is new), None)
        return found

    def changed_names(self) -> list[str]:
        def is_changed(name: str) -> bool:
            old, new = (each.get(name, _ABSENT)[1] for each in (self.old, self.new))
            if isinstance(old, np.ndarray) or isinstance(new, np.ndarray):
                return old is not new or (name in self._elements and self._elements[name] != new.tobytes())
            if not torch.is_tensor(old) or not torch.is_tensor(new):
                return old is not new and (type(old) is not type(new) or old != new)
            is_moved = storage_of(new) != storage_of(self._held[name]) or new.shape != self._held[name].shape
            return new is not old or is_moved

        return [*filter(is_changed, {**self.old, **self.new}), *self.resized]

    def may_be_state(self, name: str) -> bool:
        """Return whether a changed tensor may be state: a buffer, or one whose old value was read or kept.

        A plain attribute that is replaced unread, such as the last attention weights, is only a record.
        """
        if name not in self._held or not torch.is_tensor(self.new.get(name, _ABSENT)[1]):
            return False
        slot, old = self.old[name]
        # One that is moved to another slot, as in a queue of the last frames, may be read by a later call.
        kept = {storage_of(x) for _, x in self.new.values() if torch.is_tensor(x)}
        return slot.is_buffer or not (self.read | kept).isdisjoint(
            [storage_of(old), storage_of(self._held[name])]
        )

    def is_surely_state(self, name: str) -> bool:
        """Return whether the new value depends on the inputs, or updates a buffer.

        An update may leave the elements as they were, as `clamp_(min=len(x))` does at most sizes.
        """
        (slot, new), old = self.new[name], self._held[name]
        if storage_of(new) in self.from_inputs:
            return True
        if not slot.is_buffer or new.shape != old.shape:
            return False
        if new.dtype != old.dtype:
            return not are_equal(new, old)
        is_update = storage_of(new) != storage_of(old) and not self.read.isdisjoint(
            map(storage_of, (old, self.old[name][1]))
        )
        return is_update or not are_equal(new, old, rtol=0, atol=0)

    def state_tensors(self, names: list[str]) -> list[StateTensor]:
        found: dict[int, StateTensor] = {}
        for name in names:
            tensor, old, new = self.old[name][1], self._held[name], self.new[name][1]
            if (new.dtype, new.dim()) != (old.dtype, old.dim()):
                _refuse(
                    f"forward gives {name!r} another type or rank",
                    "start it with the type and rank that it gets",
                )
            if id(new) in found:
                continue
            sharing = [
                n
                for n, (_, x) in self.old.items()
                if torch.is_tensor(x) and storage_of(x) == storage_of(tensor)
            ]
            views = [n for n in sharing if self.old[n][1] is not tensor]
            if views and storage_of(tensor) in self._written:
                _refuse(
                    f"forward writes to {name!r}, which shares its memory with {views[0]!r}",
                    "keep one of the two, and make the view in forward",
                )
            # Where one name is bound to a new tensor, the others keep the old one.
            same = [n for n in sharing if n not in views and self.new.get(n, _ABSENT)[1] is new]
            growing = [axis for axis in range(old.dim()) if new.shape[axis] != old.shape[axis]]
            found[id(new)] = StateTensor(name, [self.old[n][0] for n in same], growing)
        return list(found.values())


def _carried_over(
    module: torch.nn.Module, call: Example, first: _WatchedCall, changed: list[str]
) -> str | None:
    """Call the module again on the same inputs; return a changed name that affects that call, or None."""
    left = {name: x for name in changed if torch.is_tensor(x := first.new.get(name, _ABSENT)[1])}
    values = {name: x.detach().clone() for name, x in left.items() if first.may_be_state(name)}
    spare = call.copy(torch.is_grad_enabled())
    try:
        second = _WatchedCall(module, call)
    except Exception:  # The user's code may raise anything.
        return changed[0]
    remembered = first.from_inputs & second.read
    culprits = [name for name, x in left.items() if storage_of(x) in remembered]
    for name, x in values.items():
        # A parameter that each call normalizes again moves by rounding alone. Any other step adds up.
        is_weight = isinstance(left[name], torch.nn.Parameter) and x.is_floating_point()
        rounding = 4 * torch.finfo(x.dtype).eps if is_weight else 0
        culprits += [name] * (not are_equal(x, second.new.get(name, _ABSENT)[1], rtol=rounding, atol=0))
    for name in second.changed_names():
        if name in second.resized:
            holder, key, value = containers(module)[name]
            if isinstance(holder, tuple):  # Nothing can stand in for it there.
                return name
            put: Callable[[Any], None] = partial(holder.__setitem__, key)
        elif name in second.old and isinstance(second.new.get(name, _ABSENT)[1], Number | str | np.ndarray):
            slot, value = second.new[name]
            put = slot.put
        else:
            continue
        if _reads(module, spare, put, value):
            return name
    return next(iter(culprits), None) or (None if are_equal(first.result, second.result) else changed[0])


def _reads(module: torch.nn.Module, call: Example, put: Callable[[Any], None], value: Any) -> bool:
    """Whether `forward` does more with a number or a list than add to it, as in `if self.calls > 100`.

    `put` stores something in the place of that value.
    """
    put(Tally())
    try:
        again = call.copy(torch.is_grad_enabled())
        module(*again.args, **again.kwargs)
    except Exception:  # The user's code may raise anything.
        return True
    finally:
        put(value)
    return False


class Tally:
    """Stands in for a number, a text or a container. Any use but adding to it, or printing it, raises."""

    def __add__(self, other: Any) -> Any:
        return self if isinstance(other, Number | str | list | tuple) else NotImplemented

    __radd__ = __sub__ = __add__

    def append(self, *entry: Any) -> None:
        pass

    add = appendleft = extend = update = __setitem__ = append

    def __format__(self, spec: str) -> str:
        return ""

    def __bool__(self) -> NoReturn:
        raise TypeError

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError

    __hash__ = None  # type: ignore[assignment]


def are_equal(a: Any, b: Any, **tolerances: Any) -> bool:
    """Compare the numbers in two pytrees, by default up to rounding: a sum on a GPU is not deterministic."""
    numbers = [
        [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor | int | float)] for tree in (a, b)
    ]
    try:
        torch.testing.assert_close(*numbers, equal_nan=True, **tolerances)
    except (AssertionError, TypeError):
        return False
    return True


def _refuse(message: str, remedy: str) -> NoReturn:
    raise ExportStopped(CHANGED_STATE.finding(Problem("error", message, help=remedy)))
