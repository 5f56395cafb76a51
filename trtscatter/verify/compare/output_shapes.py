"""Whether a fixed file declares the shapes of its outputs as the original does.

Callers allocate buffers by these declarations, and onnxruntime runs a model whose declarations are wrong.
"""

from collections.abc import Mapping

import onnx_ir as ir

from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import fed_inputs
from trtscatter.passes.padding.outputs import count_name
from trtscatter.profiles.signature import describe, static_size
from trtscatter.verify.judge import Judge

_Declared = int | ir.SymbolicDim


def changed_output_shapes(original: ir.Model, reference: Judge, fixed: ir.Model, shipped: Judge) -> list[str]:
    """Describe each output with another declared shape. The judges have the stale ones corrected.

    A size may become more exact where the analysis proves it, and a dynamic one may lose its name.
    """
    declarations = _Declarations(original, reference, fixed, shipped)
    return list(filter(None, map(declarations.change, fixed.graph.outputs)))


class _Declarations:
    def __init__(self, original: ir.Model, reference: Judge, fixed: ir.Model, shipped: Judge) -> None:
        self._reference, self._shipped = reference.analysis, shipped.analysis
        self._given, self._meant, self._corrected = (
            {value.name: value for value in model.graph.outputs}
            for model in (original, self._reference.model, self._shipped.model)
        )
        self._their_names, self._own_names = self._named_sizes(original), self._named_sizes(fixed)
        added = self._corrected.keys() - self._given.keys()
        self._padded = {
            name: axes for name, axes in shipped.padding.axes.items() if count_name(name) in added
        }

    def change(self, output: ir.Value) -> str | None:
        name, given = output.name or "", self._given.get(output.name)
        if not isinstance(output.type, ir.TensorType) or self._holds(output):
            return None
        instead = (
            "which is not what it computes"
            if given is None or name in self._padded
            else f"not {describe(given)}"
        )
        return f"its output {name!r} is declared as {describe(output)}, {instead}"

    def _holds(self, output: ir.Value) -> bool:
        name, shape = output.name, output.shape
        if name not in self._given:  # A count, which only the fixed model's own graph can vouch for.
            rank = self._shipped.facts[self._corrected[name]].rank
            return shape is None or (rank in (None, len(shape)) and shape == self._corrected[name].shape)
        earlier = [self._given[name].shape, self._meant[name].shape]
        if shape is None:
            return any(each is None for each in earlier)
        proved = self._reference.facts[self._meant[name]].shape
        known = [each for each in earlier if each is not None]
        if known and len(shape) not in [len(each) for each in (*known, proved) if each is not None]:
            return False
        for axis, size in enumerate(shape):
            true = proved[axis] if proved is not None and len(proved) == len(shape) else None
            before = [each[axis] for each in known if len(each) == len(shape)] or [ir.SymbolicDim(None)]
            if axis in self._padded.get(name or "", ()):
                corrected = self._corrected[name].shape
                if corrected is not None and corrected[axis] != size:
                    return False
            elif not any(self._may_become(old, size, true) for old in before):
                return False
        return True

    def _may_become(self, old: _Declared, new: _Declared, true: Dim | None) -> bool:
        """Return whether an axis declared as `old` may be declared as `new`. `true` is its inferred size."""
        was, claimed = _meaning(old, self._their_names), _meaning(new, self._own_names)
        if claimed is not None:
            return _are_equal(claimed, was) or _are_equal(claimed, true)
        if isinstance(old, int):
            return not _are_equal(old, true)
        # Another name denies that the axis is as long as the input's.
        return isinstance(new, int) or new.value in (None, old.value) or was not in self._own_names.values()

    def _named_sizes(self, model: ir.Model) -> dict[str, Dim]:
        """Map each name of an input axis of `model` to the size that the original has there."""
        theirs, named = fed_inputs(self._reference.model), {}
        for name, value in fed_inputs(model).items():
            sizes = self._reference.facts[theirs[name]].shape or ()
            for declared, size in zip(value.shape or (), sizes, strict=False):
                if isinstance(declared, ir.SymbolicDim) and declared.value is not None:
                    named[declared.value] = size
        return named


def _meaning(declared: _Declared, names: Mapping[str, Dim]) -> Dim | None:
    """Return the size that a declaration claims, or None if it is neither a number nor an input's axis."""
    return static_size(declared) if isinstance(declared, int) else names.get(declared.value or "")


def _are_equal(first: Dim, second: Dim | None) -> bool:
    return second is not None and dims.at_most(first, second) and dims.at_most(second, first)
