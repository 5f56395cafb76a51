"""A pass that replaces single nodes which are no sites."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.emit.builder import Builder, Emitter
from trtscatter.emit.element_types import narrow_late
from trtscatter.ir.nodes import OWN_MARK
from trtscatter.options import Settings
from trtscatter.passes.base import PassResult, WorkingCopy, rewritten

# The nodes that the target refuses or gets wrong, in graph order. Each maps to why it cannot be replaced, or
# to None if it can.
Matches: TypeAlias = Mapping[ir.Node, str | None]


@dataclass(frozen=True, kw_only=True)
class Replacement:
    name: str
    summary: str
    # Finds the nodes without editing the graph. The rule that reports them calls it too.
    match: Callable[[Analysis, Settings], Matches]
    # Builds the values that replace a matched node's outputs.
    emit: Emitter
    # Whether `match` and `emit` need only element types, so that a stale analysis will do.
    reads_only_types: bool = False
    # Whether `emit` computes small integers in int32 and casts them back.
    widens: bool = False
    # Whether to run only if a rule asked for a node's replacement: else a new analysis is seldom worth it.
    waits_for_rules: bool = False

    def __call__(self, copy: WorkingCopy) -> PassResult:
        if self.waits_for_rules and not copy.has_asked_nodes:
            return PassResult()
        analysis = copy.last_analysis if self.reads_only_types else copy.analysis
        matches = self.match(analysis, copy.settings) if self.reads_only_types else copy.matched(self.match)
        nodes = [node for node, obstacle in matches.items() if obstacle is None]
        if nodes:
            Builder(analysis.model, analysis.facts, copy.settings).rewrite(nodes, self.emit)
            if self.widens:
                narrow_late(analysis.model)
        result = rewritten(nodes, self.name, self.summary, {n: why for n, why in matches.items() if why})
        # A node that an earlier pass emitted is part of that rewrite.
        earlier = {done.node for done in copy.rewrites}
        stems = ((done, *done.node.partition(OWN_MARK)) for done in result.rewrites)
        return replace(
            result, rewrites=[done for done, stem, mark, _ in stems if not mark or stem not in earlier]
        )
