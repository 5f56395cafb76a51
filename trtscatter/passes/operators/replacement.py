"""A pass that replaces single nodes which are no sites."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.emit.builder import Builder
from trtscatter.ir.nodes import OWN_MARK
from trtscatter.options import Settings
from trtscatter.passes.base import Pass, PassResult, WorkingCopy, rewritten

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
    # Whether both need nothing but element types, so that no edit before them calls for a new analysis.
    reads_only_types: bool = False

    @cached_property
    def as_pass(self) -> Pass:
        return Pass(self.summary, self.run)

    def run(self, copy: WorkingCopy) -> PassResult:
        analysis = copy.last_analysis if self.reads_only_types else copy.analysis
        matches = self.match(analysis, copy.settings) if self.reads_only_types else copy.matched(self.match)
        nodes = [node for node, obstacle in matches.items() if obstacle is None]
        if nodes:
            b = Builder(analysis.model, analysis.facts)
            for node in nodes:
                b.before(node)
                b.replace(node.outputs[0], self.emit(b, node))
            b.finish()
            copy.invalidate()
        result = rewritten(nodes, self.name, self.summary, {n: why for n, why in matches.items() if why})
        # A node that an earlier pass emitted is part of that rewrite.
        earlier = {done.node for done in copy.rewrites}
        stems = ((done, *done.node.partition(OWN_MARK)) for done in result.rewrites)
        return replace(
            result, rewrites=[done for done, stem, mark, _ in stems if not mark or stem not in earlier]
        )
