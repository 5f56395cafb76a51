"""What a caller must know about a model beyond its tensors. An engine carries it too."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from trtscatter import bad_indices, metadata
from trtscatter.analysis.fact import INDEX_TYPES
from trtscatter.errors import UsageError
from trtscatter.ir import carried_state, marks
from trtscatter.ir.carried_state import Carried
from trtscatter.ir.checks import Assumption
from trtscatter.ir.nodes import fed_inputs
from trtscatter.passes.checks import failures
from trtscatter.passes.padding.outputs import declared_axes
from trtscatter.profiles.signature import static_size

_KEY = "trtscatter.manifest"
_VERSION = 1


class InputSpec(NamedTuple):
    dtype: np.dtype
    # For each axis its size, the name of a dynamic size, or None. None if even the rank is open.
    shape: tuple[int | str | None, ...] | None


class NamedCheck(NamedTuple):
    """One of a model's checks, as an error tells it."""

    message: str
    source: str
    # Whether its failure is a bad index.
    is_index: bool

    @staticmethod
    def of(assumption: Assumption, model: ir.Model) -> "NamedCheck":
        # The stated range of an integer input is checked in place of the indices that follow from it.
        stated = None if assumption.operator else fed_inputs(model).get(assumption.subject)
        is_range = assumption.kind == "value" and stated is not None and stated.dtype in INDEX_TYPES
        return NamedCheck(assumption.message, assumption.source, assumption.kind == "index" or is_range)


@dataclass(frozen=True, kw_only=True)
class Manifest:
    inputs: Mapping[str, InputSpec]
    # The element types, in the model's own terms: an engine may use narrower ones.
    outputs: Mapping[str, np.dtype]
    # The padded axes of each output that has a count.
    padded: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    carried: tuple[Carried, ...] = ()
    # The outputs that show a failed check.
    marked: tuple[str, ...] = ()
    checks: tuple[NamedCheck, ...] = ()
    # The stored legend of --report-bad-indices.
    counted_sites: str | None = None

    @staticmethod
    def of(model: ir.Model) -> "Manifest":
        """Read it from a model. Raises `UsageError` if an input or output is no tensor."""
        inputs, outputs = fed_inputs(model), {value.name or "": value for value in model.graph.outputs}
        assumptions = [each for group in failures.tagged(model).values() for each in group]
        pairs = carried_state.recorded(model)
        return Manifest(
            inputs={name: InputSpec(_dtype(value), _shape(value)) for name, value in inputs.items()},
            outputs={name: _dtype(value) for name, value in outputs.items()},
            padded=declared_axes(model.graph),
            # Another tool may have cut the graph and kept its metadata.
            carried=tuple(each for each in pairs if each.input in inputs and each.output in outputs),
            marked=tuple(name for name, value in outputs.items() if marks.unmarked(value) is not value),
            checks=tuple(dict.fromkeys(NamedCheck.of(each, model) for each in assumptions)),
            counted_sites=model.metadata_props.get(bad_indices.METADATA_KEY),
        )

    def without_texts(self) -> "Manifest":
        """Return a manifest that gives the same results and the same kinds of error, but names no check."""
        messages = {True: "each index is in range", False: "the values are as the model assumes"}
        kinds = sorted({check.is_index for check in self.checks})
        checks = tuple(NamedCheck(messages[kind], "", kind) for kind in kinds)
        return replace(self, checks=checks, counted_sites=None)

    def encoded(self) -> str:
        return metadata.dumps(
            _VERSION,
            inputs=[[name, _type_name(spec.dtype), spec.shape] for name, spec in self.inputs.items()],
            outputs=[[name, _type_name(dtype)] for name, dtype in self.outputs.items()],
            padded=self.padded,
            state=carried_state.encoded(self.carried),
            marked=self.marked,
            checks=self.checks,
            counted_sites=self.counted_sites,
        )

    @staticmethod
    def decoded(text: str) -> "Manifest":
        def decode(stored: Any) -> Manifest:
            return Manifest(
                inputs={
                    name: InputSpec(ir.DataType[dtype].numpy(), None if shape is None else tuple(shape))
                    for name, dtype, shape in stored["inputs"]
                },
                outputs={name: ir.DataType[dtype].numpy() for name, dtype in stored["outputs"]},
                padded={name: tuple(axes) for name, axes in stored["padded"].items()},
                carried=tuple(carried_state.decoded(stored["state"])),
                marked=tuple(stored["marked"]),
                checks=tuple(NamedCheck(*check) for check in stored["checks"]),
                counted_sites=stored["counted_sites"],
            )

        return metadata.loads(_KEY, text, _VERSION, decode)


def is_callable(model: ir.Model) -> bool:
    """Return whether all inputs and outputs are tensors of a declared type, as a manifest requires."""
    return all(map(_is_typed_tensor, [*fed_inputs(model).values(), *model.graph.outputs]))


def _is_typed_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.dtype != ir.DataType.UNDEFINED


def _dtype(value: ir.Value) -> np.dtype:
    if value.dtype is None or not _is_typed_tensor(value):
        raise UsageError(f"{value.name!r} is not a tensor of a declared type, and load passes only those")
    return value.dtype.numpy()


def _type_name(dtype: np.dtype) -> str:
    return ir.DataType.from_numpy(dtype).name


def _shape(value: ir.Value) -> tuple[int | str | None, ...] | None:
    if value.shape is None:
        return None
    return tuple(static_size(size) if isinstance(size, int) else size.value or None for size in value.shape)
