import onnx_ir as ir

from trtscatter.ir.nodes import operator
from trtscatter.ir.operators import SELECTORS
from trtscatter.passes.replacement import replacements
from trtscatter.rules.rule import Context, Problem, Rule, each_node, replaceable

# Help for the operators whose name contains the key.
_REMEDIES = {
    "Sequence": "keep the values in one tensor, not in a list: `torch.stack` a fixed number of them, or "
    "reduce rows by group with `index_add` or `scatter_reduce`",
}


@each_node
def _check(node: ir.Node, context: Context) -> Problem | None:
    if (name := operator(node)) not in context.target.missing_operators or name in SELECTORS:
        return None
    message, matched = f"{context.target.title} has no layer for {name}", context.copy.matched
    for each in replacements():
        if whole := matched(each.parts).get(node):
            return replaceable(f"{message}, which is part of {whole}", None)
        if name in each.operators and node in (matches := matched(each.match)):
            return replaceable(message, matches[node])
    remedy = next((remedy for part, remedy in _REMEDIES.items() if part in name), "")
    return Problem("error", message, help=remedy)


RULE = Rule(
    code="TS110",
    title="operator that TensorRT lacks",
    explanation="""
    TensorRT imports no sequences, optionals, strings or bitwise operators, and lacks some others.
    `trtscatter fix` rewrites bitwise operators and shifts, MaxUnpool, and the sequence that PyTorch's
    dynamo exporter writes for `embedding_bag`. If you build with a plugin of that name, ignore this code.
    """,
    help="write that step of the model with other operations, and export it again",
    check=_check,
)
