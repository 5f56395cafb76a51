import onnx_ir as ir

from trtscatter.passes.operators.top_k import TOP_K, refusal
from trtscatter.rules.rule import Context, Problem, Rule, each_node, replaceable


@each_node
def _check(node: ir.Node, context: Context) -> Problem | None:
    if node not in (matches := context.copy.matched(TOP_K.match)):
        return None
    reason = refusal(node, context.analysis.facts, context.target)
    return replaceable(f"{context.target.title} {reason}", matches[node])


RULE = Rule(
    code="TS112",
    title="refused TopK or sort",
    explanation="""
    TensorRT limits the K of TopK. `torch.sort` and `torch.argsort` export as a TopK of the whole
    axis, so sorting a vocabulary, as top-p sampling does, exceeds it. It is an error if any shape of
    the profile, or any number of rows that a mask can select, makes K too large: the builder checks
    only the opt shapes, and the engine then fails when it runs. Some releases also refuse integers, a
    computed K or an early axis. None promises an order of equal values, so `trtscatter export` marks a
    sort with `stable=True`. `trtscatter fix` sorts the whole axis with standard layers: equal
    values keep their order, and NaN counts as the largest, as in PyTorch.
    """,
    help="declare the type and shape of what it sorts, or keep the best candidates with `torch.topk`",
    check=_check,
)
