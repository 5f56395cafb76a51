import onnx_ir as ir

from trtscatter.ir.nodes import operator
from trtscatter.ir.operators import SELECTORS
from trtscatter.rules.refusals.imported_nodes import each_node
from trtscatter.rules.rule import Context, Problem, Rule

# By a part of the operator's name.
_REMEDIES = {
    "Sequence": "keep the values in one tensor, not in a list. Write an embedding_bag as `F.embedding` "
    "and then `index_add` or `scatter_reduce` by bag number",
    "MaxUnpool": "write it as a `scatter` into the flattened output",
    "Bit": "use bool tensors for logic, and `//`, `%` and `*` for bit fields",
}


@each_node
def _check(node: ir.Node, context: Context) -> Problem | None:
    if (name := operator(node)) not in context.target.missing_operators or name in SELECTORS:
        return None
    remedy = next((remedy for part, remedy in _REMEDIES.items() if part in name), "")
    return Problem("error", f"{context.target.title} has no layer for {name}", help=remedy)


RULE = Rule(
    code="TS110",
    title="operator that TensorRT lacks",
    explanation="""
    TensorRT imports no sequences, optionals, strings or bitwise operators, and lacks some others.
    PyTorch's dynamo exporter writes `embedding_bag` as a loop over a sequence. This is no scatter
    or gather, so `trtscatter fix` leaves it. If you build with a plugin of that name, ignore this code.
    """,
    help="write that step of the model with other operations, and export it again",
    check=_check,
)
