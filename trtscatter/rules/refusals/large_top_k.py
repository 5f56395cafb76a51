import onnx_ir as ir

from trtscatter.analysis.domains.interval_math import roots
from trtscatter.analysis.extremes import is_selected_count, largest_attained
from trtscatter.ir import dims
from trtscatter.ir.dims import Dim
from trtscatter.ir.nodes import attribute, operator, optional_operand
from trtscatter.rules.refusals.imported_nodes import each_node
from trtscatter.rules.rule import Context, Problem, Rule


@each_node
def _check(node: ir.Node, context: Context) -> Problem | None:
    # The builder drops a node that nothing reads before it looks at K.
    if operator(node) != "TopK" or not any(value.uses() or value.is_graph_output() for value in node.outputs):
        return None
    facts, target = context.analysis.facts, context.target
    given = facts[optional_operand(node, 1)].elements
    k = attribute(node, "k", 0) if given is None or given.size != 1 else given.flat[0]
    if (most := _largest(k, node, context)) is None or most <= target.largest_top_k:
        return None
    message = f"{target.title} takes TopK up to K = {target.largest_top_k}, and K "
    for corner, (count,) in dims.corners(k).items():
        if count > target.largest_top_k:
            return Problem("error", message + f"is {count}" + (corner and f" at {corner}"))
    is_selected = any(map(is_selected_count, roots(k)))
    when = "if the mask selects all rows" if is_selected else "within the profile and the value ranges"
    return Problem("error", message + f"reaches {most} {when}")


def _largest(k: Dim, node: ir.Node, context: Context) -> int | None:
    """No K exceeds the length of its axis."""
    facts = context.analysis.facts
    shape, axis = facts[optional_operand(node, 0)].shape or (), attribute(node, "axis", -1)
    most = largest_attained(k, facts)
    length = largest_attained(shape[axis], facts) if -len(shape) <= axis < len(shape) else None
    return most if most is None or length is None else min(most, length)


RULE = Rule(
    code="TS112",
    title="TopK or sort too long",
    explanation="""
    TensorRT limits the K of TopK. `torch.sort` and `torch.argsort` export as a TopK of the whole
    axis, so sorting a vocabulary, as top-p sampling does, exceeds it. It is an error if any shape of
    the profile, or any number of rows that a mask can select, makes K too large: the builder checks
    only the opt shapes, and the engine then fails when it runs.
    """,
    help="keep the best candidates with `torch.topk` in place of a full sort, or sort outside the engine",
    check=_check,
)
