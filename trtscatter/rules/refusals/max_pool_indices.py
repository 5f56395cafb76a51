import onnx_ir as ir

from trtscatter.ir.nodes import operator
from trtscatter.rules.refusals.imported_nodes import each_node
from trtscatter.rules.rule import Context, Problem, Rule


@each_node
def _check(node: ir.Node, context: Context) -> Problem | None:
    if operator(node) != "MaxPool" or context.target.has_max_pool_indices:
        return None
    if not any(value.name for value in node.outputs[1:]):
        return None
    return Problem("error", f"{context.target.title} refuses a MaxPool that returns indices")


RULE = Rule(
    code="TS113",
    title="MaxPool with indices",
    explanation="""
    TensorRT's pooling gives no indices, and its parser refuses the second output even if nothing
    reads it. `max_pool2d(return_indices=True)`, which `max_unpool2d` needs, exports that way.
    """,
    help="drop `return_indices`; to unpool, reshape the input into its windows and take their `argmax`",
    check=_check,
)
