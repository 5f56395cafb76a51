import onnx_ir as ir

from trtscatter.passes.operators.pooling import POOL_INDICES
from trtscatter.rules.rule import Context, Problem, Rule, each_node, replaceable


@each_node
def _check(node: ir.Node, context: Context) -> Problem | None:
    if node not in (matches := context.copy.matched(POOL_INDICES.match)):
        return None
    return replaceable(f"{context.target.title} refuses a MaxPool that returns indices", matches[node])


RULE = Rule(
    code="TS113",
    title="MaxPool with indices",
    explanation="""
    TensorRT's pooling gives no indices, and its parser refuses the second output even if nothing
    reads it. `max_pool2d(return_indices=True)`, which `max_unpool2d` needs, exports that way.
    `trtscatter fix` gathers each window and takes its first maximum, as PyTorch does.
    """,
    help="declare the type and shape of what it pools, or drop `return_indices` if nothing reads them",
    check=_check,
)
