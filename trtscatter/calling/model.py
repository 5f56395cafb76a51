"""The object that `trtscatter.load` returns."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from trtscatter import bad_indices
from trtscatter.calling.arguments import CallSignature
from trtscatter.calling.manifest import Manifest
from trtscatter.errors import CheckError, UsageError
from trtscatter.ir.carried_state import initial_values
from trtscatter.passes.padding.outputs import count_name
from trtscatter.profiles.profile import SizeRange
from trtscatter.runtime.arrays import Array, Device, copied, is_tensor, moved, to_numpy


class Backend(Protocol):
    manifest: Manifest
    runtime: str

    @property
    def limits(self) -> Mapping[str, Sequence[SizeRange]]: ...

    def run(self, inputs: Mapping[str, Array], device: Device) -> dict[str, Array]:
        """Return every output, in memory of its own, or raise `CheckError`. `device` is the caller's."""


class LoadedModel:
    """A fixed model or an engine, called like the module that it came from.

    Calls from several threads take turns. A call that raises leaves the state as it was.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend, self._manifest, self._lock = backend, backend.manifest, threading.Lock()
        self._signature = CallSignature(backend.manifest.inputs, backend.limits)
        self._initial = initial_values(backend.manifest.carried)
        self._state: dict[str, Array] = dict(self._initial)
        hidden = {
            bad_indices.OUTPUT,
            *map(count_name, self._manifest.padded),
            *(each.output for each in self._manifest.carried if each.input in self._initial),
        }
        # The names of the module's own inputs, in their order, and the keys of a call's result.
        self.input_names = tuple(name for name in self._manifest.inputs if name not in self._initial)
        self.output_names = tuple(name for name in self._manifest.outputs if name not in hidden)
        # What runs the model, with its version.
        self.runtime = backend.runtime

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Run the model on inputs given by position or by name, and return its outputs by name.

        They are torch tensors, on the inputs' device, if any input is one, and otherwise NumPy arrays.
        Raises `BadIndexError` for an index out of range, `CheckError` for another failed check, and
        `UsageError` for a wrong name, type or shape.
        """
        given = self._signature.named(args, kwargs)
        device = _device_of(given)
        with self._lock:
            inputs = {**self._state, **given}
            self._signature.require_fitting(inputs, [name for name in self._state if name not in given])
            results = self._backend.run(inputs, device)
            for name, axes in self._manifest.padded.items():
                results[name] = _cut(name, results[name], axes, results[count_name(name)])
            self._carry(results, given)
        return {name: moved(results[name], device) for name in self.output_names}

    @property
    def state(self) -> dict[str, Any]:
        """A copy of the state that the next call starts from, as NumPy arrays by input name."""
        with self._lock:
            return {name: to_numpy(array).copy() for name, array in self._state.items()}

    def reset(self) -> None:
        """Start again from the state that the module had when it was exported."""
        with self._lock:
            self._state = dict(self._initial)

    def __repr__(self) -> str:
        outputs = ", ".join(map(repr, self.output_names))
        return f"A model in {self.runtime} that gives {outputs} and takes:\n{self._signature.describe()}"

    def _carry(self, results: Mapping[str, Array], given: Mapping[str, Array]) -> None:
        state = {}
        for each in self._manifest.carried:
            new = results[each.output]
            # The caller may change an output that it is given.
            state[each.input] = copied(new) if each.output in self.output_names else new
            if each.input not in self._initial and each.input in given:
                _overwrite(given[each.input], new)
        self._state = state


def _device_of(given: Mapping[str, Array]) -> Device:
    """Return the device for the outputs. Tensors on the CPU may come with others, as sizes often do."""
    devices = {array.device for array in given.values() if is_tensor(array)}
    others = [device for device in devices if device.type != "cpu"]
    if len(others) > 1:
        raise UsageError(f"the inputs are on several devices: {', '.join(sorted(map(str, others)))}")
    return next(iter(others or devices), None)


def _cut(name: str, padded: Array, axes: Sequence[int], count: Array) -> Array:
    lengths = dict(zip(axes, to_numpy(count).ravel().tolist(), strict=True))
    if not all(0 <= length <= padded.shape[axis] for axis, length in lengths.items()):
        raise CheckError(
            f"output {name!r} is {list(padded.shape)}, and its count is {list(lengths.values())}"
        )
    part = padded[tuple(slice(lengths.get(axis)) for axis in range(padded.ndim))]
    return copied(part) if max(axes) else part


def _overwrite(argument: Array, new: Array) -> None:
    """Change an argument in place, as `forward` does. A read-only one is left as it is."""
    if tuple(argument.shape) != tuple(new.shape):
        return
    if is_tensor(argument):
        if all(stride or size < 2 for stride, size in zip(argument.stride(), argument.shape, strict=True)):
            argument.data.copy_(moved(new, argument.device))
    elif argument.flags.writeable:
        argument[...] = to_numpy(new)
