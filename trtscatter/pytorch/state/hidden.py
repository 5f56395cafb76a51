"""Refusing a module whose calls differ for a reason that no variable shows.

Everything that the survey can see is put back between the calls here. What still differs comes from an
iterator, a random generator, a clock or a compiled object, and a trace would freeze it.
"""

import pickle
import random
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from numbers import Real
from typing import Any, NoReturn
from unittest import mock

import numpy as np
import torch
from torch.utils import _pytree as pytree

from trtscatter.findings import Finding
from trtscatter.pytorch.eager import run_eagerly
from trtscatter.pytorch.example import Example
from trtscatter.pytorch.failures import ExportStopped, finding_here
from trtscatter.pytorch.state.slots import contents
from trtscatter.pytorch.state.snapshot import Snapshot, has_storage
from trtscatter.pytorch.state.sources import GENERATORS, is_builtin_iterator, random_state
from trtscatter.pytorch.state.survey import AS_A_BUFFER, Tally, are_equal
from trtscatter.pytorch.state.watching import OperatorWatcher, storage_of, tensors_in
from trtscatter.rules.export.modules import CHANGED_STATE, FORWARD_FAILED
from trtscatter.rules.rule import Problem

_SHARED_GENERATORS = {"Python's `random`": random, "`numpy.random`": np.random}
_UNIFORM_DRAWS = {random: ("random", "uniform"), np.random: ("random", "rand", "random_sample", "uniform")}
# How many values a stand-in gives in one call, so that a loop over it ends.
_MOST_VALUES = 100
# How often a module that seeds a generator from the system is called. A coin's toss then goes unseen once in
# 65,536 exports.
_UNSEEDED_CALLS = 16
_DRAW_OUTSIDE = (
    "draw them outside forward and pass them in, or only in training mode; if they fill a table once, call "
    "the module before the export"
)


def refuse_hidden_state(module: torch.nn.Module, example: Example) -> None:
    """Raise `ExportStopped` unless two calls with the same inputs and the same visible state do the same."""
    _refuse_iterators(module, example)
    first = _Call(module, example)
    second = _second_call(module, example, first)
    for name in second.drawn:
        _refuse_random_numbers(module, example, second, name)
    if not are_equal(first.result, second.result):
        _refuse_difference(first, second)
    # A first call may take other steps, to fill a cache.
    for _ in range(_UNSEEDED_CALLS if second.is_unseeded else first.steps != second.steps):
        if not (later := _second_call(module, example, second)).repeats(second):
            _refuse_difference(second, later)


class _Call(OperatorWatcher):
    """One call from the module's present state, with each operator and all that entered it from Python."""

    def __init__(self, module: torch.nn.Module, example: Example, before: Callable[[], Any] = tuple) -> None:
        super().__init__()
        self._before = before
        self.result = run_eagerly(module, example, [], self._run)

    def repeats(self, other: "_Call") -> bool:
        return self.steps == other.steps and are_equal(self.result, other.result)

    def _run(self, module: torch.nn.Module, call: Example) -> Any:
        self.steps: list[Any] = []
        self._known: set[Any] = set()
        self._before()
        generators = {repr(name): x for name, (_, x) in contents(module, GENERATORS).items()}
        generators = {
            name: x
            for name, x in {**_SHARED_GENERATORS, **generators}.items()
            if not isinstance(x, torch.Generator | random.SystemRandom)
        }
        states = {name: pickle.dumps(random_state(x)) for name, x in generators.items()}
        # NumPy too takes the system's entropy through this function.
        entropy = mock.patch.object(random, "_urandom", wraps=vars(random)["_urandom"])
        with _deterministic(), entropy as asked, self:
            result = module(*call.args, **call.kwargs)
        self.is_unseeded = asked.called
        ends = {name: pickle.dumps(random_state(x)) for name, x in generators.items()}
        # The state in which the call left each generator that it used.
        self.drawn = {name: end for name, end in ends.items() if end != states[name]}
        self.left = Snapshot(module)
        return result

    def before(self, name: str, operands: dict[str, Any], written: list[Any]) -> None:
        leaves = pytree.tree_leaves(operands)
        outside = [x for x in leaves if has_storage(x) and storage_of(x) not in self._known]
        self._known.update(map(storage_of, outside))
        sums = [_checksum(x) for x in outside if not isinstance(x, torch.nn.Parameter)]
        self.steps.append((name, [repr(x) for x in leaves if isinstance(x, int | float)], sums))

    def after(self, operands: Any, result: Any) -> None:
        self._known.update(storage_of(x) for x in tensors_in(result) if has_storage(x))


def _checksum(x: Any) -> int:
    with torch._C._DisableTorchDispatch():
        if x.is_quantized or x._is_zerotensor():
            return 0
        elements = x.detach().resolve_conj().resolve_neg().cpu().reshape(-1)
        return zlib.crc32(elements.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy())


@contextmanager
def _deterministic() -> Iterator[None]:
    """Keep a sum on a GPU, or memory that is never written, from passing for state."""
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    try:
        torch.use_deterministic_algorithms(True, warn_only=True)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*[Dd]eterministic")
            yield
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=only_warned)


def _second_call(module: torch.nn.Module, example: Example, first: _Call) -> _Call:
    with suppress(ExportStopped):
        return _Call(module, example)
    try:
        # A step that works only once, such as registering an operator, needs the flag that it has set.
        first.left.restore_variables()
        return _Call(module, example)
    except ExportStopped as stopped:
        message = "a second call with the same inputs fails, so forward has state that cannot be exported"
        problem = Problem("error", message, (stopped.finding.message,), help=AS_A_BUFFER)
        raise ExportStopped(replace(CHANGED_STATE.finding(problem), source=stopped.finding.source)) from None


def _refuse_difference(one: _Call, other: _Call) -> NoReturn:
    steps = (a[0] for a, b in zip(one.steps, other.steps, strict=False) if a != b)
    details = [f"the calls first differ at the operator {name}" for name in steps][:1]
    details.append("look for a clock, unseeded random numbers, or state in a compiled object or a cache")
    message = "two calls with the same inputs differ, so forward has state that cannot be exported"
    raise ExportStopped(CHANGED_STATE.finding(Problem("error", message, tuple(details), help=AS_A_BUFFER)))


class _WatchedIterator(Iterator[Any]):
    """Stands in for an iterator, which thus keeps its position. Any real use of what it gives raises."""

    def __init__(self, name: str, uses: list[Finding]) -> None:
        self._name, self._uses = name, uses

    def __next__(self, *sent: Any) -> Any:
        message = f"forward takes a value from the iterator {self._name!r}, which gives the next call another"
        self._uses.append(replace(finding_here(CHANGED_STATE, "error", message), help=AS_A_BUFFER))
        if len(self._uses) > _MOST_VALUES:
            raise ExportStopped(self._uses[0])
        return Tally()

    send = __next__


def _refuse_iterators(module: torch.nn.Module, example: Example) -> None:
    """Refuse the module if it does more with an iterator's values than to log them."""
    if not any(is_builtin_iterator(x) for _, x in contents(module, (Iterator,)).values()):
        return
    uses: list[Finding] = []

    def call_with_stand_ins(module: torch.nn.Module, call: Example) -> Any:
        for name, (slot, x) in contents(module, (Iterator,)).items():
            if is_builtin_iterator(x):
                slot.put(_WatchedIterator(name, uses))
        return module(*call.args, **call.kwargs)

    try:
        result = run_eagerly(module, example, [], call_with_stand_ins)
    except ExportStopped:
        result = Tally()
    if uses and any(isinstance(x, Tally) for x in pytree.tree_leaves(result)):
        raise ExportStopped(uses[0])


class _Draw(Tally):
    """Stands in for a uniform random number. It can be compared only where every draw gives one answer."""

    def __init__(self, low: Any = 0, high: Any = 1) -> None:
        self._low, self._high = low, high

    def __lt__(self, limit: Any) -> bool:
        if not isinstance(limit, Real) or self._low < limit < self._high:
            raise TypeError
        return bool(limit >= self._high)

    def __gt__(self, limit: Any) -> bool:
        return not self < limit

    __le__, __ge__ = __lt__, __gt__


def _refuse_random_numbers(module: torch.nn.Module, example: Example, usual: _Call, name: str) -> None:
    """Refuse the module unless it seeds the generator itself, or ignores the draws as LayerDrop does."""
    source = None
    generator = _SHARED_GENERATORS.get(name)

    def move_on() -> None:
        held = {repr(key): x for key, (_, x) in contents(module, GENERATORS).items()}
        (generator or held[name]).random()

    with suppress(ExportStopped):
        moved = _Call(module, example, move_on)
        if moved.drawn.get(name) == usual.drawn[name] and moved.repeats(usual):
            return
    if generator is not None:
        try:
            with ExitStack() as undo:
                for function in _UNIFORM_DRAWS[generator]:
                    undo.enter_context(
                        mock.patch.object(
                            generator, function, _Draw if function == "uniform" else lambda: _Draw()
                        )
                    )
                ignoring = _Call(module, example)
            if name not in ignoring.drawn and ignoring.repeats(usual):
                return
        except ExportStopped as stopped:
            source = stopped.finding.source if stopped.finding.code == FORWARD_FAILED.code else None
    message = f"forward uses random numbers from {name}, which the file would hold as constants"
    problem = Problem("error", message, help=_DRAW_OUTSIDE)
    raise ExportStopped(replace(CHANGED_STATE.finding(problem), source=source))
