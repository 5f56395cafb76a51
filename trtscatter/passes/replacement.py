"""A pass that replaces single nodes which are no sites. The files in `trtscatter.operations` define them."""

import enum
import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.emit.builder import Builder, Emitter
from trtscatter.emit.element_types import narrow_late
from trtscatter.ir.nodes import origin
from trtscatter.ir.operators import SELECTORS
from trtscatter.ir.tables import Operators, instances_in, modules_of
from trtscatter.options import Settings
from trtscatter.passes.base import PassResult, WorkingCopy, rewritten

# The nodes that the target refuses or gets wrong, in graph order. Each maps to why it cannot be replaced, or
# to None if it can.
Matches: TypeAlias = Mapping[ir.Node, str | None]


class Moment(enum.Enum):
    """Where in the pipeline a replacement runs. Those of one moment run in the order of their files."""

    # It matches several of the user's nodes as a whole, so no check may have been put among them.
    FIRST = enum.auto()
    # What it emits may select rows, or work on selected rows: padding then handles it.
    BEFORE_PADDING = enum.auto()
    # No size depends on the data any more. It may still emit sites and our own operations.
    AFTER_PADDING = enum.auto()
    # It emits only what the target takes, and also sees the nodes of the lowerings.
    AFTER_LOWERING = enum.auto()
    # After the checks have become standard layers. It emits no check.
    LAST = enum.auto()


@dataclass(frozen=True, kw_only=True)
class Replacement:
    name: str
    summary: str
    moment: Moment
    # The operators for which a local function is inlined, so that `match` sees them with their shapes.
    operators: Collection[str] = ()
    # Finds the nodes without editing the graph. The rule that reports them calls it too.
    match: Callable[[Analysis, Settings], Matches]
    # Builds the values that replace a matched node's outputs.
    emit: Emitter
    # Finds the other nodes that go away with the matched ones, each with what it is part of, or "".
    parts: Callable[[Analysis, Settings], Mapping[ir.Node, str]] = lambda *_: {}
    # Whether the nodes give a number of rows that depends on the data, for which `emit` makes a selection.
    selects: bool = False
    # Whether `match` and `emit` need only element types, so that a stale analysis will do.
    reads_only_types: bool = False
    # Whether `emit` computes small integers in int32 and casts them back.
    widens: bool = False
    # Whether to run only if a rule asked for a node's replacement: else a new analysis is seldom worth it.
    waits_for_rules: bool = False
    # Whether to leave a model alone that needs no other repair. That is known from AFTER_LOWERING on.
    waits_for_repairs: bool = False
    # Whether the report names each node. One that only completes the translation of `export` does not.
    is_listed: bool = True

    def __hash__(self) -> int:
        return id(self)

    def __call__(self, copy: WorkingCopy) -> PassResult:
        if (self.waits_for_rules and not copy.has_asked_nodes) or (
            self.waits_for_repairs and not copy.is_repaired
        ):
            return PassResult()
        if self.operators and not self.reads_only_types and not copy.holds_any(self.operators):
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
        pairs = zip(nodes, result.rewrites, strict=True) if self.is_listed else ()
        return replace(result, rewrites=[done for node, done in pairs if origin(node) not in earlier])


@functools.cache
def replacements(moment: Moment | None = None) -> tuple[Replacement, ...]:
    """Return the replacements that run at this moment, or all of them."""
    return tuple(each for each in instances_in(modules_of(), Replacement) if moment in (None, each.moment))


REPLACED = Operators(lambda: (name for each in replacements() for name in each.operators))
# The operators whose number of rows depends on the data.
SIZED_BY_DATA = SELECTORS | Operators(
    lambda: (name for each in replacements() if each.selects for name in each.operators)
)
