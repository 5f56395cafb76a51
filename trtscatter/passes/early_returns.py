"""Opening an If that returns empty tensors early, so that the rows which it selects can be padded.

Detectors skip their suppression when no box is left, and TorchScript exports that test. Here the work always
runs, and none of its rows is kept where the If would have skipped it.
"""

from dataclasses import replace

import onnx_ir as ir

from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.empty_reductions import allow_nothing
from trtscatter.analysis.fact import Fact
from trtscatter.emit.builder import INT64, Builder
from trtscatter.ir.editing import remove_unused
from trtscatter.ir.nodes import attribute, label, nodes_in, operand, operator
from trtscatter.ir.operators import Trait, having
from trtscatter.options import Settings
from trtscatter.passes.base import PassResult, Preserved, WorkingCopy, rewritten
from trtscatter.passes.exporter.wrappers import splice
from trtscatter.passes.replacement import SIZED_BY_DATA

# A loop may not end on the inputs that it was spared, and a draw would change the later ones.
_UNSAFE = having(Trait.RANDOM) | {"Loop", "Scan"}


def working_branches(analysis: Analysis, settings: Settings) -> dict[ir.Node, ir.Graph]:
    """Map each If that is to be opened to its branch that selects rows."""
    if settings.target.takes_nonzero and not (settings.pad_outputs or settings.remove_nonzero):
        return {}
    found, facts = {}, analysis.facts
    for node in analysis.nodes_of("If"):
        branches = [attribute(node, name) for name in ("then_branch", "else_branch")]
        for working, skipping in (branches, branches[::-1]):
            inner = {operator(each) for each in nodes_in(working)}
            pairs = zip(working.outputs, skipping.outputs, strict=True)
            selects = not inner.isdisjoint(SIZED_BY_DATA) and inner.isdisjoint(_UNSAFE)
            if selects and all(_is_without_rows(facts[full], facts[empty]) for full, empty in pairs):
                found[node] = working
    return found


def _is_without_rows(full: Fact, empty: Fact) -> bool:
    return bool(full.shape) and full.shape is not None and empty.shape == (0, *full.shape[1:])


def open_early_returns(copy: WorkingCopy) -> PassResult:
    if not copy.has_asked_nodes or not copy.holds_any({"If"}):
        return PassResult()
    if not (branches := copy.matched(working_branches)):
        return PassResult()
    b = Builder(copy.model, copy.analysis.facts, copy.settings)
    for node, working in reversed(branches.items()):  # inner ones first
        for inner in working:
            allow_nothing(inner)
        b.before(node)
        with b.inside(working):
            runs = b.reshape(operand(node, 0), ())
            runs = runs if working is attribute(node, "then_branch") else b.op("Not", runs)
            for position, rows in enumerate(list(working.outputs)):
                working.outputs[position] = _rows_if(b, rows, runs)
        splice(node, working, f"{label(node)}/")
    remove_unused(branches)
    result = rewritten(branches, "branch", "its work, with no rows where it is skipped")
    return replace(result, preserved=Preserved.NOTHING)


def _rows_if(b: Builder, rows: ir.Value, condition: ir.Value) -> ir.Value:
    mask = b.op("Expand", condition, b.slice(b.op("Shape", rows), 0, 0, 1))
    (kept,) = b.node("NonZero", [mask], {}, [INT64])
    return b.op("Gather", rows, b.op("Squeeze", kept, b.constant([0])), axis=0)
