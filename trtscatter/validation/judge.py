"""A model, made ready to run on the CPU."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from trtscatter.graph.analysis import Analysis
from trtscatter.runtime.cpu import Runner, cpu_runner
from trtscatter.validation.reference import make_reference, make_runnable_as_written, needs_repair


@dataclass(frozen=True)
class Judge:
    # Gives a fresh working copy each time.
    analyse: Callable[[], Analysis]
    # Whether to run what the file says, and not what its author meant.
    as_written: bool

    @cached_property
    def analysis(self) -> Analysis:
        """Never edited."""
        return self.analyse()

    @cached_property
    def model(self) -> ir.Model:
        if not any(needs_repair(site) for site in self.analysis.sites if site.is_sound):
            return self.analysis.model
        return (make_runnable_as_written if self.as_written else make_reference)(self.analyse())

    @cached_property
    def run(self) -> Runner:
        """Raises `RunError` if the model does not load."""
        return cpu_runner(self.model)

    @cached_property
    def values(self) -> dict[str, ir.Value]:
        """What the nodes of the main graph make, in their order."""
        made = (value for node in self.analysis.model.graph for value in node.outputs)
        return {value.name: value for value in made if value.name}

    def node_of(self, name: str) -> ir.Node | None:
        return self.values[name].producer() if name in self.values else None
