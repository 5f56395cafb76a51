"""One side of a comparison: a model with its analysis, prepared to run on the CPU."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.ir.nodes import nodes_in
from trtscatter.ir.randomness import random_nodes
from trtscatter.runtime.corrections import broken_assumption
from trtscatter.runtime.cpu import Arrays, RunError, Runner, cpu_runner
from trtscatter.verify.compare.padded_outputs import OutputPadding
from trtscatter.verify.cutting import downstream
from trtscatter.verify.inputs.sizes import Point
from trtscatter.verify.invalid_inputs import refuse_long_lengths, refuse_negative_quotients, refuse_overflows
from trtscatter.verify.reference import differs_from_reference, make_reference
from trtscatter.verify.slicing import Fusion, fusions, in_slices


@dataclass(frozen=True)
class Judge:
    analyse: Callable[[], Analysis]
    # Whether to run the file literally, without restoring the PyTorch semantics that the export lost.
    as_written: bool
    # How to trim this model's padded outputs to the original's.
    padding: OutputPadding = field(default_factory=OutputPadding)
    # The messages of the other side's checks that narrow what it takes. This side refuses what fails one.
    narrowed: frozenset[str] = frozenset()
    _sliced: dict[tuple[Fusion, ...], ir.Model] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def analysis(self) -> Analysis:
        """The model's analysis, which is shared and must not be edited."""
        return self.analyse()

    @cached_property
    def model(self) -> ir.Model:
        if not self.narrowed and not differs_from_reference(self.analysis, as_written=self.as_written):
            return self.analysis.model
        analysis = self.analysis.copy()
        if self.narrowed:
            refuse_overflows(analysis, self.narrowed)
            refuse_long_lengths(analysis, self.narrowed)
            refuse_negative_quotients(analysis, self.narrowed)
        return make_reference(analysis, as_written=self.as_written)

    @cached_property
    def run(self) -> Runner:
        """Raises `RunError` if the model does not load."""
        return cpu_runner(self.model)

    def model_for(self, inputs: Arrays) -> ir.Model:
        """Return `model`, or a copy that computes in slices if these inputs make a fused tensor large."""
        planned = fusions(self.analysis, Point("", {name: np.shape(x) for name, x in inputs.items()}))
        if planned and planned not in self._sliced:
            self._sliced.clear()
            self._sliced[planned] = in_slices(self.model, planned)
        return self._sliced[planned] if planned else self.model

    def outputs(self, inputs: Arrays) -> Arrays:
        """Run the model on the inputs and return its outputs. Raises `RunError`."""
        model = self.model_for(inputs)
        try:
            return (self.run if model is self.model else cpu_runner(model))(inputs)
        except RunError as error:
            if (assumption := broken_assumption(str(error))) is None:
                raise
            raise RunError(f"it is right only where {assumption}") from error

    @cached_property
    def noisy(self) -> set[str]:
        """The names of the tensors that depend on the model's random numbers."""
        model = self.analysis.model
        drawing = set(random_nodes(model))
        calls = [node for node in nodes_in(model.graph) if node.op_identifier() in model.functions]
        is_in_function = not drawing <= set(nodes_in(model.graph))
        return {value.name or "" for value in downstream(model, [*drawing, *(calls * is_in_function)])}

    @cached_property
    def values(self) -> dict[str, ir.Value]:
        """The outputs of the main graph's nodes by name, in node order."""
        made = (value for node in self.analysis.model.graph for value in node.outputs)
        return {value.name: value for value in made if value.name}

    def node_of(self, name: str) -> ir.Node | None:
        return self.values[name].producer() if name in self.values else None
