"""Inlining the model's local functions where they hinder a pass or the target. All others stay."""

from collections.abc import Collection
from dataclasses import replace

import onnx_ir as ir

from trtscatter.findings import Rewrite
from trtscatter.ir import plugin
from trtscatter.ir.dataflow import reachable
from trtscatter.ir.editing import inline_functions
from trtscatter.ir.nodes import every_node, nodes_in, nodes_of, operator
from trtscatter.ir.operators import SELECTORS, Trait, having
from trtscatter.legality.calls import misread_calls
from trtscatter.passes.base import PassResult, Preserved, WorkingCopy
from trtscatter.passes.replacement import REPLACED

# The operators that a pass may replace, and that must therefore lie in the main graph.
_REPLACED = having(Trait.GATHER | Trait.SCATTER) | REPLACED


def inline_indexing(copy: WorkingCopy) -> PassResult:
    """Inline the functions that hold a node which a pass may replace.

    If the model selects rows by data, inline all functions, since padding follows those rows into any.
    """
    model = copy.model
    selects = model.functions and any(operator(node) in SELECTORS for node in every_node(model))
    return _inline(copy, model.functions if selects else _indexing_functions(model))


def inline_opaque(copy: WorkingCopy) -> PassResult:
    """Inline all functions if an operand of a replaceable node has no known type or rank: one may hide it."""
    if plugin.users_functions(copy.model):
        facts = copy.analysis.facts
        operands = [facts[v] for node in nodes_of(copy.model, *_REPLACED) for v in node.inputs if v]
        is_known = all(fact.dtype is not None and fact.shape is not None for fact in operands)
        if not (is_known and all(site.is_outlined for site in copy.analysis.sites)):
            return _inline(copy, copy.model.functions)
    return PassResult()


def inline_unreadable(copy: WorkingCopy) -> PassResult:
    """Inline all functions if the target takes none, or misreads a call."""
    target = copy.settings.target
    # Inlining some functions has brought their names into the scope of the others.
    is_misread = any(misread_calls(model, target) for model in (copy.original, copy.model))
    if target.takes_local_functions and not is_misread:
        return PassResult()
    inlined = _inline(copy, copy.model.functions)
    gone = sorted(copy.original.functions.keys() - copy.model.functions.keys())
    summary = "a local function inlined"
    return replace(
        inlined, rewrites=[Rewrite(node=name, lowering="inline", summary=summary) for _, name, _ in gone]
    )


def _indexing_functions(model: ir.Model) -> set[ir.OperatorIdentifier]:
    """Return the functions that hold a replaceable node, and all that call them, directly or not."""
    bodies = {name: nodes_in(body) for name, body in plugin.users_functions(model).items()}
    calls = {name: {node.op_identifier() for node in nodes} for name, nodes in bodies.items()}
    indexing = [name for name, nodes in bodies.items() if any(operator(n) in _REPLACED for n in nodes)]
    return set(reachable(indexing, lambda called: [name for name in calls if called in calls[name]]))


def _inline(copy: WorkingCopy, names: Collection[ir.OperatorIdentifier]) -> PassResult:
    return PassResult(preserved=Preserved.NOTHING if inline_functions(copy.model, names) else Preserved.GRAPH)
