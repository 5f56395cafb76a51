"""Prepare two models so that their graphs can be matched node by node."""

import onnx_ir as ir

from trtscatter.ir import marks, plugin
from trtscatter.ir.editing import inline_functions, remove_unused
from trtscatter.verify.judge import Judge
from trtscatter.verify.request import Request

# The output in which an unmarked model returns the flag that tells whether one of its checks failed.
FLAG = "trtscatter_flag"


def comparable_forms(request: Request, reference: Judge, candidate: Judge) -> tuple[Judge, Judge]:
    """Return both models without their marks, and with their functions inlined if those differ.

    The marks are the nodes that overwrite the outputs when a check fails. They would hide each last layer.
    """
    if request.settings.fixed is not None and _functions(reference) != _functions(candidate):
        reference, candidate = _inlined(request, reference), _inlined(request, candidate)
    return _unmarked(reference, returns_flag=False), _unmarked(candidate, returns_flag=True)


def _functions(judge: Judge) -> dict[object, object]:
    return {name: ir.to_proto(body) for name, body in plugin.users_functions(judge.analysis.model).items()}


def _inlined(request: Request, judge: Judge) -> Judge:
    if not inline_functions(model := judge.analysis.model.clone()):
        return judge
    return Judge(lambda: request.analyse(model, as_written=True), judge.as_written, judge.padding)


def _unmarked(judge: Judge, *, returns_flag: bool) -> Judge:
    if marks.flag_of(judge.analysis.model) is None:
        return judge
    analysis = judge.analysis.copy()
    flag = marks.unmark(analysis.model)
    assert flag is not None
    if returns_flag and not flag.is_graph_input() and not flag.is_graph_output():
        flag.name, flag.type = FLAG, ir.TensorType(ir.DataType.BOOL)
        analysis.model.graph.outputs.append(flag)
    elif returns_flag:  # `fix` did not make this flag, so the marks are compared like any other nodes.
        return judge
    remove_unused(filter(None, [flag.producer()]))
    return Judge(lambda: analysis, judge.as_written, judge.padding)
