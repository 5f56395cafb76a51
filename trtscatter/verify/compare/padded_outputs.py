"""Compare outputs that are padded to their capacity with the original's unpadded ones."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from trtscatter.analysis.analysis import Analysis
from trtscatter.options import Settings
from trtscatter.passes.padded_interface import padded_axes
from trtscatter.passes.padding.outputs import count_name, declared_axes
from trtscatter.runtime.cpu import Arrays
from trtscatter.verify.compare.comparison import Difference, Sensitivity, Tolerance, Verdict, compare


@dataclass(frozen=True)
class OutputPadding:
    """Describes which outputs may be padded. A result counts as padded only if its count comes with it."""

    # By output, the axes whose length depends on the data.
    axes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # By output, the padded axes of an original that is padded already, as a file from `export` is.
    declared: Mapping[str, tuple[int, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, original: Analysis, settings: Settings) -> "OutputPadding":
        """Derive the padding from what `pad_outputs` would do to the original.

        So neither a fixed file nor an engine has to declare its padding.
        """
        return cls(padded_axes(original, settings), declared_axes(original.model.graph))

    @property
    def count_names(self) -> set[str]:
        return set(map(count_name, self.axes))

    def trimmed(self, results: Arrays) -> Arrays:
        """Return the results with each padded output cut to its count, as the original gives them."""
        parts = {name: self._real_part(name, results) for name in self._padded(results)}
        return {**results, **{name: results[name][part] for name, part in parts.items() if part}}

    def compare(
        self, actual: Arrays, expected: Arrays, tolerance: Tolerance, sensitivity: Sensitivity | None = None
    ) -> Verdict:
        """Compare after trimming `actual`. A wrong count shows as a wrong shape; padding must be zeros."""
        verdict = compare(self.trimmed(actual), self._filled_up(expected, actual), tolerance, sensitivity)
        faults = {fault.output: fault for fault in self._faults(actual) if fault.output in expected}
        others = [each for each in verdict.differences if each.output not in faults]
        return Verdict([*faults.values(), *others], verdict.unjudged)

    def _filled_up(self, expected: Arrays, actual: Arrays) -> Arrays:
        """Pad outputs saved from PyTorch, and add their counts, to match an already padded original."""
        filled = dict(expected)
        for name, axes in self.declared.items():
            count = count_name(name)
            if count in expected or name not in expected or not {name, count} <= actual.keys():
                continue
            short, room = expected[name], actual[name].shape
            if short.ndim != len(room) or max(axes) >= len(room) or actual[count].size != len(axes):
                continue
            gaps = [max(size - short.shape[axis], 0) * (axis in axes) for axis, size in enumerate(room)]
            if any(gaps):
                filled[name] = np.pad(short, [(0, gap) for gap in gaps])
                filled[count] = np.array([short.shape[at] for at in axes], np.int32).reshape(
                    actual[count].shape
                )
        return filled

    def _padded(self, results: Arrays) -> list[str]:
        return [name for name in self.axes if name in results and count_name(name) in results]

    def _real_part(self, name: str, results: Arrays) -> tuple[slice, ...] | None:
        """Return the slices that select an output's unpadded part, or None if its count is invalid for it."""
        shape, count, axes = results[name].shape, results[count_name(name)], self.axes[name]
        if count.dtype != np.int32 or count.size != len(axes) or len(shape) <= max(axes):
            return None
        lengths = dict(zip(axes, count.ravel().tolist(), strict=True))
        if not all(0 <= length <= shape[axis] for axis, length in lengths.items()):
            return None
        return tuple(slice(lengths.get(axis)) for axis in range(len(shape)))

    def _faults(self, results: Arrays) -> Iterator[Difference]:
        for name in self._padded(results):
            array, count = results[name], results[count_name(name)]
            if (part := self._real_part(name, results)) is None:
                told = f"{count_name(name)!r} is {np.array2string(count, threshold=8)} of type {count.dtype}"
                yield Difference(name, f"has shape {list(array.shape)}, and {told}")
            elif stray := np.count_nonzero(array != 0) - np.count_nonzero(array[part] != 0):
                yield Difference(name, f"is not zero in {stray} elements past its count of {count}")
