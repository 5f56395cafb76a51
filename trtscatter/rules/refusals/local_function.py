import onnx_ir as ir

from trtscatter.ir import plugin
from trtscatter.rules.rule import Context, Problem, Repair, Rule


def _check(context: Context) -> list[Problem]:
    if context.target.takes_local_functions:
        return []
    # The functions that hold a site are inlined by now, so their calls are only in the original.
    original = context.copy.original
    calls: list[ir.Node] = [
        node
        for node in original.graph.all_nodes()
        if node.op_identifier() in original.functions and not plugin.layer_of(node)
    ]
    message = f"{context.target.title} does not read local functions"
    return [Problem("error", message, repair=Repair.DONE, node=node) for node in calls]


RULE = Rule(
    code="TS115",
    title="local function",
    explanation="""
    TensorRT 8 takes a call of one of the model's own functions for a plugin, and finds none.
    """,
    help="`trtscatter fix` inlines it",
    check=_check,
)
