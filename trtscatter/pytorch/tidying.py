"""In place of the exporter's optimizer: constants are folded, and no pattern is rewritten.

That optimizer replaces a ScatterND over all rows by its updates even when it sums, and drops an added
epsilon as if it were zero. Folding is still needed: it removes sequences and branches that TensorRT refuses.
"""

import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript.optimizer import fold_constants

from trtscatter.analysis.sites import FORMS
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


def _may_fold(node: ir.Node) -> bool | None:
    """Keep scatters and GatherElements from being folded, since ONNX's evaluator gets some of them wrong."""
    return False if FORMS.get(node.op_type) == "elements" or node.op_type == "ScatterND" else None
