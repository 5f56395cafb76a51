"""Matching a call's arguments with a model's inputs, and refusing those that it was not made for."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from trtscatter.calling.manifest import InputSpec
from trtscatter.errors import UsageError
from trtscatter.names import printable
from trtscatter.profiles.profile import SizeRange
from trtscatter.runtime.arrays import Array, dtype_name, is_tensor


@dataclass(frozen=True)
class CallSignature:
    inputs: Mapping[str, InputSpec]
    # By input, the sizes that each axis may have. An input of unknown rank may be absent.
    limits: Mapping[str, Sequence[SizeRange]]

    def named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Array]:
        """Return the arguments as arrays or tensors by input name. A single dict stands for keywords."""
        if len(args) == 1 and isinstance(args[0], Mapping):
            kwargs, args = {**args[0], **kwargs}, []
        if len(args) > len(self.inputs):
            self._refuse(f"{len(args)} inputs were given, and the model has {len(self.inputs)}")
        given = dict(zip(self.inputs, args, strict=False))
        for name in kwargs:
            if name in given:
                self._refuse(f"input {name!r} is given twice, by position and by name")
            if name not in self.inputs:
                close = difflib.get_close_matches(str(name), self.inputs, 1)
                self._refuse(
                    f"there is no input {name!r}" + (f", but one named {close[0]!r}" if close else "")
                )
        return {name: self._typed(name, value) for name, value in {**given, **kwargs}.items()}

    def require_fitting(self, arrays: Mapping[str, Array], carried: Sequence[str]) -> None:
        """Raise `UsageError` unless every input is there, with a shape of the profile.

        `carried` names the inputs that came from the last call, and not from the caller.
        """
        if missing := [repr(name) for name in self.inputs if name not in arrays]:
            self._refuse(f"no value was given for input {', '.join(missing)}")
        first_seen: dict[str, tuple[str, int]] = {}
        for name, spec in self.inputs.items():
            shape, limits = list(arrays[name].shape), self.limits.get(name)
            what = f"the state {name!r}, which reset() starts anew," if name in carried else f"input {name!r}"
            if limits is not None and (
                len(shape) != len(limits) or shape != list(map(SizeRange.nearest, limits, shape))
            ):
                self._refuse(f"{what} has the shape {shape}, which is outside the profile")
            for key, size in zip(spec.shape or (), shape, strict=False):
                if isinstance(key, str) and (seen := first_seen.setdefault(key, (name, size)))[1] != size:
                    self._refuse(f"{what} has the shape {shape}, but {key} is {seen[1]} in input {seen[0]!r}")

    def describe(self) -> str:
        """Return one line for each input, with its type and its range of shapes."""
        return "\n".join(f"  {printable(f'{name}: {self._described(name)}')}" for name in self.inputs)

    def _described(self, name: str) -> str:
        (dtype, shape), limits = self.inputs[name], self.limits.get(name, ())
        sizes = "of any shape" if shape is None else _listed(["?" if s is None else s for s in shape])
        if all(axis.min == axis.max or (not axis.min and not axis.is_limited) for axis in limits):
            fixed = limits and all(axis.min == axis.max for axis in limits)
            return f"{dtype.name} {_listed([axis.min for axis in limits]) if fixed else sizes}"
        most = [axis.max if axis.is_limited else "any" for axis in limits]
        return f"{dtype.name} {sizes}, from {_listed([axis.min for axis in limits])} to {_listed(most)}"

    def _typed(self, name: str, value: Any) -> Array:
        """Return the value as an array of the input's type. Only Python's own numbers are converted."""
        dtype = self.inputs[name].dtype
        if is_tensor(value):
            if str(value.layout) != "torch.strided" or value.is_meta:
                self._refuse(f"input {name!r} is not a dense tensor with data")
        elif isinstance(value, np.ndarray | np.generic):
            value = np.asarray(value, value.dtype.newbyteorder("=") if value.dtype.kind in "fiu" else None)
        else:
            return self._from_python(name, value, dtype)
        if dtype_name(value) != dtype.name:
            self._refuse(f"input {name!r} is {dtype_name(value)}, not {dtype.name}")
        return value

    def _from_python(self, name: str, value: Any, dtype: np.dtype) -> np.ndarray:
        kinds = {"b": "b", "i": "iu", "u": "iu"}.get(dtype.kind, "iuf")
        try:
            found = np.array(value) if isinstance(value, int | float | list | tuple) else np.array(None)
        except (ValueError, TypeError, RuntimeError):
            found = np.array(None)
        if found.size and found.dtype.kind not in kinds:
            self._refuse(f"input {name!r} must be an array of {dtype.name}, not this {type(value).__name__}")
        if dtype.kind in "iu" and (found.astype(dtype) != found).any():
            self._refuse(f"input {name!r} holds a number that does not fit in {dtype.name}")
        return found.astype(dtype)

    def _refuse(self, fault: str) -> NoReturn:
        raise UsageError(f"{printable(fault)}. The model takes:\n{self.describe() or '  nothing'}")


def _listed(sizes: Sequence[int | str]) -> str:
    return f"[{', '.join(map(str, sizes))}]"
