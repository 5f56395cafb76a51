"""Holding every node that TensorRT's parser would import against the limits of the target."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import onnx
import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.facts import MALFORMED, taken_branch
from trtscatter.ir import plugin
from trtscatter.ir.nodes import is_read, subgraphs
from trtscatter.ir.operators import OWN_DOMAIN
from trtscatter.legality.limit import Limit, Releases
from trtscatter.legality.table import LIMITS, OTHER_DOMAINS
from trtscatter.legality.use import Use, is_stored
from trtscatter.target import Target, known_targets

# The parser imports these beside ONNX's operators, and all whose names start with TRT_.
_PARSERS_OWN = frozenset({"ImageScaler", "ParametricSoftplus", "ScaledTanh"})


@dataclass(frozen=True)
class Violation:
    use: Use
    limit: Limit
    what: str

    @property
    def node(self) -> ir.Node:
        return self.use.node

    @property
    def message(self) -> str:
        title, op = self.use.target.title, self.use.op
        if self.limit.name == "missing operator":
            return f"{title} has no layer for {op}"
        return f"{title} {self.limit.effect.value} {op} {self.what}"

    @property
    def releases(self) -> Releases:
        """All releases that have this limit."""
        if self.limit.releases is not None:
            return self.limit.releases
        uses = (replace(self.use, target=target) for target in known_targets())
        return Releases.of(use.target for use in uses if _broken(self.limit, use) is not None)


def violations(analysis: Analysis, target: Target) -> list[Violation]:
    """Return each limit that a node of the main graph or its subgraphs breaks, in graph order.

    The analysis does not reach into local functions: inline them first.
    """
    found, live = [], set(analysis.imported_nodes)
    for node in _imported(analysis.model.graph, analysis):
        use = Use(node, analysis, target)
        if node.domain in ("", "ai.onnx"):
            limits = _limits_on(node.op_type, target)
        elif _needs_plugin(node, analysis.model):
            limits = tuple(limit for limit in OTHER_DOMAINS if limit.holds_for(target))
        else:
            continue
        for limit in limits:
            what = _broken(limit, use)
            if what is not None and (not limit.is_of_builder or (node in live and is_read(node))):
                found.append(Violation(use, limit, what or limit.what))
    return found


def _imported(graph: ir.Graph, analysis: Analysis) -> Iterator[ir.Node]:
    """Yield the nodes that the parser reads. It skips a branch only if the condition is stored."""
    for node in graph:
        yield node
        is_decided = node.op_type == "If" and node.inputs and is_stored(node.inputs[0])
        taken = taken_branch(node, analysis.facts[node.inputs[0]]) if is_decided else None
        for body in subgraphs(node) if taken is None else [taken]:
            yield from _imported(body, analysis)


@functools.cache
def _limits_on(op_type: str, target: Target) -> tuple[Limit, ...]:
    return tuple(
        limit
        for limit in LIMITS
        if not limit.operators or op_type in limit.operators
        if limit.holds_for(target)
    )


def _broken(limit: Limit, use: Use) -> str | None:
    """Return None unless the node breaks the limit; else the condition's own words, or ""."""
    try:
        result = limit.when(use)
    except MALFORMED:  # also raised for an unknown shape, which proves nothing
        return None
    return None if not result else result if isinstance(result, str) else ""


def _needs_plugin(node: ir.Node, model: ir.Model) -> bool:
    """Return whether the parser has no importer for a node of another domain. It goes by the name alone."""
    if node.domain == OWN_DOMAIN or plugin.layer_of(node) or node.op_identifier() in model.functions:
        return False
    name = node.op_type
    return not (onnx.defs.has(name) or name in _PARSERS_OWN or name.startswith("TRT_"))
