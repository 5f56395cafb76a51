"""A pass that replaces single nodes which are no sites."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.emit.builder import Builder
from trtscatter.findings import Rewrite
from trtscatter.ir.nodes import label
from trtscatter.options import Settings

# The nodes that the target refuses or gets wrong, in the graph's order, each with why it must stay.
Matches: TypeAlias = Mapping[ir.Node, str | None]


@dataclass(frozen=True, kw_only=True)
class Replacement:
    name: str
    summary: str
    # Only reads. The pass's rule asks it too.
    match: Callable[[Analysis, Settings], Matches]
    # What takes the place of a matched node's output.
    emit: Callable[[Builder, ir.Node], ir.Value]

    def apply(self, analysis: Analysis, settings: Settings) -> list[Rewrite]:
        """Edits `analysis.model`, whose facts are stale if anything is returned."""
        nodes = [node for node, obstacle in self.match(analysis, settings).items() if obstacle is None]
        if not nodes:
            return []
        b = Builder(analysis.model, analysis.facts)
        for node in nodes:
            b.before(node)
            b.replace(node.outputs[0], self.emit(b, node))
        b.finish()
        return [Rewrite(node=label(node), lowering=self.name, summary=self.summary) for node in nodes]
