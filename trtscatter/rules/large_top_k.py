import onnx_ir as ir

from trtscatter.graph import dims
from trtscatter.graph.nodes import attribute, operator, optional_operand
from trtscatter.graph.signature import PROFILE_CORNERS
from trtscatter.rules.imported_nodes import each_node
from trtscatter.rules.rule import Context, Problem, Rule


@each_node
def _check(node: ir.Node, context: Context) -> Problem | None:
    # The builder drops a node that nothing reads before it looks at K.
    if operator(node) != "TopK" or not any(value.uses() or value.is_graph_output() for value in node.outputs):
        return None
    given = context.analysis.facts[optional_operand(node, 1)].elements
    k = attribute(node, "k", 0) if given is None or given.size != 1 else given.flat[0]
    target, counts = context.target, {corner: count for corner, (count,) in dims.corners(k).items()}
    excess = [corner for corner, count in counts.items() if count > target.largest_top_k]
    if not excess:
        return None
    where = excess[0] and f" at {excess[0]}"
    message = (
        f"{target.title} takes TopK up to K = {target.largest_top_k}, and K is {counts[excess[0]]}{where}"
    )
    # The builder checks only the profile's opt shapes.
    if len(excess) < len(counts) and PROFILE_CORNERS["opt"] not in excess:
        return Problem("warning", message, ("The engine builds, but cannot take that shape.",))
    return Problem("error", message)


RULE = Rule(
    code="TS112",
    title="TopK or sort too long",
    explanation="""
    TensorRT limits the K of TopK. `torch.sort` and `torch.argsort` export as a TopK of the whole
    axis, so sorting a vocabulary, as top-p sampling does, exceeds it.
    """,
    help="keep the best candidates with `torch.topk` in place of a full sort, or sort outside the engine",
    check=_check,
)
