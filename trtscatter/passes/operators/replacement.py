"""A pass that replaces single nodes which are no sites."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.emit.builder import Builder
from trtscatter.emit.element_types import narrow_late
from trtscatter.ir.nodes import OWN_MARK
from trtscatter.options import Settings
from trtscatter.passes.base import Pass, PassResult, WorkingCopy, rewritten
from trtscatter.target import Target

# The nodes that the target refuses or gets wrong, in the graph's order, each with why it must stay.
Matches: TypeAlias = Mapping[ir.Node, str | None]


@dataclass(frozen=True, kw_only=True)
class Replacement:
    name: str
    summary: str
    # Only reads. The pass's rule asks it too.
    match: Callable[[Analysis, Settings], Matches]
    # What takes the place of a matched node's outputs.
    emit: Callable[[Builder, ir.Node, Target], Sequence[ir.Value]]
    # Whether both need nothing but element types, so that no edit before them calls for a new analysis.
    reads_only_types: bool = False
    # Whether it computes small integers in int32 and casts them back.
    widens: bool = False

    @cached_property
    def as_pass(self) -> Pass:
        return Pass(self.summary, self.run)

    @cached_property
    def if_asked(self) -> Pass:
        """For a place in the pipeline where a new analysis is seldom worth its time."""
        return Pass(self.summary, lambda copy: self.run(copy) if copy.repairs.has_nodes else PassResult())

    def run(self, copy: WorkingCopy) -> PassResult:
        analysis = copy.last_analysis if self.reads_only_types else copy.analysis
        matches = self.match(analysis, copy.settings) if self.reads_only_types else copy.matched(self.match)
        nodes = [node for node, obstacle in matches.items() if obstacle is None]
        if nodes:
            b = Builder(analysis.model, analysis.facts)
            for node in nodes:
                b.before(node)
                for old, new in zip(node.outputs, self.emit(b, node, copy.settings.target), strict=False):
                    if old.name:
                        b.replace(old, new)
            b.finish()
            if self.widens:
                narrow_late(analysis.model)
            copy.invalidate()
        result = rewritten(nodes, self.name, self.summary, {n: why for n, why in matches.items() if why})
        # A node that an earlier pass emitted is part of that rewrite.
        earlier = {done.node for done in copy.rewrites}
        stems = ((done, *done.node.partition(OWN_MARK)) for done in result.rewrites)
        return replace(
            result, rewrites=[done for done, stem, mark, _ in stems if not mark or stem not in earlier]
        )
