"""In place of the exporter's optimizer: constants are folded, and no pattern is rewritten.

That optimizer replaces a ScatterND over all rows by its updates even when it sums, and drops an added
epsilon as if it were zero. Folding is still needed: it removes sequences and branches that TensorRT refuses.
"""

import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript.optimizer import fold_constants

from trtscatter.analysis.sites import FORMS
from trtscatter.ir.nodes import nodes_of
from trtscatter.pytorch.failures import ExportStopped
from trtscatter.pytorch.own_constants import fold_own_operations
from trtscatter.pytorch.translations.checks import release_checks
from trtscatter.rules.export.modules import EXPORT_REFUSED
from trtscatter.rules.rule import Problem

_MOST_ROUNDS = 4


def tidy(model: ir.Model, fold: bool) -> None:
    passes.InlinePass()(model)
    passes.RemoveUnusedNodesPass()(model)
    for _ in range(_MOST_ROUNDS if fold else 0):
        if not any([_fold(model), fold_own_operations(model)]):
            break
        passes.RemoveUnusedNodesPass()(model)
    release_checks(model)
    _choose_booleans_by_logic(model)
    ir.passes.Sequential(
        passes.RemoveUnusedFunctionsPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.LiftSubgraphInitializersToMainGraphPass(),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.OutputFixPass(),
        passes.NameFixPass(),
    )(model)


def _fold(model: ir.Model) -> bool:
    """Fold constants once, and return whether that changed the model."""
    try:
        return fold_constants(model, onnx_shape_inference=True, should_fold=_may_fold).modified
    except RuntimeError as error:
        remedy = "take slices in place of `chunk` or `split`" if "SplitToSequence" in str(error) else ""
        problem = Problem("error", f"PyTorch cannot export it: {error}", help=remedy)
        raise ExportStopped(EXPORT_REFUSED.finding(problem)) from error


def _choose_booleans_by_logic(model: ir.Model) -> None:
    """Replace each Where of booleans, as `mask.masked_fill` gives, since onnxruntime would not load it."""
    for node in nodes_of(model, "Where"):
        if node.outputs[0].dtype == ir.DataType.BOOL and node.graph is not None:
            condition, chosen, other = node.inputs
            negated = ir.node("Not", [condition])
            sides = [ir.node("And", [condition, chosen]), ir.node("And", [*negated.outputs, other])]
            node.graph.insert_before(node, [negated, *sides])
            node.op_type = "Or"
            node.resize_inputs(2)
            for position, side in enumerate(sides):
                node.replace_input_with(position, side.outputs[0])


def _may_fold(node: ir.Node) -> bool | None:
    """Keep scatters and GatherElements from being folded, since ONNX's evaluator gets some of them wrong."""
    return False if FORMS.get(node.op_type) == "elements" or node.op_type == "ScatterND" else None
