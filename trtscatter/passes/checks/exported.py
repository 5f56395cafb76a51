"""The checks that `trtscatter export` puts in the graph, brought into the form that the passes know."""

import onnx_ir as ir

from trtscatter.ir.checks import Assumption, check_nodes, discard
from trtscatter.ir.editing import take_over
from trtscatter.ir.nodes import OWN_MARK, label, operand
from trtscatter.passes.base import PassResult, Preserved, WorkingCopy


def split_checks(copy: WorkingCopy) -> PassResult:
    """Split each check that yields a value into a bare check and a Where, which gives the analysis bounds."""
    settings, checks = copy.settings, check_nodes(copy.model)
    for check in checks:
        is_left_to_guards = settings.report_bad_indices and Assumption.of(check).kind == "index"
        is_wanted = not (settings.unchecked or is_left_to_guards)
        if len(check.inputs) > 1:
            _replace_result(check, "Where" if is_wanted else "Identity")
        check.outputs[0].type, check.outputs[0].shape = ir.TensorType(ir.DataType.BOOL), ir.Shape([])
        if not is_wanted:
            discard(check)
    return PassResult(preserved=Preserved.NOTHING if checks else Preserved.GRAPH)


def _replace_result(check: ir.Node, op_type: str) -> None:
    assert check.graph is not None
    inputs = check.inputs if op_type == "Where" else [operand(check, 1)]
    result = ir.node(op_type, inputs, name=f"{label(check)}{OWN_MARK}checked")
    result.metadata_props.update(check.metadata_props)
    check.graph.insert_after(check, result)
    take_over(check.outputs[0], result.outputs[0])
    check.resize_inputs(1)
